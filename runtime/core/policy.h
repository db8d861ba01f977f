/* How long a job may run and what follows its failure. The job, its task, its queue and the defaults each hold a
 * layer, in which any key may be unset. */
#ifndef MOONQ_CORE_POLICY_H
#define MOONQ_CORE_POLICY_H

#include "base/numbers.h"

enum { UNSET = -1 };

struct retry_policy {
    int64_t count;
    int64_t delay_ns; /* NEVER: back off from min to max */
    int64_t min_ns;
    int64_t max_ns;
    double factor;
    int64_t jitter;
};

struct policy {
    int64_t timeout_ns;  /* NEVER: none */
    int64_t deadline_ns; /* NEVER: none */
    struct retry_policy retry;
    const char *on_failure; /* NULL: unset; empty: none */
};

extern const struct policy POLICY_UNSET;
extern const struct policy POLICY_BUILT_IN;

/* Overrides `policy` with the keys that `layer` sets. A layer that sets one of min and max past the other takes
 * the other along. */
void policy_merge(struct policy *policy, const struct policy *layer);

/* The wait before retry number `retry`, counted from 0. `draw` is uniform in [0, 1) and matters only with jitter. */
int64_t backoff_wait_ns(const struct retry_policy *policy, uint32_t retry, double draw);

#endif
