/* A kill pipe makes the kernel kill a process group when this process ends, even by a crash or SIGKILL.
 *
 * This process holds both ends of the pipe. Each end is set up for signal-driven I/O, with SIGKILL as the signal and
 * the group as the receiver. Nothing is ever written, so the only event that sends the signal is the closing of an end.
 */
#ifndef MOONQ_OS_KILL_PIPE_H
#define MOONQ_OS_KILL_PIPE_H

#include <stdbool.h>
#include <sys/types.h>

struct kill_pipe;

/* Opens a kill pipe that has no group yet. Returns NULL and sets errno on failure. */
struct kill_pipe *kill_pipe_open(void);

/* Sets the group to kill. A new process calls this between its setsid and its exec, so it never runs unprotected. It
 * takes no lock and writes no memory except errno, which is set on failure. */
bool kill_pipe_attach(const struct kill_pipe *kill_pipe, pid_t group);

/* Kills the remaining processes of the group, and frees the kill pipe. */
void kill_pipe_close(struct kill_pipe *kill_pipe);

/* Lets the remaining processes of the group run until this process ends. The kill pipe is freed once the group is found
 * empty. Released pipes hold descriptors, so their number is limited: a group past that limit is detached, and can
 * outlive this process. */
void kill_pipe_release(struct kill_pipe *kill_pipe, pid_t group);

#endif
