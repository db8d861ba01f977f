#include "engine/prefetch/held_claims.h"

void held_end(struct prefetcher *prefetcher, struct held_claim *held, struct store_ack ack, int64_t now_ns) {
    held->ack = ack;
    held->ack.claim = &held->claim;
    held->since_ns = now_ns;
    held_add(&prefetcher->ended, held);
}

struct held_claim *held_take_waiting(struct prefetcher *prefetcher) {
    struct held_claim *held = held_take_first(&prefetcher->waiting);
    prefetcher->waiting_bytes -= held->claim.job->payload_size;
    return held;
}

void held_add_waiting(struct prefetcher *prefetcher, struct held_claim *held) {
    held_add(&prefetcher->waiting, held);
    prefetcher->waiting_bytes += held->claim.job->payload_size;
}

void held_give_back(struct prefetcher *prefetcher, struct held_claim *held, int64_t now_ns) {
    struct decision decision = {MOONQ_STATE_SCHEDULED, .refunds_attempt = !held->claim.is_prefetched,
                                .is_return = true};
    held_end(prefetcher, held, (struct store_ack){.decision = decision}, now_ns);
}

static bool is_stale(const struct held_claim *held, int64_t now_ns) {
    return now_ns >= held->since_ns + PREFETCH_TTL_NS || now_ns >= held->leased_until_ns;
}

void held_prune_waiting(struct prefetcher *prefetcher, int64_t now_ns) {
    for (struct held_claim *held; (held = held_first(&prefetcher->waiting));) {
        const struct store_claim *claim = &held->claim;
        bool is_wanted = !prefetcher->is_shutting_down && !claim->cancelled && !claim->lost;
        if (is_stale(held, now_ns)) {
            prefetcher->average_job_ns = SLOW_JOB_NS;
            is_wanted = false;
        }
        if (is_wanted && now_ns < held->start_by_ns) {
            break;
        }
        if (is_wanted && !claim->is_prefetched) {
            held_add(&prefetcher->unconfirmed, held_take_waiting(prefetcher));
        } else {
            held_give_back(prefetcher, held_take_waiting(prefetcher), now_ns);
        }
    }
    while (prefetcher->is_shutting_down && prefetcher->unconfirmed.count > 0) {
        held_give_back(prefetcher, held_take_first(&prefetcher->unconfirmed), now_ns);
    }
}

void held_check_shutdown(struct prefetcher *prefetcher) {
    if (prefetcher->is_shutting_down && !prefetcher->in_flight && held_count(prefetcher) == 0) {
        prefetcher->notify(prefetcher->env, STORE_SHUTDOWN_COMPLETE);
    }
}
