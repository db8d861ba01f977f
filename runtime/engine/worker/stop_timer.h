/* Decides when code that is being stopped by force gets its next signal, and when it has had its time and is stuck. It
 * is handed its readings, and makes no system call.
 *
 * The timer counts the processor time that the code uses, and the real time for which it is seen to be blocked. It
 * does not count time in which the code could have run but got no core, so an overloaded machine, a CPU quota or a
 * suspension of the whole process makes no code stuck.
 *
 * A thread that waits for a lock, even one in the kernel that a page fault needs, is starved too if the lock's holder
 * is. Nothing tells who the holder is, so such a wait hardly counts while any thread of the process is starved. */
#ifndef MOONQ_ENGINE_WORKER_STOP_TIMER_H
#define MOONQ_ENGINE_WORKER_STOP_TIMER_H

#include "os/run_state.h"

#include <stdbool.h>

struct stop_timer {
    int64_t limit_ns;
    int64_t used_ns;
    int64_t used_at_signal_ns;
    int64_t os_ns; /* this and the next are from the last reading */
    int64_t cpu_ns;
    unsigned readings;
};

struct stop_advice {
    bool is_stuck;
    bool should_signal;
    int64_t next_reading_ns; /* in OS time */
};

/* For the moment of the first signal. Returns the OS time for the first reading. */
int64_t stop_timer_start(struct stop_timer *timer, int64_t limit_ns, int64_t os_ns, int64_t cpu_ns);

/* Read `state` before sending a signal, which would wake a blocked thread. Pass RUN_STATE_LOCKED only while the process
 * is starved, and otherwise RUN_STATE_BLOCKED in its place. */
struct stop_advice stop_timer_update(struct stop_timer *timer, int64_t os_ns, int64_t cpu_ns, enum run_state state);

/* Whether a process's threads are kept waiting for cores. */
struct starvation {
    bool is_starved;
    int64_t os_ns; /* this and the next are from the last reading */
    int64_t cpu_ns;
};

/* Takes the whole process's processor time, and the number of its threads that are runnable at this moment. */
void starvation_update(struct starvation *starvation, int64_t os_ns, int64_t cpu_ns, unsigned runnable);

#endif
