/* The leases of running jobs. Every sync renews all of them, and if a quarter of a lease passes without a sync, one is
 * sent just to renew them. A job whose lease expires all the same is stopped. */
#include "engine/prefetch/held_claims.h"

int64_t leases_next_renewal_ns(const struct prefetcher *prefetcher) {
    int64_t due_ns = NEVER;
    const struct held_claim *held;
    TAILQ_FOREACH(held, &prefetcher->running.list, link) {
        due_ns = min_i64(due_ns, held->leased_until_ns - trusted_lease_ns(prefetcher) / 4 * 3);
    }
    return max_i64(due_ns, prefetcher->next_resend_ns);
}

/* The store's lease began no earlier than the sync was sent. */
void lease_extend(const struct prefetcher *prefetcher, struct held_claim *held) {
    held->leased_until_ns = prefetcher->batch.sent_ns + trusted_lease_ns(prefetcher);
}

bool leases_apply_renewals(const struct prefetcher *prefetcher) {
    const struct store_renewals *renewals = &prefetcher->batch.renewals;
    bool has_renewed_all = true;
    for (size_t i = 0; i < renewals->running_count; i++) {
        if (renewals->running[i]->was_not_renewed) {
            has_renewed_all = false;
        } else {
            lease_extend(prefetcher, (struct held_claim *)renewals->running[i]);
        }
    }
    return has_renewed_all;
}

int64_t leases_expire(struct prefetcher *prefetcher, int64_t now_ns) {
    int64_t next_ns = NEVER;
    bool any_lost = false;
    struct held_claim *held;
    TAILQ_FOREACH(held, &prefetcher->running.list, link) {
        if (held->leased_until_ns > now_ns) {
            next_ns = min_i64(next_ns, held->leased_until_ns);
        } else if (!atomic_exchange(&held->worker_claim->lost, true)) {
            prefetcher->notify(prefetcher->env, STORE_CLAIM_REVOKED);
        }
        any_lost |= atomic_load(&held->worker_claim->lost);
    }
    atomic_store(&prefetcher->first_expiry_ns, any_lost ? 0 : next_ns);
    return next_ns;
}

bool prefetcher_lease_has_expired(struct prefetcher *prefetcher, uint64_t token) {
    int64_t now_ns = os_monotonic_ns();
    if (now_ns < atomic_load(&prefetcher->first_expiry_ns)) {
        return false;
    }
    bool has_expired = false;
    const struct held_claim *held;
    lock_acquire(&prefetcher->lock);
    TAILQ_FOREACH(held, &prefetcher->running.list, link) {
        has_expired |= held->claim.token == token && (held->leased_until_ns <= now_ns || held->worker_claim->lost);
    }
    lock_release(&prefetcher->lock);
    return has_expired;
}
