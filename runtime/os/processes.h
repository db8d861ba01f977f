/* Watching and ending other processes. Like platform.h, it is particular to Linux. */
#ifndef MOONQ_OS_PROCESSES_H
#define MOONQ_OS_PROCESSES_H

#include "base/buffer.h"

#include <sys/types.h>

/* Both fields are -1 if the host ignores SIGCHLD or has reaped the process itself, and otherwise one of them is. */
struct process_end {
    int status;
    int signal;
};

/* It stays a zombie, so its id cannot go to another. */
bool process_has_ended(pid_t process);
/* Blocks until it has ended. */
struct process_end process_reap(pid_t process);
/* A descriptor that turns readable when it has ended, or -1. */
int process_open_watch(pid_t process);

/* Bytes of private, writable memory. */
struct process_memory {
    int64_t resident;
    int64_t mapped; /* whether it has touched them or not */
};

/* Zero if there is no telling. */
struct process_memory process_measure_memory(pid_t process);
/* Those of the calling thread. While their count stays the same, it has touched no new memory. */
int64_t process_own_page_faults(void);

void process_signal_thread(pid_t process, pid_t thread_id, int signal_number);
/* Has this process killed when the thread that started it ends. */
void process_die_with_parent(void);

/* A descriptor from which these bytes can be read, or -1 and errno. */
int process_open_input(struct slice bytes);

/* Appends the folder of the program or library that holds this code, with its slash, if there is any telling. */
void process_append_own_folder(struct buffer *path);

#endif
