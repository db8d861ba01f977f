/* What the kernel's scheduler knows of a thread or a process: its processor time, and whether it can run. */
#ifndef MOONQ_OS_RUN_STATE_H
#define MOONQ_OS_RUN_STATE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum run_state {
    RUN_STATE_RUNNABLE, /* it has a core, or is waiting for one */
    RUN_STATE_BLOCKED,  /* it is asleep in the kernel, suspended, or has ended */
    RUN_STATE_LOCKED,   /* it is blocked in a way that another thread may cause: on a futex, or uninterruptibly */
    RUN_STATE_UNKNOWN   /* /proc is absent, or no descriptor is left to read it */
};

/* For a thread of this process. */
enum run_state run_state_of_thread(pid_t thread_id);
/* A process is runnable if any of its threads is. It is never RUN_STATE_LOCKED. */
enum run_state run_state_of_process(pid_t process);
/* Whether the process has ended and is yet to be reaped. */
bool process_is_zombie(pid_t process);
/* How many threads of this process are runnable, apart from the caller. This reads a file for each thread. */
unsigned count_other_runnable_threads(void);

/* The processor time used so far. If the system does not tell, both return OS time, as if the code never paused. The
 * thread must not have ended. */
int64_t cpu_time_of_thread_ns(pthread_t thread);
int64_t cpu_time_of_process_ns(pid_t process);

#endif
