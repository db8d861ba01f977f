/* The workers' side of the depot. */
#include "engine/engine.h"
#include "engine/stock.h"
#include "store/claims.h"

#include <stdlib.h>

/* Most prefetched jobs are over by then, and the store never needs to hear that they started. */
static const int64_t NEWS_DELAY_NS = 20 * MOONQ_MILLISECOND;
/* Any job that takes longer is simply slow. */
static const int64_t SLOW_JOB_NS = 2 * DEPOT_SHELF_LIFE_NS;
enum { JOBS_IN_THE_AVERAGE = 8 };

/* In the claim that a worker is given. */
struct STORE_DATA worker_claim {
    struct holding *holding;
};
STORE_DATA_FITS(struct worker_claim, struct store_claim);

static struct worker_claim *worker_claim_of(const struct store_claim *claim) {
    return (struct worker_claim *)claim->store_data;
}

static void end(struct depot *depot, struct holding *holding, struct store_ack settle, int64_t now_ns) {
    holding->settle = settle;
    holding->settle.claim = &holding->claim;
    holding->since_ns = now_ns;
    holdings_add(&depot->ended, holding);
}

static struct holding *take_waiting(struct depot *depot) {
    struct holding *holding = holdings_take_first(&depot->waiting);
    depot->waiting_bytes -= holding->claim.job->payload_size;
    return holding;
}

static bool is_stale(const struct holding *holding, int64_t now_ns) {
    return now_ns >= holding->since_ns + DEPOT_SHELF_LIFE_NS || now_ns >= holding->leased_until_ns;
}

void depot_add_waiting(struct depot *depot, struct holding *holding) {
    holdings_add(&depot->waiting, holding);
    depot->waiting_bytes += holding->claim.job->payload_size;
}

void depot_give_back(struct depot *depot, struct holding *holding, int64_t now_ns) {
    struct decision decision = {MOONQ_STATE_SCHEDULED, .refunds_attempt = !holding->claim.is_prefetched,
                                .is_return = true};
    end(depot, holding, (struct store_ack){.decision = decision}, now_ns);
}

void depot_return_unfit(struct depot *depot, int64_t now_ns) {
    for (struct holding *holding; (holding = holdings_first(&depot->waiting));) {
        const struct store_claim *claim = &holding->claim;
        bool is_wanted = !depot->is_shutting_down && !claim->cancelled && !claim->lost;
        if (is_stale(holding, now_ns)) {
            depot->usual_job_ns = SLOW_JOB_NS;
            is_wanted = false;
        }
        if (is_wanted && now_ns < holding->start_by_ns) {
            break;
        }
        if (is_wanted && !claim->is_prefetched) {
            holdings_add(&depot->unconfirmed, take_waiting(depot));
        } else {
            depot_give_back(depot, take_waiting(depot), now_ns);
        }
    }
    while (depot->is_shutting_down && depot->unconfirmed.count > 0) {
        depot_give_back(depot, holdings_take_first(&depot->unconfirmed), now_ns);
    }
}

void depot_check_wound_down(struct depot *depot) {
    if (depot->is_shutting_down && !depot->away && depot_count_held(depot) == 0) {
        engine_hear(depot->engine, STORE_SHUTDOWN_COMPLETE);
    }
}

/* Returns whether the thread must hear of it. */
static bool note_news(struct depot *depot, int64_t now_ns) {
    bool is_first = depot->news_due_ns == NEVER;
    depot->news_due_ns = min_i64(depot->news_due_ns, now_ns + NEWS_DELAY_NS);
    return is_first;
}

static bool take_progress(struct depot *depot, const struct store_progress *update, int64_t now_ns) {
    struct holding *holding;
    TAILQ_FOREACH(holding, &depot->running.list, link) {
        if (holding->claim.token == update->token) {
            free(holding->progress);
            holding->progress = update->progress;
            return note_news(depot, now_ns);
        }
    }
    free(update->progress);
    return false;
}

static void take_settle(struct depot *depot, struct store_ack *settle, int64_t now_ns) {
    struct holding *holding = holdings_remove(&depot->running, worker_claim_of(settle->claim)->holding);
    int64_t took_ns = min_i64(now_ns - holding->since_ns, SLOW_JOB_NS);
    depot->usual_job_ns += (took_ns - depot->usual_job_ns) / JOBS_IN_THE_AVERAGE;
    settle->claim->job = NULL;
    settle->refused = false;
    end(depot, holding, *settle, now_ns);
}

static void lend(struct depot *depot, struct store_claim *lent, struct instant now, int64_t now_ns) {
    struct holding *holding = take_waiting(depot);
    struct store_claim *claim = &holding->claim;
    if (claim->is_prefetched) {
        claim_begin_attempt(claim, now.wall_ns);
        note_news(depot, now_ns);
    }
    lent->job = claim->job;
    lent->token = claim->token;
    lent->crash_count = claim->crash_count;
    lent->corrupt_field = claim->corrupt_field;
    worker_claim_of(lent)->holding = holding;
    atomic_store(&lent->cancelled, atomic_load(&claim->cancelled));
    atomic_store(&lent->lost, atomic_load(&claim->lost));
    holding->lent = lent;
    holding->since_ns = now_ns;
    holdings_add(&depot->running, holding);
    atomic_min_i64(&depot->first_lapse_ns, holding->leased_until_ns);
}

static void serve_claim(struct depot *depot, struct store_sync *sync, int64_t now_ns) {
    if (sync->request.now.monotonic_ns >= depot->next_due_ns) {
        depot->next_due_ns = NEVER;
        depot->dry = false;
    }
    depot_return_unfit(depot, now_ns);
    if (depot->waiting.count > 0) {
        lend(depot, sync->claims[sync->claim_count++], sync->request.now, now_ns);
    }
    depot->asked = true;
    depot->starved |= sync->claim_count == 0;
    sync->more_ready = depot->waiting.count > 0;
    sync->next_due_ns = depot->next_due_ns;
}

/* A worker wants one claim at a time. */
static void serve_sync(struct store *interface, struct store_sync *sync) {
    struct depot *depot = (struct depot *)interface;
    bool rings = false;
    sync->claim_count = 0;
    lock_acquire(&depot->lock);
    int64_t now_ns = os_monotonic_ns();
    bool had_ended = depot->ended.count > 0;
    for (size_t i = 0; i < sync->progress_count; i++) {
        rings |= take_progress(depot, &sync->progress[i], now_ns);
    }
    for (size_t i = 0; i < sync->ack_count; i++) {
        take_settle(depot, &sync->acks[i], now_ns);
    }
    if (sync->claims_wanted > 0) {
        serve_claim(depot, sync, now_ns);
    }
    rings |= depot->unconfirmed.count > 0;
    rings |= (!had_ended && depot->ended.count > 0) || (sync->progress_count == 0 && depot->waiting.count == 0);
    if (rings && !depot->away) {
        event_set(&depot->wakeup);
    }
    lock_release(&depot->lock);
    sync->request.done(&sync->request);
}

static void forward_enqueue(struct store *interface, struct store_enqueue *enqueue) {
    struct store *store = ((struct depot *)interface)->store;
    store->enqueue(store, enqueue);
}

static void forward_read(struct store *interface, struct store_read *read) {
    struct store *store = ((struct depot *)interface)->store;
    store->read(store, read);
}

static void forward_command(struct store *interface, struct store_command *command) {
    struct store *store = ((struct depot *)interface)->store;
    store->command(store, command);
}

static void begin_shutdown(struct store *interface, struct instant now, struct instant until) {
    struct depot *depot = (struct depot *)interface;
    depot->store->shutdown(depot->store, now, until);
    lock_acquire(&depot->lock);
    depot->is_shutting_down = true;
    engine_hear(depot->engine, STORE_NOTHING_TO_START);
    depot_check_wound_down(depot);
    lock_release(&depot->lock);
    event_set(&depot->wakeup);
}

static void pass_on_revocations(struct depot *depot) {
    struct holding *holding;
    TAILQ_FOREACH(holding, &depot->running.list, link) {
        atomic_store(&holding->lent->cancelled, atomic_load(&holding->claim.cancelled));
        if (atomic_load(&holding->claim.lost)) {
            atomic_store(&holding->lent->lost, true);
        }
    }
    engine_hear(depot->engine, STORE_CLAIM_REVOKED);
}

/* Only the depot knows when nothing is left, so the store's word on that is not passed on. */
void depot_hear(struct depot *depot, enum store_signal signal) {
    lock_acquire(&depot->lock);
    if (signal == STORE_CLAIM_REVOKED) {
        pass_on_revocations(depot);
    } else if (signal == STORE_FATAL_ERROR && !depot->ruin.code) {
        /* A trip will bring back the reason. */
        depot->news_due_ns = 0;
        event_set(&depot->wakeup);
    } else if (signal == STORE_WORK_ARRIVED) {
        depot->dry = false;
        event_set(depot->asked ? &depot->wakeup : &depot->engine->crew.work);
    }
    lock_release(&depot->lock);
}

bool depot_has_lapsed(struct depot *depot, uint64_t token) {
    int64_t now_ns = os_monotonic_ns();
    if (now_ns < atomic_load(&depot->first_lapse_ns)) {
        return false;
    }
    bool has_lapsed = false;
    const struct holding *holding;
    lock_acquire(&depot->lock);
    TAILQ_FOREACH(holding, &depot->running.list, link) {
        has_lapsed |= holding->claim.token == token && (holding->leased_until_ns <= now_ns || holding->lent->lost);
    }
    lock_release(&depot->lock);
    return has_lapsed;
}

void depot_staff(struct depot *depot, size_t workers) {
    if (atomic_exchange(&depot->workers, workers) != workers) {
        event_set(&depot->wakeup);
    }
}

int64_t depot_progressed_ns(struct depot *depot) {
    return atomic_load(&depot->store->progressed_ns);
}

bool depot_is_failing(struct depot *depot) {
    lock_acquire(&depot->lock);
    bool is_failing = depot->failing;
    lock_release(&depot->lock);
    return is_failing;
}

moonq_code depot_health(struct depot *depot, moonq_error *error) {
    lock_acquire(&depot->lock);
    moonq_code code = depot->ruin.code ? error_set(error, MOONQ_UNAVAILABLE, "%s", depot->ruin.message) : MOONQ_OK;
    lock_release(&depot->lock);
    return code;
}

static void free_all(struct holdings *holdings) {
    for (struct holding *holding = holdings_first(holdings), *next; holding; holding = next) {
        next = TAILQ_NEXT(holding, link);
        free(holding);
    }
}

static void close_depot(struct store *interface) {
    struct depot *depot = (struct depot *)interface;
    lock_acquire(&depot->lock);
    depot->closing = true;
    lock_release(&depot->lock);
    event_set(&depot->wakeup);
    pthread_join(depot->thread, NULL);
    depot->store->close(depot->store);
    free_all(&depot->spare);
    free_all(&depot->stranded);
    free(depot->trip.claims);
    free(depot->trip.running);
    free(depot->trip.acks);
    free(depot->trip.progress);
    free(depot);
}

moonq_code depot_open(struct engine *engine, moonq_error *error) {
    struct depot *depot = malloc(sizeof *depot);
    if (!depot) {
        return error_no_memory(error);
    }
    *depot = (struct depot){
        .interface = {forward_enqueue, serve_sync, forward_read, forward_command, begin_shutdown, close_depot,
                      .is_shared = true, .missing_features = engine->store->missing_features},
        .engine = engine,
        .store = engine->store,
        .usual_job_ns = SLOW_JOB_NS,
        .next_due_ns = NEVER,
        .news_due_ns = NEVER,
    };
    struct holdings *all[] = {&depot->waiting,     &depot->running,   &depot->ended,
                              &depot->spare,       &depot->stranded,  &depot->trip.ended,
                              &depot->unconfirmed, &depot->postponed, &depot->trip.unconfirmed};
    for (size_t i = 0; i < sizeof all / sizeof(struct holdings *); i++) {
        TAILQ_INIT(&all[i]->list);
    }
    int failure = platform_start_masked_thread(&depot->thread, trips_main, depot);
    if (failure) {
        free(depot);
        return error_system(error, "start the depot's thread", failure);
    }
    engine->depot = depot;
    engine->store = &depot->interface;
    return MOONQ_OK;
}
