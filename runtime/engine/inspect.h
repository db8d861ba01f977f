/* Questions and orders that wait for the store's answer. */
#ifndef MOONQ_ENGINE_INSPECT_H
#define MOONQ_ENGINE_INSPECT_H

#include "engine/engine.h"

/* Both send the request, having set its time and its error. A filter that names an unknown queue is refused. A command
 * also waits out its `start_wait_ns`. */
moonq_code inspect_read(struct engine *engine, struct store_read *read, moonq_error *error);
moonq_code inspect_command(struct engine *engine, struct store_command *command, moonq_error *error);

moonq_code inspect_find(struct engine *engine, struct job_id id, const moonq_job **job, moonq_error *error);
/* Also finds a record that `keep` has dropped, while it is held for its `unique_for`. Even with MOONQ_NOT_FOUND, it
 * sets `digest` to that of the idempotency key with this id, or to 0. */
moonq_code inspect_recall(struct engine *engine, struct job_id id, const moonq_job **job, int64_t *digest,
                          moonq_error *error);

/* Waits until the matching jobs have finished and no stuck worker runs one of them. */
moonq_code inspect_drain(struct engine *engine, const moonq_filter *filter, int64_t timeout_ns, moonq_error *error);

#endif
