/* A policy says how long a job may run, how it is retried, and which task handles its final failure.
 *
 * Policies are layered: the built-in values, then the configured defaults, the queue, the task and the job. A layer
 * overrides only the fields that are not UNSET in it. */
#ifndef MOONQ_CORE_POLICY_H
#define MOONQ_CORE_POLICY_H

#include "base/numbers.h"

enum { UNSET = -1 };

struct retry_policy {
    int64_t count;    /* the retries after the first attempt */
    int64_t delay_ns; /* a fixed delay, or NEVER to back off exponentially from min to max */
    int64_t min_ns;
    int64_t max_ns;
    double factor;
    int64_t jitter; /* a boolean, or UNSET */
};

struct policy {
    int64_t timeout_ns;  /* for one attempt; NEVER: none */
    int64_t deadline_ns; /* for all attempts, from the start of the first; NEVER: none */
    struct retry_policy retry;
    const char *on_failure; /* a task's name; NULL: unset; empty: none */
};

extern const struct policy POLICY_UNSET;
extern const struct policy POLICY_BUILT_IN;

/* Overrides `policy` with the fields that `layer` sets. If the layer sets min above the inherited max, or max below the
 * inherited min, the inherited bound moves to match. */
void policy_merge(struct policy *policy, const struct policy *layer);

/* The wait before retry number `retry`, counted from 0. `draw` is uniform in [0, 1) and matters only with jitter. */
int64_t backoff_wait_ns(const struct retry_policy *policy, uint32_t retry, double draw);

#endif
