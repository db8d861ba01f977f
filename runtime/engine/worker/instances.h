/* A worker's instances of the executors, and all of a user's code that is not a task: loading, on_start, retry_if,
 * on_stop and finalizers. Each of these runs as a timed call, under the watchdog and limits.load. */
#ifndef MOONQ_ENGINE_WORKER_INSTANCES_H
#define MOONQ_ENGINE_WORKER_INSTANCES_H

#include "engine/worker/worker.h"

void timed_call_begin(struct worker *worker);
/* Returns `code`, unless the watchdog had to stop the call, which has then failed. `name` is for the message. */
moonq_code timed_call_end(struct worker *worker, const char *name, moonq_code code, moonq_error *error);

/* Opens, loads and starts the instances that the worker needs and lacks. */
moonq_code instances_open(struct worker *worker, moonq_error *error);
void instances_close(struct worker *worker);
/* Collects the instance's garbage, or closes the instance if it is poisoned. */
void instance_clean_up(struct worker *worker, enum isolation isolation);

/* Whether the task's retry_if agrees to retry the attempt's outcome. A retry_if that fails counts as agreeing. */
bool instance_wants_retry(struct worker *worker, struct instance *instance);

#endif
