/* Reads and commands for callers that wait for the store's answer, such as the public API and the scheduler. */
#ifndef MOONQ_ENGINE_ENV_ADMIN_H
#define MOONQ_ENGINE_ENV_ADMIN_H

#include "engine/env/env.h"

/* Both set the request's time and error, send it and wait. They refuse a filter that names an unknown queue. A command
 * also waits until its `start_wait_ns` has passed. */
moonq_code admin_read(struct engine_env *env, struct store_read *read, moonq_error *error);
moonq_code admin_command(struct engine_env *env, struct store_command *command, moonq_error *error);

/* Gives a snapshot of the job, for the caller to release. `digest` may be NULL. With it, this also finds a job that
 * `keep` has dropped while its record is held for a `unique_for`, and even with MOONQ_NOT_FOUND it sets `digest` to
 * that of the idempotency key with this id, or to 0. */
moonq_code admin_find_job(struct engine_env *env, struct job_id id, const moonq_job **job, int64_t *digest,
                          moonq_error *error);

#endif
