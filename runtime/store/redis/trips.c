/* What this process tells the shards of the jobs that it holds. */
#include "store/redis/state.h"

#include <stdlib.h>

/* On a slow machine, a trip still makes a few calls for what should come before its claims, if the lease allows. */
enum { CALLS_OF_A_SHORT_TRIP = 8, TRIPS_A_LEASE = 16 };

bool is_held_in(struct redis_store *store, const struct store_claim *claim, const struct shard *shard) {
    return claim && claim->job && !atomic_load(&claim->lost) && shard_of(store, claim->job->queue) == shard;
}

void trips_write_holdings(struct redis_store *store, struct call *call) {
    struct wire *wire = &call->argument;
    wire_flag(wire, "wants_resync", call->shard->doubts);
    wire_begin_text(wire_key(wire, "leased"));
    for (const struct store_claim *claim = store->io.claims.first; claim; claim = claim->next) {
        bool is_kept = redis_claim_of(claim)->stage == STAGE_OPEN || redis_claim_of(claim)->stage == STAGE_UNANSWERED;
        if (is_kept && is_held_in(store, claim, call->shard)) {
            append_digits(&wire->bytes, redis_claim_of(claim)->place, PLACE_DIGITS);
        }
    }
    wire_end(wire);
}

static bool is_listed(const struct call *call, const char *list, const struct store_claim *claim) {
    const msgpack_object *places = member(call->result, list);
    for (size_t i = 0; i < count_of(places); i++) {
        if (digits_of(text_of(item(places, i))) == redis_claim_of(claim)->place) {
            return true;
        }
    }
    return false;
}

/* Returns whether it has just been revoked. */
static bool reconcile(const struct call *call, struct store_claim *claim) {
    if (redis_claim_of(claim)->stage == STAGE_UNANSWERED) {
        bool was_written = integer_of(member(call->result, "last_settled")) == call->shard->unanswered;
        redis_claim_of(claim)->stage = was_written ? STAGE_WRITTEN : STAGE_OPEN;
    }
    if (redis_claim_of(claim)->stage == STAGE_WRITTEN) {
        return false;
    }
    redis_claim_of(claim)->has_successor = is_listed(call, "superseded", claim);
    return (is_listed(call, "lost", claim) && !atomic_exchange(&claim->lost, true)) ||
           (is_listed(call, "cancelled", claim) && !atomic_exchange(&claim->cancelled, true));
}

void trips_take_revocations(struct redis_store *store, const struct call *call) {
    if (has(call->result, "is_applied")) {
        return;
    }
    call->shard->doubts = false;
    call->shard->workers_told = 0;
    io_thread_signal(&store->io, STORE_WORK_ARRIVED);
    bool any_revoked = false;
    for (struct store_claim *claim = store->io.claims.first; claim; claim = claim->next) {
        any_revoked |= is_held_in(store, claim, call->shard) && reconcile(call, claim);
    }
    if (any_revoked) {
        io_thread_signal(&store->io, STORE_CLAIM_REVOKED);
    }
}

/* ---- A visit ---- */

static void write_starts(struct redis_store *store, struct call *call, const struct store_renewals *renewals) {
    struct wire *wire = &call->argument;
    wire_begin_list(wire_key(wire, "started"));
    for (size_t i = 0; i < renewals->running_count; i++) {
        const struct store_claim *claim = renewals->running[i];
        if (claim->is_prefetched && is_held_in(store, claim, call->shard)) {
            const moonq_job *job = claim->job;
            wire_begin_map(wire);
            wire_place(wire_key(wire, "place"), redis_claim_of(claim)->place);
            wire_text(wire_key(wire, "queue"), job->queue->name);
            record_write_status(wire_key(wire, "status"), claim,
                                (struct next_state){MOONQ_STATE_RUNNING, job->attempts, job->started_ns, job->due_ns});
            wire_end(wire);
        }
    }
    wire_end(wire);
}

static void write_confirmations(struct redis_store *store, struct call *call, const struct store_renewals *renewals) {
    bool has_any = false;
    for (size_t i = 0; i < renewals->running_count; i++) {
        const struct store_claim *claim = renewals->running[i];
        if (claim->needs_confirmation && is_held_in(store, claim, call->shard)) {
            if (!has_any) {
                wire_begin_list(wire_key(&call->argument, "confirms"));
            }
            wire_text(&call->argument, claim->job->queue->name);
            has_any = true;
        }
    }
    if (has_any) {
        wire_end(&call->argument);
    }
}

static void take_confirmations(struct redis_store *store, const struct call *call,
                               const struct store_renewals *renewals) {
    for (size_t i = 0; i < renewals->running_count; i++) {
        struct store_claim *claim = renewals->running[i];
        if (claim->needs_confirmation && is_held_in(store, claim, call->shard)) {
            claim->is_paused = has(member(call->result, "paused"), claim->job->queue->name);
        }
    }
}

static void write_progress(struct redis_store *store, struct call *call, const struct store_sync *sync) {
    struct wire *wire = &call->argument;
    wire_begin_list(wire_key(wire, "progress"));
    for (size_t i = 0; i < sync->progress_count; i++) {
        const struct store_claim *claim = claims_find(&store->io.claims, sync->progress[i].token);
        if (is_held_in(store, claim, call->shard)) {
            wire_place(wire, redis_claim_of(claim)->place);
            record_write_progress(wire, sync->progress[i].progress);
        }
    }
    wire_end(wire);
}

static bool has_new_staff(const struct redis_store *store, const struct store_sync *sync, const struct shard *shard) {
    return sync->renewals && shard == home_shard(store) && sync->renewals->workers != shard->workers_told;
}

static void write_news(struct redis_store *store, struct call *call, const struct store_sync *sync) {
    if (sync->renewals) {
        wire_integer(wire_key(&call->argument, "workers"), (int64_t)sync->renewals->workers);
        write_starts(store, call, sync->renewals);
        write_confirmations(store, call, sync->renewals);
    }
    write_progress(store, call, sync);
}

static void restage(const struct store_sync *sync, enum stage from, enum stage to) {
    for (size_t i = 0; i < sync->ack_count; i++) {
        struct store_claim *claim = sync->acks[i].claim;
        if (redis_claim_of(claim)->stage == from) {
            redis_claim_of(claim)->stage = to;
        }
    }
}

/* The next renewal waits for this trip, so it does not see a long cascade through. */
static bool is_overdue(const struct redis_store *store, const struct trip *trip) {
    int64_t took_ns = os_monotonic_ns() - trip->began_ns;
    return took_ns > store->io.setup.settings->limits.lease_ns / TRIPS_A_LEASE ||
           (took_ns > LONGEST_STAY_NS && trip->call_count >= CALLS_OF_A_SHORT_TRIP);
}

/* Returns whether any settles are left for another call. */
static bool write_call(struct redis_store *store, const struct trip *trip, struct call *call, const struct wish *wish) {
    const struct store_sync *sync = trip->sync;
    wire_begin_map(&call->argument);
    wire_time(wire_key(&call->argument, "lease"), store->io.setup.settings->limits.lease_ns);
    if (sync->start_window_ns > 0) {
        wire_time(wire_key(&call->argument, "start_window"), sync->start_window_ns);
    }
    if (!call->shard->has_had_news) {
        write_news(store, call, sync);
    }
    bool has_more = settles_pack(store, call, sync);
    trips_write_holdings(store, call);
    if (wish && !has_more) {
        claims_write_wish(store, call, wish, is_overdue(store, trip));
    }
    wire_end(&call->argument);
    return has_more;
}

static void note_applied(struct redis_store *store, const struct call *call, const struct store_sync *sync) {
    struct shard *shard = call->shard;
    restage(sync, STAGE_SENDING, STAGE_WRITTEN);
    if (sync->renewals && !shard->has_had_news) {
        take_confirmations(store, call, sync->renewals);
        shard->workers_told = sync->renewals->workers;
    }
    shard->has_had_news = true;
}

/* Whether they were written shows when the shard is next reached. While `doubts` is set, it writes none. */
static void note_unanswered(struct shard *shard, const struct store_sync *sync) {
    restage(sync, STAGE_SENDING, shard->doubts ? STAGE_OPEN : STAGE_UNANSWERED);
    shard->unanswered = shard->doubts ? shard->unanswered : shard->number;
}

static void see_agenda_through(struct redis_store *store, struct trip *trip, struct shard *shard, int64_t id) {
    while (!is_overdue(store, trip) && !news_await_agenda(store, shard, id, false) && store->is_deferred) {
        trip->call_count++;
    }
}

/* A shard that doubts this process takes nothing, and tells it which claims are no longer its own. */
static enum stride make_call(struct redis_store *store, struct trip *trip, struct shard *shard,
                             const struct wish *wish) {
    struct call call = {shard, "sync"};
    bool has_more = write_call(store, trip, &call, wish);
    bool succeeded = call_make(store, &call);
    bool is_applied = succeeded && has(call.result, "is_applied");
    trip->call_count++;
    if (is_applied) {
        note_applied(store, &call, trip->sync);
    } else if (succeeded) {
        restage(trip->sync, STAGE_SENDING, STAGE_OPEN);
        trips_take_revocations(store, &call);
    } else {
        note_unanswered(shard, trip->sync);
    }
    if (is_applied && wish && !has_more) {
        succeeded = claims_take_cargo(store, trip, &call, wish);
    }
    if (succeeded && call.agenda) {
        see_agenda_through(store, trip, shard, call.agenda);
    }
    call_close(&call);
    return stride_after(succeeded, is_applied && !has_more);
}

/* A call that has no time left for the wish brings no cargo, and nor does one whose first reply was lost. */
bool trips_visit(struct redis_store *store, struct trip *trip, struct shard *shard, const struct wish *wish) {
    enum stride stride = STRIDE_GOES_ON;
    while (!shard->is_down && (stride == STRIDE_GOES_ON || (stride == STRIDE_IS_LAST && wish && !trip->has_cargo))) {
        trip->has_cargo = false;
        stride = make_call(store, trip, shard, wish);
    }
    shard->doubts |= stride == STRIDE_HAS_FAILED;
    return stride == STRIDE_IS_LAST || shard->is_down;
}

/* ---- The whole trip ---- */

static bool has_business(struct redis_store *store, const struct store_sync *sync, const struct shard *shard) {
    const struct store_claim *claim = store->io.claims.first;
    while (claim && !is_held_in(store, claim, shard)) {
        claim = claim->next;
    }
    return claim || has_new_staff(store, sync, shard);
}

static void prepare(struct redis_store *store, struct store_sync *sync) {
    sync->request.now = clock_now(store->io.setup.clock);
    sync->more_ready = false;
    sync->next_due_ns = NEVER;
    store->works |= sync->claims_wanted > 0 || (sync->renewals && sync->renewals->workers > 0);
    home_shard(store)->listens |= store->works;
    for (size_t i = 0; i < store->io.setup.catalog->queue_count; i++) {
        store->lanes[i].shard->listens |= store->works && store->lanes[i].settings->served;
    }
    for (size_t i = 0; i < store->shards.count; i++) {
        shard_at(store, i)->has_had_news = false;
    }
    for (size_t i = 0; i < sync->ack_count; i++) {
        if (sync->acks[i].claim->job && sync->acks[i].claim->token == store->suspect.token) {
            store->suspect = (struct suspect){0};
            io_thread_signal(&store->io, STORE_WORK_ARRIVED);
        }
    }
}

static bool travel(struct redis_store *store, struct trip *trip) {
    if (!claims_gather(store, trip)) {
        return false;
    }
    for (size_t i = 0; i < store->shards.count; i++) {
        struct shard *shard = shard_at(store, i);
        if (!shard->has_had_news && has_business(store, trip->sync, shard) && !trips_visit(store, trip, shard, NULL)) {
            return false;
        }
    }
    return true;
}

/* What is still held in a shard that has not had it is sent again by the engine. */
static void note_results(struct redis_store *store, struct store_sync *sync) {
    for (size_t i = 0; sync->renewals && i < sync->renewals->running_count; i++) {
        struct store_claim *claim = sync->renewals->running[i];
        const struct shard *shard = claim->job ? shard_of(store, claim->job->queue) : NULL;
        claim->was_not_renewed = is_held_in(store, claim, shard) && !shard->has_had_news;
    }
    for (struct store_ack *settle = sync->acks; settle < sync->acks + sync->ack_count; settle++) {
        const struct store_claim *claim = settle->claim;
        bool is_written = claim->job && redis_claim_of(claim)->stage == STAGE_WRITTEN;
        settle->is_superseded = redis_claim_of(claim)->has_successor;
        settle->is_postponed = !is_written && claim->job && !atomic_load(&claim->lost);
        settle->refused = !is_written && !settle->is_postponed;
        if (is_written && store->watches.count > 0 &&
            state_is_final(next_state_of(settle, sync->request.now.wall_ns).state)) {
            watches_account_for(store, claim->job->entry.id);
        }
    }
}

static void conclude(struct redis_store *store, struct trip *trip, bool succeeded) {
    struct store_sync *sync = trip->sync;
    if (succeeded) {
        note_results(store, sync);
        io_thread_apply_sync(&store->io, sync);
    }
    lock_acquire(&store->io.claims_lock);
    claims_hand_over(store, trip, succeeded);
    lock_release(&store->io.claims_lock);
}

/* The settles that were written before a failure stay marked so, and are not sent again with the rest. */
void trips_serve(struct redis_store *store) {
    struct trip trip = {sync_of(store->serving.first), .began_ns = os_monotonic_ns()};
    struct store_sync *sync = trip.sync;
    prepare(store, sync);
    bool succeeded = travel(store, &trip);
    for (size_t i = 0; succeeded && i < store->shards.count; i++) {
        news_catch_up(store, shard_at(store, i));
    }
    /* One that had only come for jobs is no worse off for a shutdown. */
    succeeded |= atomic_load(&store->io.is_shutting_down) && store->io.claims.count == 0 && sync->ack_count == 0;
    conclude(store, &trip, succeeded);
    free(trip.grants);
    if (!succeeded) {
        patience_give_up(store);
        return;
    }
    io_thread_complete(&store->io, request_queue_pop(&store->serving));
}
