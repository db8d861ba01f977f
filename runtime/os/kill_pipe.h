/* A lifeline has the kernel kill a process group when this process ends, however it ends.
 *
 * It is a pipe, of which this process holds both ends. Each end is set up for signal-driven I/O, with SIGKILL as the
 * signal and the group as its receiver. Nothing is ever written, so the only event is that one end closes. */
#ifndef MOONQ_OS_KILL_PIPE_H
#define MOONQ_OS_KILL_PIPE_H

#include <stdbool.h>
#include <sys/types.h>

struct kill_pipe;

/* It has no group yet. Gives NULL and errno on failure. */
struct kill_pipe *kill_pipe_open(void);

/* A new process calls this between its setsid and its exec, so there is no moment at which it could escape. It takes no
 * lock and writes no memory but errno, which is set on failure. */
bool kill_pipe_attach(const struct kill_pipe *kill_pipe, pid_t group);

/* Kills what is left of the group, and frees the lifeline. */
void kill_pipe_close(struct kill_pipe *kill_pipe);

/* Frees the lifeline once the group is empty. What is left of the group runs on until this process ends. So that such
 * groups cannot use up the descriptors, those past a limit are detached, and can outlive this process. */
void kill_pipe_release(struct kill_pipe *kill_pipe, pid_t group);

#endif
