/* Finishing the job of a worker that the watchdog has abandoned. Usually the worker that replaces it does that. */
#ifndef MOONQ_ENGINE_WORKER_ORPHAN_H
#define MOONQ_ENGINE_WORKER_ORPHAN_H

#include "engine/worker/worker_pool.h"

/* Logs the abandonment, and gives the orphan's job, if there is one, its outcome. */
void orphan_examine(struct worker_pool *pool, struct orphan *orphan);
/* For when no replacement can start: examines and acknowledges the orphan, and frees what it owns. No retry_if is
 * asked. The caller does not hold the pool's lock. */
void orphan_ack(struct worker_pool *pool, struct orphan *orphan);

#endif
