/* The executor that runs tasks in a child process of the worker's own. */
#ifndef MOONQ_EXEC_PROCESS_EXECUTOR_H
#define MOONQ_EXEC_PROCESS_EXECUTOR_H

#include "engine/executor.h"

extern const struct executor PROCESS_EXECUTOR;

#endif
