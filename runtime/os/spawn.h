/* Starts a child process that cannot outlive this process. Linux only. */
#ifndef MOONQ_OS_SPAWN_H
#define MOONQ_OS_SPAWN_H

#include "os/exit_status.h"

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

/* Starts a process as the leader of a new session and process group, with every signal unblocked and at its default
 * action. The group has the process's id. Its kill pipe makes the kernel kill the group when this process ends, even by
 * a crash or SIGKILL. Returns 0 or an errno. After success, the caller must reap the process, and close or release its
 * kill pipe. */
int spawn_process(const struct spawn_options *options, struct process *process);

/* Sends a signal to the group. Returns false if it reached no process. */
bool kill_pipe_signal(const struct kill_pipe *kill_pipe, int signal_number);

/* Sends SIGTERM to the group, and lets a group that is suspended act on it. */
void process_ask_to_end(const struct process *process);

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
