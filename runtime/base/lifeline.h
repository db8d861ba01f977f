/* A lifeline has the kernel kill a process group when this process ends, however it ends.
 *
 * It is a pipe, of which this process holds both ends. Each end is set up for signal-driven I/O, with SIGKILL as the
 * signal and the group as its receiver. Nothing is ever written, so the only event is that one end closes. */
#ifndef MOONQ_BASE_LIFELINE_H
#define MOONQ_BASE_LIFELINE_H

#include <stdbool.h>
#include <sys/types.h>

struct lifeline;

/* It has no group yet. Gives NULL and errno on failure. */
struct lifeline *lifeline_open(void);

/* A new process calls this between its setsid and its exec, so there is no moment at which it could escape. It takes no
 * lock and writes no memory but errno, which is set on failure. */
bool lifeline_attach(const struct lifeline *lifeline, pid_t group);

/* Kills what is left of the group, and frees the lifeline. */
void lifeline_close(struct lifeline *lifeline);

/* Frees the lifeline once the group is empty. What is left of the group runs on until this process ends. So that such
 * groups cannot use up the descriptors, those past a limit are detached, and can outlive this process. */
void lifeline_release(struct lifeline *lifeline, pid_t group);

#endif
