/* Asking for jobs. A single shard shares the starts between its queues itself. On Cluster that is done here. */
#include "store/redis/state.h"

#include <stdlib.h>

static size_t count_lanes(const struct redis_store *store) {
    return store->io.setup.catalog->queue_count;
}

static bool is_served_from(const struct lane *lane, const struct shard *shard) {
    return lane->settings->served && lane->shard == shard;
}

/* ---- The wish ---- */

static void write_served(struct wire *wire, const struct lane *lane) {
    const struct queue_settings *settings = lane->settings;
    wire_begin_map(wire);
    wire_text(wire_key(wire, "name"), lane->queue->name);
    wire_integer(wire_key(wire, "weight"), lane->share.weight);
    wire_integer(wire_key(wire, "credit"), lane->share.credit);
    if (settings->concurrency > 0) {
        wire_integer(wire_key(wire, "concurrency"), settings->concurrency);
    }
    if (settings->rate.count > 0) {
        wire_integer(wire_key(wire, "rate"), settings->rate.count);
        wire_time(wire_key(wire, "period"), settings->rate.period_ns);
    }
    wire_end(wire);
}

static bool holds_jobs(const struct redis_store *store) {
    const struct store_claim *claim = store->io.claims.first;
    while (claim && (redis_claim_of(claim)->stage != STAGE_OPEN || atomic_load(&claim->lost))) {
        claim = claim->next;
    }
    return claim != NULL;
}

void claims_write_wish(struct redis_store *store, struct call *call, const struct wish *wish, bool is_urgent) {
    struct wire *wire = &call->argument;
    wire_begin_map(wire_key(wire, "claim"));
    wire_integer(wire_key(wire, "starts"), (int64_t)wish->starts);
    wire_integer(wire_key(wire, "prefetch"), (int64_t)wish->prefetch);
    wire_integer(wire_key(wire, "idle"), (int64_t)wish->idle);
    wire_flag(wire, "accepts_candidate", wish->takes_suspect);
    wire_flag(wire, "is_urgent", is_urgent);
    wire_flag(wire, "holds_jobs", holds_jobs(store));
    wire_begin_list(wire_key(wire, "queues"));
    for (size_t i = 0; i < count_lanes(store); i++) {
        if (is_served_from(&store->lanes[i], call->shard)) {
            write_served(wire, &store->lanes[i]);
        }
    }
    wire_end(wire);
    wire_end(wire);
}

/* ---- The cargo ---- */

static bool take_run(struct redis_store *store, struct trip *trip, const struct call *call, const msgpack_object *run) {
    const struct queue *queue = queue_named(store, text_of(member(run, "queue")));
    const msgpack_object *places = member(run, "places");
    const msgpack_object *records = member(run, "records");
    bool has_started = has(run, "has_started");
    if (!queue || queue->index == UNLISTED_QUEUE || trip->grant_count + count_of(places) > trip->sync->claims_wanted) {
        return connection_blame_reply(store, &call->shard->commands, call->reply);
    }
    for (size_t i = 0; i < count_of(places); i++) {
        struct store_claim *claim = &trip->grants[trip->grant_count];
        *claim = (struct store_claim){.token = ++store->last_token, .is_prefetched = !has_started};
        redis_claim_of(claim)->place = digits_of(text_of(item(places, i)));
        if (!record_read(store, item(records, i), claim)) {
            return false;
        }
        claim->corrupt_field = claim->job->queue == queue ? claim->corrupt_field : "queue or state";
        claim->job->queue = queue;
        claim->job->state = MOONQ_STATE_RUNNING;
        if (has_started) {
            claim_begin_attempt(claim, call->now.wall_ns);
        }
        claims_add(&store->io.claims, claim);
        trip->grant_count++;
        trip->started_count += has_started;
    }
    return true;
}

static void note_next_due(struct redis_store *store, struct store_sync *sync, struct slice time, int64_t now_ns) {
    int64_t time_ns = time.data ? digits_of(time) : NEVER;
    int64_t wait_ns = time_ns == NEVER ? NEVER : max_i64(time_ns, now_ns) - now_ns;
    sync->next_due_ns = min_i64(sync->next_due_ns, time_after(clock_now(store->io.setup.clock).monotonic_ns, wait_ns));
}

/* Returns how many more jobs could start. */
static size_t take_allowances(struct redis_store *store, const struct call *call) {
    enum { ALLOWANCE, CREDIT };
    size_t total = 0;
    size_t index = 0;
    for (struct lane *lane = store->lanes; lane < store->lanes + count_lanes(store); lane++) {
        if (is_served_from(lane, call->shard)) {
            const msgpack_object *queue = item(member(call->cargo, "queues"), index++);
            lane->allowance = size_of(item(queue, ALLOWANCE));
            lane->share.credit = (int32_t)integer_of(item(queue, CREDIT));
            total += lane->allowance;
        }
    }
    return total;
}

static void note_suspects(struct redis_store *store, struct trip *trip, const struct call *call, uint64_t first_token) {
    const msgpack_object *cargo = call->cargo;
    if (has(cargo, "has_candidate")) {
        store->suspect = (struct suspect){first_token, has(cargo, "candidate_runs_alone")};
    }
    trip->is_held_back = has(cargo, "candidate_waits") || has(cargo, "candidate_runs_alone");
    trip->has_suspect = has(cargo, "candidate_waits") && !trip->has_suspect ? call->shard : trip->has_suspect;
}

bool claims_take_cargo(struct redis_store *store, struct trip *trip, const struct call *call, const struct wish *wish) {
    const msgpack_object *runs = member(call->cargo, "groups");
    trip->has_cargo = is_present(call->cargo);
    if (!trip->has_cargo) {
        return true;
    }
    size_t earlier_count = trip->grant_count;
    note_suspects(store, trip, call, store->last_token + 1);
    bool succeeded = true;
    lock_acquire(&store->io.claims_lock);
    for (size_t i = 0; succeeded && i < count_of(runs); i++) {
        succeeded = take_run(store, trip, call, item(runs, i));
    }
    lock_release(&store->io.claims_lock);
    note_next_due(store, trip->sync, text_of(member(call->cargo, "next_due")), call->now.wall_ns);
    note_next_due(store, trip->sync, text_of(member(call->cargo, "next_start")), call->now.monotonic_ns);
    bool is_hungry = take_allowances(store, call) == 0 && trip->grant_count - earlier_count < wish->idle;
    trip->is_sated |= !is_hungry;
    call->shard->passes_on_ns = NEVER;
    return succeeded;
}

/* ---- Cluster ---- */

static struct lane *draw(struct redis_store *store) {
    struct wrr_round round = {0};
    for (struct lane *lane = store->lanes; lane < store->lanes + count_lanes(store); lane++) {
        if (lane->starts + lane->prefetch < lane->allowance) {
            wrr_add(&round, &lane->share);
        }
    }
    return (struct lane *)wrr_pick(&round);
}

/* As in lua/redis/claim.lua. */
static bool may_prefetch(const struct redis_store *store) {
    for (const struct lane *lane = store->lanes; lane < store->lanes + count_lanes(store); lane++) {
        if (lane->starts < lane->allowance && (lane->settings->concurrency > 0 || lane->settings->rate.count > 0)) {
            return false;
        }
    }
    return true;
}

static void allot(struct redis_store *store, size_t starts, size_t prefetch) {
    struct lane *lane;
    for (size_t i = 0; i < starts && (lane = draw(store)); i++) {
        lane->starts++;
    }
    for (size_t left = may_prefetch(store) ? prefetch : 0; left > 0 && (lane = draw(store)); left--) {
        lane->prefetch++;
    }
}

/* The first round takes nothing, and finds out which queues have jobs. */
static bool gather_from_many(struct redis_store *store, struct trip *trip, struct wish wish) {
    struct lane *end = store->lanes + count_lanes(store);
    struct wish probe = {.idle = wish.idle, .takes_suspect = wish.takes_suspect};
    for (struct lane *lane = store->lanes; lane < end; lane++) {
        if (lane->settings->served && !trips_visit(store, trip, lane->shard, &probe)) {
            return false;
        }
    }
    trip->is_held_back = trip->has_suspect != NULL;
    if (trip->has_suspect && wish.starts > 0 &&
        !trips_visit(store, trip, trip->has_suspect, &(struct wish){1, 0, wish.idle, true})) {
        return false;
    }
    if (!trip->is_held_back) {
        allot(store, wish.starts - trip->started_count, wish.prefetch);
    }
    for (struct lane *lane = store->lanes; lane < end; lane++) {
        struct wish share = {lane->starts, lane->prefetch, wish.idle};
        if (lane->starts + lane->prefetch > 0 && !trips_visit(store, trip, lane->shard, &share)) {
            return false;
        }
    }
    return true;
}

/* ---- Either ---- */

/* The shard of all the served queues, or NULL. */
static struct shard *find_only_shard(struct redis_store *store) {
    struct shard *only = NULL;
    for (struct lane *lane = store->lanes; lane < store->lanes + count_lanes(store); lane++) {
        if (lane->settings->served && only && only != lane->shard) {
            return NULL;
        }
        only = lane->settings->served ? lane->shard : only;
    }
    return only;
}

bool claims_gather(struct redis_store *store, struct trip *trip) {
    const struct store_sync *sync = trip->sync;
    for (struct lane *lane = store->lanes; lane < store->lanes + count_lanes(store); lane++) {
        lane->allowance = 0;
        lane->starts = 0;
        lane->prefetch = 0;
    }
    if (sync->claims_wanted == 0 || atomic_load(&store->io.is_shutting_down) || store->suspect.runs_alone) {
        return true;
    }
    trip->grants = malloc(sync->claims_wanted * sizeof *trip->grants);
    if (!trip->grants) {
        return lack_memory(store);
    }
    size_t starts = sync->claims_wanted - sync->prefetch;
    struct wish wish = {starts, sync->prefetch, starts, store->suspect.token == 0};
    struct shard *only = find_only_shard(store);
    return only ? trips_visit(store, trip, only, &wish) : gather_from_many(store, trip, wish);
}

static void hand_over(struct redis_store *store, struct trip *trip, bool is_prefetched) {
    struct store_sync *sync = trip->sync;
    for (const struct store_claim *grant = trip->grants; grant < trip->grants + trip->grant_count; grant++) {
        if (grant->job && grant->is_prefetched == is_prefetched) {
            struct store_claim *claim = sync->claims[sync->claim_count++];
            *claim = *grant;
            claims_remove(&store->io.claims, (struct store_claim *)grant);
            claims_add(&store->io.claims, claim);
        }
    }
}

static void drop(struct redis_store *store, struct trip *trip) {
    for (size_t i = 0; trip->grants && i < trip->grant_count; i++) {
        struct store_claim *grant = &trip->grants[i];
        shard_of(store, grant->job->queue)->doubts = true;
        store->suspect = grant->token == store->suspect.token ? (struct suspect){0} : store->suspect;
        job_release(claims_remove(&store->io.claims, grant));
    }
}

/* A shard rings only for a process that it has left hungry. Any other must ask again when it has an idle worker. */
void claims_hand_over(struct redis_store *store, struct trip *trip, bool succeeded) {
    struct store_sync *sync = trip->sync;
    if (!trip->grants || !succeeded) {
        drop(store, trip);
        sync->no_job_left = true;
        return;
    }
    hand_over(store, trip, false);
    hand_over(store, trip, true);
    for (const struct lane *lane = store->lanes; lane < store->lanes + count_lanes(store); lane++) {
        sync->more_ready |= lane->allowance > 0 && (!trip->is_held_back || sync->prefetch == sync->claims_wanted);
    }
    sync->no_job_left = !sync->more_ready;
    if (trip->is_sated && !sync->more_ready && !trip->is_held_back) {
        io_thread_signal(&store->io, STORE_WORK_ARRIVED);
    }
}
