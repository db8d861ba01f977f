/* The runtime's clock, which follows the operating system's unless a test moves it by hand.
 *
 * Monotonic time measures durations, and wall time is what records show. "OS time" is the operating system's own
 * monotonic time, which no test can move. Threads wait in OS time. */
#ifndef MOONQ_OS_CLOCK_H
#define MOONQ_OS_CLOCK_H

#include "base/numbers.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* One moment, on both scales. */
struct instant {
    int64_t monotonic_ns;
    int64_t wall_ns;
};

struct clock {
    bool manual;
    _Atomic int64_t manual_ns;
    /* Wall time is derived from steady time, which halves the cost of reading both. */
    _Atomic int64_t wall_offset_ns; /* a test may step it */
    _Atomic int64_t next_calibration_ns;
    _Atomic int64_t correction_ns; /* to the system's wall time */
};

void clock_start(struct clock *clock);
void clock_start_manual(struct clock *clock, int64_t wall_ns);

struct instant clock_now(struct clock *clock);

/* Keeps the wall time in step with another clock, which read `other_ns` between two readings of this one. */
void clock_follow(struct clock *clock, int64_t before_ns, int64_t other_ns, int64_t after_ns);

/* Moves a manual clock. Waking those who wait on it is the caller's job. */
void clock_advance(struct clock *clock, int64_t duration_ns);

/* The present OS time. */
int64_t os_monotonic_ns(void);

/* The OS time until which a thread should wait for `clock` to reach `monotonic_ns`. */
static inline int64_t clock_os_deadline(const struct clock *clock, int64_t monotonic_ns) {
    return clock->manual ? NEVER : monotonic_ns;
}

#endif
