/* Starts a child process that cannot outlive this process. Linux only. */
#ifndef MOONQ_OS_SPAWN_H
#define MOONQ_OS_SPAWN_H

#include <stdbool.h>
#include <sys/types.h>

enum { MOST_SPAWN_DESCRIPTORS = 8 };

struct spawn_options {
    const char *executable; /* a path, or a name to look for in this process's PATH */
    char *const *arguments;
    char *const *environment; /* NULL: this process's variables that pass spawn_is_inheritable */
    const char *folder;       /* the working directory; NULL: this process's */
    /* These become the child's descriptors 0, 1 and so on. For -1, the child inherits that descriptor. */
    const int *descriptors;
    int descriptor_count;
    bool inherits_descriptors; /* the child also keeps all other descriptors that lack FD_CLOEXEC */
};

struct process {
    pid_t id; /* also the id of its process group */
    struct kill_pipe
        *kill_pipe; /* makes the kernel kill the group when this process ends, even by a crash or SIGKILL */
};

/* Starts a process as the leader of a new session and process group, with every signal unblocked and at its default
 * action. Returns 0 or an errno. After success, the caller must reap the process, and close or release its kill pipe.
 */
int spawn_process(const struct spawn_options *options, struct process *process);

/* Kills the remaining processes of the group, and frees the kill pipe. */
void kill_pipe_close(struct kill_pipe *kill_pipe);

/* Lets the remaining processes of the group run until this process ends. The kill pipe is freed once the group is found
 * empty. Released pipes hold descriptors, so their number is limited: a group past that limit is detached, and can
 * outlive this process. */
void kill_pipe_release(struct kill_pipe *kill_pipe, pid_t group);

/* Returns false for a NAME=VALUE that a service manager such as systemd has set for this process alone. */
bool spawn_is_inheritable(const char *variable);

/* Raises this process's soft limit on open descriptors to its hard limit, or to 1,048,576 if that is less. The programs
 * and child processes that moonq starts still get the earlier limit, because those that use select() need it. */
void spawn_raise_descriptor_limit(void);

#endif
