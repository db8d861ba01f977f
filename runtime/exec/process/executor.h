/* The executor for `isolation: process`. Each worker has a child process, in which the Lua executor runs.
 *
 * The store, the clock, the log and the watchdog stay in the parent. In the child, the engine_ops behind ctx are
 * messages on a socket pair. The parent checks every message, and kills a child that sends a bad one.
 *
 * In the parent, executor.c sends commands, rpc_server.c serves the child's calls, and child.c starts, measures and
 * kills the process. In the child, child_main.c performs the commands, and rpc_client.c makes the calls. protocol.h
 * lists the messages. */
#ifndef MOONQ_EXEC_PROCESS_EXECUTOR_H
#define MOONQ_EXEC_PROCESS_EXECUTOR_H

#include "engine/executor/executor.h"

extern const struct executor PROCESS_EXECUTOR;

#endif
