/* Every call that differs outside Linux. */
#ifndef MOONQ_OS_PLATFORM_H
#define MOONQ_OS_PLATFORM_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Fields that different threads write often are kept this far apart. */
#define CACHE_LINE 64

/* For code that a signal can run at any point, including inside a sanitizer's own runtime. */
#define IN_SIGNAL_HANDLER __attribute__((no_sanitize("thread")))

/* For code that runs in a new process while that shares this one's memory. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread")))

/* Zeroed memory that starts on a cache line, for free(). NULL without memory. */
void *platform_allocate_aligned(size_t size);

/* Sleeps while `*word` is `expected`, at most until the real steady time `until_ns`. May return early. */
void platform_wait(_Atomic uint32_t *word, uint32_t expected, int64_t until_ns);
void platform_wake(_Atomic uint32_t *word, int thread_count);

/* Sleeps for all of this much real time. */
void platform_sleep(int64_t duration_ns);

/* Tells the processor that this thread is spinning. */
void platform_relax(void);

/* The cores that this process may use, by its affinity and by the CPU quota of its control group. */
unsigned platform_core_count(void);

/* Returns 0 or an errno. */
int platform_random(void *bytes, size_t size);

/* A number that stays the same until the machine restarts, and with it the steady clock. 0 if there is no telling. */
int64_t platform_boot_id(void);

/* These return 0 or an errno. No signal is delivered to a deaf thread. */
int platform_start_thread(pthread_t *thread, size_t stack_size, void *(*run)(void *argument), void *argument);
int platform_start_masked_thread(pthread_t *thread, void *(*run)(void *argument), void *argument);
pid_t platform_thread_id(void);
void platform_name_thread(const char *name);
/* Makes the calling thread's short sleeps end on time. */
void platform_sharpen_timers(void);
/* Lets a thread run only when nothing else wants the core. */
void platform_demote_thread(pid_t thread_id);
/* Gives the system back the pages of the calling thread's stack that lie far below its current depth. */
void platform_trim_stack(void);

/* Sends a signal whose si_value holds `marker`. */
void platform_signal_thread(pthread_t thread, int signal_number, void *marker);
/* A timer that sends the calling thread such a signal. Opening returns 0 or an errno. */
int platform_timer_open(timer_t *alarm, int signal_number, void *marker);
/* Rings after `wait_ns` of real time and then every `period_ns`. NEVER silences it. */
void platform_timer_set(timer_t alarm, int64_t wait_ns, int64_t period_ns);
void platform_timer_close(timer_t alarm);
/* Where the code that a signal interrupted was running, given the handler's third argument. */
uintptr_t platform_program_counter(const void *context);

/* A descriptor that is readable from `raise` until `clear`. Opening gives -1 and errno on failure. */
int platform_wakeup_open(void);
void platform_wakeup_signal(int descriptor);
void platform_wakeup_clear(int descriptor);

/* A byte that reads 1 in this process and 0 in any forked child. Gives NULL and errno on failure. */
const volatile char *platform_fork_guard_new(void);
void platform_fork_guard_free(const volatile char *witness);

#endif
