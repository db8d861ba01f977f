/* Starting a process that cannot outlive this one. Like platform.h, it is particular to Linux. */
#ifndef MOONQ_OS_SPAWN_H
#define MOONQ_OS_SPAWN_H

#include "os/kill_pipe.h"

enum { MOST_LAUNCH_DESCRIPTORS = 8 };

struct launch {
    const char *executable; /* a path, or a name to look for in this process's PATH */
    char *const *arguments;
    char *const *environment; /* NULL: the variables of this process that are inheritable */
    const char *folder;       /* NULL: this process's */
    /* What become its descriptors 0, 1 and so on, where -1 keeps this process's own. */
    const int *descriptors;
    int descriptor_count;
    bool inherits_descriptors; /* whether it also gets the others that are not closed on exec */
};

struct process {
    pid_t id; /* also that of its group */
    struct kill_pipe *kill_pipe;
};

/* The process leads a session and a group of its own, and every signal has its default action there and is unblocked.
 * Returns 0 or an errno. After success, the caller must reap the process, and close or release its lifeline. */
int spawn_process(const struct launch *launch, struct process *process);

/* False for a NAME=VALUE that a service manager has meant for this process alone. */
bool spawn_is_inheritable(const char *variable);

/* Raises this process's soft limit on open descriptors to its hard limit, or to 1,048,576 if that is less. The programs
 * and child processes that moonq starts still get the earlier limit, because those that use select() need it. */
void spawn_raise_descriptor_limit(void);

#endif
