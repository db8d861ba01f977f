/* moonq batch, which runs a file of jobs on the memory store. */
#ifndef MOONQ_CLI_BATCH_BATCH_H
#define MOONQ_CLI_BATCH_BATCH_H

#include "cli/options/arguments.h"

/* Returns the exit status. */
int command_batch(const struct arguments *arguments);

#endif
