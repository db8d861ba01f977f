/* Fires the schedules. Every process with workers offers each tick to the store, which takes it once, so there is no
 * leader. The thread is started only when there is a schedule. */
#ifndef MOONQ_ENGINE_SCHEDULER_H
#define MOONQ_ENGINE_SCHEDULER_H

#include "moonq.h"
#include "os/sync.h"

struct generation;
struct engine;

/* A zeroed one has nothing to fire. */
struct scheduler {
    struct event wakeup;
    _Atomic bool stopping;
    bool has_thread; /* under the crew's lock */
    pthread_t thread;

    /* The thread's own. */
    struct generation *generation;
    struct plan *plans; /* one for each of its schedules */
};

/* Fires the ticks that were missed, so that a runtime is not idle before they have run, and starts the thread. Blocks.
 */
moonq_code scheduler_open(struct engine *engine, moonq_error *error);
/* For an edition that is about to become the current one. The caller holds the crew's lock. */
moonq_code scheduler_expect(struct engine *engine, const struct generation *generation, moonq_error *error);
void scheduler_stop(struct engine *engine);
void scheduler_close(struct scheduler *scheduler);

/* Fires what is due, and returns the steady time at which more will be, or NEVER. The test runner calls it in place of
 * the thread. Blocks. */
int64_t scheduler_fire(struct engine *engine);

#endif
