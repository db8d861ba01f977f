/* Finishing an attempt: from its outcome to the ack that the store is sent. core/decision.h decides about a retry. */
#ifndef MOONQ_ENGINE_ATTEMPT_FINISH_H
#define MOONQ_ENGINE_ATTEMPT_FINISH_H

#include "engine/attempt/attempt.h"

/* Replaces the outcome of an attempt that was told to stop, whatever its code did next. Only a shutdown lets a success
 * stand. */
void finish_override_outcome(const struct engine_env *env, const moonq_job *job, const struct policy *policy,
                             enum stop_reason reason, int64_t wall_ns, struct outcome *outcome);

/* Turns the attempt's outcome into its ack: applies the policy, logs a failure and makes the on_failure job. */
void finish_attempt(struct attempt *attempt, const struct policy *policy, int64_t wall_ns, uint64_t *random);

/* The on_failure job for a job that the store itself has failed, or NULL. */
moonq_job *finish_failure_job(struct engine_env *env, const moonq_job *failed);

#endif
