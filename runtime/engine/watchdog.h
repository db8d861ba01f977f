/* The thread that keeps time: for attempts, for jobs that come due, and for the end of a shutdown's grace.
 *
 * It stops code in four steps, each taken only when the one before has failed:
 *   1. ask, for limits.stop_grace;
 *   2. signal the worker, whose handler sets a hook that raises;
 *   3. let that handler jump out of compiled code, which never looks at hooks;
 *   4. give the thread up and start another.
 *
 * It sleeps until the earliest time that it was told to expect, even if the job that named that time has ended.
 * Later jobs then find an early enough alarm already set, so they make no system call. */
#ifndef MOONQ_ENGINE_WATCHDOG_H
#define MOONQ_ENGINE_WATCHDOG_H

#include "moonq.h"
#include "os/clock.h"
#include "os/sync.h"

struct engine;

struct watchdog {
    _Atomic int64_t patrol_ns; /* no armed attempt has an earlier deadline */
    _Atomic int64_t work_ns;   /* when to wake a worker for a scheduled job */
    _Atomic uint32_t cancels;  /* how many claims have been cancelled */
    _Atomic bool stopping;
    struct event wake;
    pthread_t thread;
};

moonq_code watchdog_start(struct engine *engine, moonq_error *error);
void watchdog_stop(struct engine *engine);

/* Makes it look at every worker now. */
static inline void watchdog_wake(struct watchdog *watchdog) {
    event_set(&watchdog->wake);
}

static inline void watchdog_expect_deadline(struct watchdog *watchdog, int64_t monotonic_ns) {
    if (atomic_min_i64(&watchdog->patrol_ns, monotonic_ns)) {
        watchdog_wake(watchdog);
    }
}

static inline void watchdog_expect_work(struct watchdog *watchdog, int64_t monotonic_ns) {
    if (atomic_min_i64(&watchdog->work_ns, monotonic_ns)) {
        watchdog_wake(watchdog);
    }
}

#endif
