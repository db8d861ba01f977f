/* The store's side of the depot: when a trip leaves, what it carries, and what it brings back. */
#include "engine/engine.h"
#include "engine/stock.h"

#include <stdlib.h>

/* It prefetches what the workers would get through in this time. */
static const int64_t HORIZON_NS = 10 * MOONQ_MILLISECOND;
/* While the workers have jobs at hand, an outcome waits this long for company. */
static const int64_t GATHERING_NS = 2 * MOONQ_MILLISECOND;
static const int64_t RETRY_WAIT_NS = 100 * MOONQ_MILLISECOND;
enum { MOST_WAITING_BYTES = 8 << 20 };

/* A script is stopped a little before its lease runs out in the store, so that it never overlaps the next attempt. */
static int64_t trusted_lease_ns(const struct depot *depot) {
    return depot->engine->settings->limits.lease_ns / 10 * 9;
}

/* The other leases are renewed no sooner either, so it is short beside theirs. */
static int64_t resend_wait_ns(const struct depot *depot) {
    return min_i64(RETRY_WAIT_NS, trusted_lease_ns(depot) / 4);
}

static int64_t renewal_ns(const struct depot *depot, const struct holding *holding) {
    return max_i64(holding->leased_until_ns - trusted_lease_ns(depot) / 4 * 3, depot->next_resend_ns);
}

/* It grows when trips are slow, or no job could start over a slow link. One slow trip alone does not widen it, because
 * a pause has to wait it out. */
static int64_t start_window_ns(const struct depot *depot) {
    unsigned missing_features = depot->store->missing_features;
    if (feature_is_in(FEATURE_PAUSE, missing_features) && feature_is_in(FEATURE_CANCEL, missing_features)) {
        return 0;
    }
    return 2 * (DEPOT_SHELF_LIFE_NS + min_i64(depot->trip_times_ns[0], depot->trip_times_ns[1]));
}

/* ---- Leaving ---- */

static size_t excess(size_t count, size_t over) {
    return count > over ? count - over : 0;
}

/* With limits.crashes at 1, a death would fail prefetched jobs that had never started. */
static size_t prefetch_target(const struct depot *depot, size_t workers) {
    if (depot->waiting_bytes >= MOST_WAITING_BYTES || depot->engine->settings->limits.crashes == 1) {
        return 0;
    }
    int64_t target = (int64_t)workers * (HORIZON_NS / (depot->usual_job_ns + 1));
    return (size_t)min_i64(target, (int64_t)depot->store->max_prefetch);
}

static void count_wanted(const struct depot *depot, struct store_sync *sync) {
    if (!depot->asked || depot->is_shutting_down) {
        return;
    }
    size_t workers = atomic_load(&depot->workers);
    size_t idle = excess(workers, depot->running.count);
    idle += idle == 0 && depot->starved;
    size_t at_hand = depot->waiting.count + depot->unconfirmed.count;
    sync->claims_wanted = excess(idle + prefetch_target(depot, workers), at_hand);
    sync->prefetch = sync->claims_wanted - excess(idle, at_hand);
}

static int64_t departure_ns(const struct depot *depot, int64_t now_ns) {
    struct store_sync wants = {0};
    count_wanted(depot, &wants);
    bool needs_jobs = wants.claims_wanted > 0 && !depot->dry && depot->waiting.count == 0;
    bool has_new_staff = depot->workers_told != atomic_load(&depot->workers) && !depot->is_shutting_down;
    int64_t due_ns = (needs_jobs || has_new_staff) && !depot->ruin.code ? now_ns : depot->news_due_ns;
    if (depot->ended.count > 0) {
        due_ns =
            min_i64(due_ns, holdings_first(&depot->ended)->since_ns + (depot->waiting.count > 0 ? GATHERING_NS : 0));
    }
    if (depot->unconfirmed.count > 0) {
        due_ns = now_ns;
    }
    if (depot->postponed.count > 0) {
        due_ns = min_i64(due_ns, depot->next_resend_ns);
    }
    const struct holding *holding;
    TAILQ_FOREACH(holding, &depot->running.list, link) {
        due_ns = min_i64(due_ns, renewal_ns(depot, holding));
    }
    return max_i64(due_ns, depot->next_try_ns);
}

static bool grow(void *array, size_t count, size_t item_size) {
    void *grown = reallocarray(*(void **)array, count, item_size);
    *(void **)array = grown ? grown : *(void **)array;
    return grown != NULL;
}

static bool make_room(struct depot *depot, size_t claims_wanted) {
    struct trip *trip = &depot->trip;
    size_t count = claims_wanted + depot_count_held(depot);
    if (count > trip->capacity) {
        if (!grow(&trip->claims, count, sizeof(struct store_claim *)) ||
            !grow(&trip->running, count, sizeof(struct store_claim *)) ||
            !grow(&trip->acks, count, sizeof *trip->acks) || !grow(&trip->progress, count, sizeof *trip->progress)) {
            return false;
        }
        trip->capacity = count;
    }
    for (struct holding *holding; depot->spare.count < claims_wanted && (holding = calloc(1, sizeof *holding));) {
        holdings_add(&depot->spare, holding);
    }
    return depot->spare.count >= claims_wanted;
}

static void load_progress(struct trip *trip, struct holding *holding) {
    if (holding->progress) {
        trip->progress[trip->sync.progress_count++] = (struct store_progress){holding->claim.token, holding->progress};
        holding->progress = NULL;
    }
}

static void load_claim(struct trip *trip, struct holding *holding, bool needs_confirmation) {
    holding->claim.needs_confirmation = needs_confirmation;
    holding->claim.is_paused = false;
    holding->claim.was_not_renewed = false;
    trip->running[trip->renewals.running_count++] = &holding->claim;
    load_progress(trip, holding);
}

static void load_settles(struct trip *trip, struct holdings *ended) {
    while (ended->count > 0) {
        struct holding *holding = holdings_take_first(ended);
        holdings_add(&trip->ended, holding);
        trip->acks[trip->sync.ack_count++] = holding->settle;
        load_progress(trip, holding);
    }
}

static void load(struct depot *depot) {
    struct trip *trip = &depot->trip;
    trip->renewals = (struct store_renewals){atomic_load(&depot->workers), trip->running};
    struct holding *holding;
    TAILQ_FOREACH(holding, &depot->running.list, link) {
        load_claim(trip, holding, false);
    }
    while (depot->unconfirmed.count > 0) {
        holding = holdings_take_first(&depot->unconfirmed);
        holdings_add(&trip->unconfirmed, holding);
        load_claim(trip, holding, true);
    }
    load_settles(trip, &depot->postponed);
    load_settles(trip, &depot->ended);
    holding = holdings_first(&depot->spare);
    for (size_t i = 0; i < trip->sync.claims_wanted; i++, holding = TAILQ_NEXT(holding, link)) {
        trip->claims[i] = &holding->claim;
    }
}

/* The depot may close as soon as it has seen the time, so the bell is rung under the lock. */
static void come_back(struct store_request *request) {
    struct depot *depot = request->context;
    lock_acquire(&depot->lock);
    depot->trip.back_ns = os_monotonic_ns();
    event_set(&depot->wakeup);
    lock_release(&depot->lock);
}

static void depart(struct depot *depot, int64_t now_ns) {
    struct trip *trip = &depot->trip;
    struct store_sync *sync = &trip->sync;
    *sync = (struct store_sync){{clock_now(&depot->engine->clock), &trip->error, come_back, depot}};
    count_wanted(depot, sync);
    if (!make_room(depot, sync->claims_wanted)) {
        depot->next_try_ns = now_ns + RETRY_WAIT_NS;
        return;
    }
    load(depot);
    sync->start_window_ns = start_window_ns(depot);
    sync->renewals = &trip->renewals;
    sync->progress = trip->progress;
    sync->acks = trip->acks;
    sync->claims = trip->claims;
    if (sync->claims_wanted > 0) {
        depot->asked = false;
        depot->starved = false;
        depot->dry = true;
    }
    trip->left_ns = now_ns;
    trip->back_ns = 0;
    depot->news_due_ns = NEVER;
    depot->away = true;
    lock_release(&depot->lock);
    depot->store->sync(depot->store, sync);
    lock_acquire(&depot->lock);
}

/* ---- Coming back ---- */

static void shelve(struct depot *depot, struct holding *holding) {
    const struct trip *trip = &depot->trip;
    holding->since_ns = trip->back_ns;
    holding->leased_until_ns = trip->left_ns + trusted_lease_ns(depot);
    holding->start_by_ns = trip->sync.start_window_ns > 0 ? trip->left_ns + trip->sync.start_window_ns : NEVER;
    depot_add_waiting(depot, holding);
}

static void shelve_claims(struct depot *depot) {
    struct trip *trip = &depot->trip;
    for (size_t i = 0; i < trip->sync.claim_count; i++) {
        shelve(depot, holdings_remove(&depot->spare, (struct holding *)trip->claims[i]));
    }
    depot->starved &= trip->sync.claim_count == 0;
    depot->dry &= !trip->sync.more_ready;
    depot->next_due_ns = trip->sync.next_due_ns;
    watchdog_expect_work(&depot->engine->watchdog, depot->next_due_ns);
    if (depot->waiting.count > 0 || !depot->dry) {
        crew_offer_work(&depot->engine->crew);
    }
}

static void unload_unconfirmed(struct depot *depot, int64_t now_ns) {
    struct trip *trip = &depot->trip;
    while (trip->unconfirmed.count > 0) {
        struct holding *holding = holdings_take_first(&trip->unconfirmed);
        if (trip->sync.request.code || holding->claim.was_not_renewed || holding->claim.is_paused) {
            depot_give_back(depot, holding, now_ns);
            depot->asked = true;
        } else {
            shelve(depot, holding);
            crew_offer_work(&depot->engine->crew);
        }
    }
}

/* Outcomes are tried again until a shutdown's grace has ended. Returns how many were given up. */
static size_t unload_settles(struct depot *depot, int64_t now_ns) {
    struct trip *trip = &depot->trip;
    bool gives_up = trip->sync.request.is_fatal || atomic_load(&depot->engine->shutdown.halted);
    size_t given_up = 0;
    for (size_t i = 0; i < trip->sync.ack_count; i++) {
        struct holding *holding = holdings_take_first(&trip->ended);
        if (!trip->sync.request.code && !trip->acks[i].is_postponed) {
            holdings_add(&depot->spare, holding);
        } else if (gives_up) {
            job_result_free(holding->settle.result);
            job_release(holding->settle.failure_job);
            holdings_add(&depot->stranded, holding);
            given_up++;
        } else {
            holdings_add(&depot->postponed, holding);
            depot->next_resend_ns = now_ns + resend_wait_ns(depot);
        }
    }
    return given_up;
}

static void unload(struct depot *depot, int64_t now_ns) {
    struct trip *trip = &depot->trip;
    bool has_confirmed = false;
    for (size_t i = 0; i < trip->renewals.running_count; i++) {
        has_confirmed |= trip->running[i]->needs_confirmation;
        if (trip->running[i]->was_not_renewed) {
            depot->next_resend_ns = now_ns + resend_wait_ns(depot);
        } else {
            ((struct holding *)trip->running[i])->leased_until_ns = trip->left_ns + trusted_lease_ns(depot);
        }
    }
    if (trip->sync.claims_wanted > 0) {
        shelve_claims(depot);
    }
    depot->workers_told = trip->renewals.workers;
    if (trip->sync.claim_count > 0 || has_confirmed) {
        depot->trip_times_ns[0] = depot->trip_times_ns[1];
        depot->trip_times_ns[1] = trip->back_ns - trip->left_ns;
    }
}

static void note_failure(struct depot *depot, int64_t now_ns) {
    struct trip *trip = &depot->trip;
    if (trip->sync.claims_wanted > 0) {
        depot->asked = true;
        depot->dry = false;
    }
    if (trip->sync.request.is_fatal) {
        depot->ruin = trip->error;
    }
    depot->next_try_ns = now_ns + RETRY_WAIT_NS;
}

/* The host's logger runs without the lock, and before a shutdown can end. */
static void tell_of_trouble(struct depot *depot, size_t given_up) {
    struct engine *engine = depot->engine;
    const struct trip *trip = &depot->trip;
    bool was_failing = depot->failing;
    depot->failing = trip->sync.request.code != MOONQ_OK;
    lock_release(&depot->lock);
    if (trip->sync.request.is_fatal) {
        tracker_end_unfinished(&engine->tracker, &trip->error);
        tracker_wake_host(&engine->tracker);
    }
    if (trip->sync.request.code && !was_failing) {
        log_format(&engine->log, MOONQ_LOG_ERROR, "%s%s", trip->error.message,
                   trip->sync.request.is_fatal ? "" : "; the workers will go on when it is back");
    } else if (!trip->sync.request.code && was_failing) {
        log_format(&engine->log, MOONQ_LOG_INFO, "the store is back");
    }
    if (given_up > 0) {
        log_format(&engine->log, MOONQ_LOG_ERROR, "the store was never told of %zu job%s, which will run again",
                   given_up, given_up == 1 ? "" : "s");
    }
    lock_acquire(&depot->lock);
}

static void receive(struct depot *depot, int64_t now_ns) {
    bool failed = depot->trip.sync.request.code != MOONQ_OK;
    meters_note_answer(&depot->engine->meters, depot->trip.sync.request.code);
    size_t given_up = unload_settles(depot, now_ns);
    unload_unconfirmed(depot, now_ns);
    (failed ? note_failure : unload)(depot, now_ns);
    if (failed || depot->failing || given_up > 0) {
        tell_of_trouble(depot, given_up);
    }
    depot->away = false;
}

/* ---- The thread ---- */

/* Returns when the next lease would run out. */
static int64_t stop_lapsed(struct depot *depot, int64_t now_ns) {
    int64_t next_ns = NEVER;
    bool any_lost = false;
    struct holding *holding;
    TAILQ_FOREACH(holding, &depot->running.list, link) {
        if (holding->leased_until_ns > now_ns) {
            next_ns = min_i64(next_ns, holding->leased_until_ns);
        } else if (!atomic_exchange(&holding->lent->lost, true)) {
            engine_hear(depot->engine, STORE_CLAIM_REVOKED);
        }
        any_lost |= atomic_load(&holding->lent->lost);
    }
    atomic_store(&depot->first_lapse_ns, any_lost ? 0 : next_ns);
    return next_ns;
}

/* Returns when to look again. */
static int64_t attend(struct depot *depot) {
    int64_t now_ns = os_monotonic_ns();
    if (depot->away && depot->trip.back_ns != 0) {
        receive(depot, now_ns);
    }
    depot_return_unfit(depot, now_ns);
    int64_t alarm_ns = stop_lapsed(depot, now_ns);
    if (depot->waiting.count > 0) {
        alarm_ns = min_i64(alarm_ns, holdings_first(&depot->waiting)->since_ns + DEPOT_SHELF_LIFE_NS);
    }
    depot_check_wound_down(depot);
    bool is_idle = depot->is_shutting_down && depot_count_held(depot) == 0;
    int64_t leaves_ns = depot->away || depot->closing || is_idle ? NEVER : departure_ns(depot, now_ns);
    if (leaves_ns <= now_ns) {
        depart(depot, now_ns);
    }
    return min_i64(alarm_ns, leaves_ns);
}

void *trips_main(void *argument) {
    struct depot *depot = argument;
    platform_name_thread("moonq-depot");
    lock_acquire(&depot->lock);
    for (int64_t alarm_ns = attend(depot); !depot->closing || depot->away; alarm_ns = attend(depot)) {
        lock_release(&depot->lock);
        event_wait(&depot->wakeup, alarm_ns);
        lock_acquire(&depot->lock);
    }
    lock_release(&depot->lock);
    return NULL;
}
