/* Extending claims. A failed call does not say which of its claims was at fault, so those are then extended one at a
 * time. A claim on a server that is down thus costs no other its lease. */
#include "store/broker/state.h"

#include <stdlib.h>

static const int64_t LEAST_PAUSE_NS = 50 * MOONQ_MILLISECOND;

/* The letters that would not last for a lease. Nothing is taken out of the rings, so they are plain arrays. */
struct expiring {
    struct ring together;
    struct ring claims; /* of those, in the same order */
    struct ring alone;
    int64_t now_ns;
    int64_t needed_ns;
    bool lacks_memory; /* so some are missing */
};

static void consider(struct expiring *expiring, struct letter *letter) {
    letter->is_lost |= letter->is_unextended && letter->expires_ns <= expiring->now_ns;
    if (letter->is_lost || letter->expires_ns >= expiring->needed_ns) {
        return;
    }
    if (!ring_reserve(&expiring->together, 1) || !ring_reserve(&expiring->claims, 1) ||
        !ring_reserve(&expiring->alone, 1)) {
        expiring->lacks_memory = true;
    } else if (letter->is_unextended) {
        ring_push(&expiring->alone, letter);
    } else {
        ring_push(&expiring->together, letter);
        ring_push(&expiring->claims, letter->claim);
    }
    letter->is_unextended = true;
}

static void consider_all(struct expiring *expiring, const struct letters *letters) {
    struct letter *letter;
    TAILQ_FOREACH(letter, letters, link) {
        consider(expiring, letter);
    }
}

static void find_expiring(const struct broker *broker, struct expiring *expiring) {
    for (const struct store_claim *claim = broker->io.claims.first; claim; claim = claim->next) {
        consider(expiring, broker_claim_of(claim)->letter);
    }
    for (size_t i = 0; i < count_lanes(broker); i++) {
        consider_all(expiring, &broker->lanes[i].arrivals);
    }
    consider_all(expiring, &broker->leaving);
    consider_all(expiring, &broker->retrying);
    consider_all(expiring, &broker->dead);
    consider_all(expiring, &broker->spared);
}

static moonq_code extend(struct broker *broker, void *const *letters, void *const *claims, size_t count) {
    int64_t started_ns = os_monotonic_ns();
    bool *are_lost = calloc(count, sizeof *are_lost);
    moonq_code code = are_lost ? broker->methods->extend(broker->store, claims, are_lost, count, &broker->trouble)
                               : error_no_memory(&broker->trouble);
    for (size_t i = 0; are_lost && i < count; i++) {
        struct letter *letter = letters[i];
        letter->is_lost = are_lost[i];
        letter->is_unextended = code != MOONQ_OK;
        letter->expires_ns = code ? letter->expires_ns : time_after(started_ns, broker->host.lease_ns);
    }
    free(are_lost);
    code = broker_check(broker, code);
    if (code) {
        broker_report(broker, code);
    }
    return code;
}

static int compare_turns(const void *one, const void *other) {
    int64_t one_ns = (*(struct letter *const *)one)->next_extension_ns;
    int64_t other_ns = (*(struct letter *const *)other)->next_extension_ns;
    return (one_ns > other_ns) - (one_ns < other_ns);
}

/* Those that have waited longest go first, and failures may take one chunk's time. */
static void extend_each(struct broker *broker, const struct ring *letters) {
    int64_t wasted_ns = 0;
    qsort(letters->items, letters->count, sizeof(struct letter *), compare_turns);
    for (size_t i = 0; i < letters->count && wasted_ns < broker->put_size.aim_ns; i++) {
        struct letter *letter = ring_at(letters, i);
        int64_t started_ns = os_monotonic_ns();
        if (letter->is_lost || started_ns < letter->next_extension_ns ||
            !extend(broker, &letters->items[i], &letter->claim, 1)) {
            continue;
        }
        int64_t duration_ns = os_monotonic_ns() - started_ns;
        letter->next_extension_ns = os_monotonic_ns() + max_i64(duration_ns, LEAST_PAUSE_NS);
        wasted_ns += duration_ns;
    }
}

static bool is_any_unextended(const struct ring *letters) {
    bool found = false;
    for (size_t i = 0; i < letters->count; i++) {
        found |= ((const struct letter *)ring_at(letters, i))->is_unextended;
    }
    return found;
}

void letters_extend(struct broker *broker) {
    if (!broker->methods->extend) {
        return;
    }
    int64_t now_ns = os_monotonic_ns();
    struct expiring expiring = {.now_ns = now_ns,
                                .needed_ns = time_after(now_ns, broker->io.setup.settings->limits.lease_ns)};
    find_expiring(broker, &expiring);
    const struct ring *together = &expiring.together;
    if (together->count > 0 && extend(broker, together->items, expiring.claims.items, together->count)) {
        for (size_t i = 0; i < together->count; i++) {
            (void)ring_push(&expiring.alone, ring_at(together, i));
        }
    }
    if (expiring.alone.count > 0) {
        extend_each(broker, &expiring.alone);
    }
    broker->has_unextended = expiring.lacks_memory || is_any_unextended(&expiring.alone);
    ring_free(&expiring.together);
    ring_free(&expiring.claims);
    ring_free(&expiring.alone);
}
