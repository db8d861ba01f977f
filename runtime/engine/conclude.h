/* From the end of an attempt to what the store is told. */
#ifndef MOONQ_ENGINE_CONCLUDE_H
#define MOONQ_ENGINE_CONCLUDE_H

#include "engine/worker.h"

/* Replaces the outcome of an attempt that was told to stop, whatever its code did next. A shutdown alone lets a
 * success stand. */
void conclude_stopped(const struct engine *engine, const moonq_job *job, const struct policy *policy,
                      enum stop_reason reason, int64_t wall_ns, struct outcome *outcome);

/* Applies the policy, logs a failure, and makes the on_failure job. Takes the outcome's report, and fills in
 * `settle`, which has its claim. */
void conclude_settlement(struct engine *engine, const struct policy *policy, struct outcome *outcome, int64_t wall_ns,
                         uint64_t *random, struct store_ack *settle);

/* The on_failure job for one that the store has failed, or NULL. */
moonq_job *conclude_failure_job(struct engine *engine, const moonq_job *failed);

/* Logs that a worker was given up, and gives the estate's job, if there is one, its outcome. */
void conclude_examine_estate(struct engine *engine, struct estate *estate);

/* Examines and settles an estate that has no heir, and frees what it owns. No retry_if is asked. */
void conclude_estate(struct engine *engine, struct estate *estate);

#endif
