/* Watches, measures and signals other processes. Linux only. */
#ifndef MOONQ_OS_PROCESSES_H
#define MOONQ_OS_PROCESSES_H

#include "base/buffer.h"

#include <sys/types.h>

/* Waits until the group has no process left but zombies, or the OS time `until_ns` has passed. */
void process_await_group(pid_t group, int64_t until_ns);

/* Bytes of private, writable memory. */
struct process_memory {
    int64_t resident;
    int64_t mapped; /* whether touched or not */
};

/* Both sizes are 0 if they cannot be read. */
struct process_memory process_measure_memory(pid_t process);
/* The minor page faults of the calling thread. While this count stays the same, the thread has touched no new memory.
 */
int64_t process_own_page_faults(void);

void process_signal_thread(pid_t process, pid_t thread_id, int signal_number);
/* Makes the kernel kill this process when the thread that started it ends. */
void process_die_with_parent(void);

/* Opens an in-memory file that holds `bytes`, to be a child's standard input. Returns -1 and sets errno on failure. */
int process_open_input(struct slice bytes);

/* Appends the folder of the program or library that holds this code, with a final slash. Appends nothing if the folder
 * is unknown. */
void process_append_own_folder(struct buffer *path);

#endif
