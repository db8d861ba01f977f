/* Fires the schedules. Every process with workers offers each tick to the store, which takes a tick only if it is later
 * than the schedule's last, so there is no leader. The thread is started only when there is a schedule. */
#ifndef MOONQ_ENGINE_SCHEDULER_H
#define MOONQ_ENGINE_SCHEDULER_H

#include "engine/worker/worker_pool.h"

struct scheduler {
    struct engine_env *env;
    struct enqueuer *enqueuer;
    struct worker_pool *pool;
    struct event wakeup;
    _Atomic bool stopping;
    bool has_thread; /* under the worker pool's lock */
    pthread_t thread;

    /* The thread's own. */
    struct generation *generation;
    struct schedule_state *states; /* one for each of that generation's schedules */
};

/* Fires the ticks that were missed, so that a runtime is not idle before they have run, and starts the thread. */
moonq_code scheduler_start(struct scheduler *scheduler, moonq_error *error);
/* Starts or wakes the thread for a generation that is about to become the current one. The caller holds the worker
 * pool's lock. A reload also holds the generation lock, so that the thread cannot read the old generation. */
moonq_code scheduler_expect(struct scheduler *scheduler, const struct generation *generation, moonq_error *error);
void scheduler_stop(struct scheduler *scheduler);
void scheduler_close(struct scheduler *scheduler);

/* Fires what is due, waiting for the store, and returns the monotonic time at which more will be due, or NEVER. The
 * test driver calls this in place of the thread. */
int64_t scheduler_fire(struct scheduler *scheduler);

#endif
