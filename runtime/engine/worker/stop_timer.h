/* Decides when code that is being stopped by force gets its next signal, and when it has had its time and is stuck. It
 * is handed its readings, and makes no system call.
 *
 * The timer counts the processor time that the code uses, and the real time for which it is seen to be blocked. It
 * does not count time in which the code could have run but got no core, so an overloaded machine, a CPU quota or a
 * suspension of the whole process makes no code stuck. */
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

/* Read `state` before sending a signal, which would wake a blocked thread. */
struct stop_advice stop_timer_update(struct stop_timer *timer, int64_t os_ns, int64_t cpu_ns, enum run_state state);

#endif
