/* The main function of a child process. */
#ifndef MOONQ_EXEC_PROCESS_CHILD_MAIN_H
#define MOONQ_EXEC_PROCESS_CHILD_MAIN_H

#include "engine/executor/executor.h"

/* Performs the parent's commands on one instance of `executor`. Returns the exit status, or exits. */
int child_main(const struct executor *executor, options_reader read_options);

#endif
