/* From the command line to an open runtime, and to a filter. */
#ifndef MOONQ_CLI_OPTIONS_SETUP_H
#define MOONQ_CLI_OPTIONS_SETUP_H

#include "cli/options/arguments.h"
#include "cli/terminal/status.h"
#include "moonq.h"

/* Opens a runtime from the configuration and the flags. On failure, prints a message and returns the exit status. */
enum status setup_open(const struct arguments *arguments, moonq_runtime **runtime);

/* Makes a filter of the flags. Free it even after a failure. */
moonq_code setup_filter(const struct arguments *arguments, moonq_filter **filter, moonq_error *error);

#endif
