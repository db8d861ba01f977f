/* The leases of running jobs. Every sync renews all of them, and a sync is sent for that alone once a quarter of a
 * lease has passed. A job whose lease expires all the same is stopped. These functions need the prefetcher's lock. */
#ifndef MOONQ_ENGINE_PREFETCH_LEASES_H
#define MOONQ_ENGINE_PREFETCH_LEASES_H

#include "engine/prefetch/held_claims.h"

/* When a sync must be sent to renew the leases, or NEVER. */
int64_t leases_next_renewal_ns(const struct prefetcher *prefetcher);
/* Starts or extends the lease, for a claim that the last sync has made, confirmed or renewed. */
void lease_extend(const struct prefetcher *prefetcher, struct held_claim *held);
/* Extends the leases that the last sync has renewed. Returns false if the sync did not reach the server of some job. */
bool leases_apply_renewals(const struct prefetcher *prefetcher);
/* Has the jobs stopped whose leases have expired, and returns when the next lease would expire. */
int64_t leases_expire(struct prefetcher *prefetcher, int64_t now_ns);

/* A script is stopped a little before its lease expires in the store, so that it never overlaps the next attempt. */
static inline int64_t trusted_lease_ns(const struct prefetcher *prefetcher) {
    return prefetcher->env->settings->limits.lease_ns / 10 * 9;
}

#endif
