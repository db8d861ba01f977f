/* The whole life of a child process. */
#ifndef MOONQ_EXEC_PROCESS_CHILD_MAIN_H
#define MOONQ_EXEC_PROCESS_CHILD_MAIN_H

#include "engine/executor.h"

/* Carries out the parent's orders with one session of `executor`. Returns the status to exit with, or exits. */
int child_main(const struct executor *executor, options_reader read_options);

#endif
