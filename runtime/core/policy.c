#include "core/policy.h"

#include "moonq.h"

#include <math.h>

const struct policy POLICY_UNSET = {
    .timeout_ns = UNSET,
    .deadline_ns = UNSET,
    .retry = {.count = UNSET, .delay_ns = UNSET, .min_ns = UNSET, .max_ns = UNSET, .factor = UNSET, .jitter = UNSET},
};

const struct policy POLICY_BUILT_IN = {
    .timeout_ns = 3600 * MOONQ_SECOND,
    .deadline_ns = NEVER,
    .retry = {.delay_ns = NEVER, .min_ns = 100 * MOONQ_MILLISECOND, .max_ns = 10 * MOONQ_SECOND, .factor = 2},
    .on_failure = "",
};

static void override(int64_t *value, int64_t layer) {
    if (layer != UNSET) {
        *value = layer;
    }
}

static void merge_retry(struct retry_policy *retry, const struct retry_policy *layer) {
    override(&retry->count, layer->count);
    override(&retry->delay_ns, layer->delay_ns);
    override(&retry->min_ns, layer->min_ns);
    override(&retry->max_ns, layer->max_ns);
    override(&retry->jitter, layer->jitter);
    if (layer->factor != UNSET) {
        retry->factor = layer->factor;
    }
    if (retry->min_ns > retry->max_ns && layer->max_ns == UNSET) {
        retry->max_ns = retry->min_ns;
    }
    retry->min_ns = min_i64(retry->min_ns, retry->max_ns);
}

void policy_merge(struct policy *policy, const struct policy *layer) {
    override(&policy->timeout_ns, layer->timeout_ns);
    override(&policy->deadline_ns, layer->deadline_ns);
    merge_retry(&policy->retry, &layer->retry);
    if (layer->on_failure) {
        policy->on_failure = layer->on_failure;
    }
}

int64_t backoff_wait_ns(const struct retry_policy *policy, uint32_t retry, double draw) {
    if (policy->delay_ns != NEVER) {
        return policy->delay_ns;
    }
    if (policy->min_ns == 0) {
        return 0;
    }
    double grown_ns = (double)policy->min_ns * pow(policy->factor, retry);
    int64_t wait_ns = grown_ns < (double)policy->max_ns ? llround(grown_ns) : policy->max_ns;
    if (!policy->jitter) {
        return wait_ns;
    }
    return policy->min_ns + (int64_t)((double)(wait_ns - policy->min_ns) * draw);
}
