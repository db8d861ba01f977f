/* Whose turn it is. */
#include "store/sqlite/state.h"

/* The lane's suspects, or its other jobs, in order. */
static sqlite3_stmt *select_ready(struct sqlite_store *store, const struct lane *lane, bool suspect) {
    return SELECT(store->database,
                  "SELECT " RECORD_COLUMNS ", rank, ready.turn FROM ready CROSS JOIN jobs ON jobs.place = ready.place "
                  "WHERE ready.queue = ? AND ready.suspect = ? ORDER BY rank, ready.turn",
                  as_text(lane->queue->name), as_integer(suspect));
}

static bool wants_to_start(const struct store_sync *sync) {
    return sync->claim_count < sync->claims_wanted - sync->prefetch;
}

static void grant(struct sqlite_store *store, struct store_sync *sync, struct lane *lane, sqlite3_stmt *row) {
    struct row_facts facts;
    moonq_job *job = row_read(store, row, &facts);
    if (!job || !buffer_reserve(&store->grants, sizeof(struct store_claim))) {
        job_release(job);
        database_lack_memory(store->database);
        return;
    }
    struct store_claim *claim = (struct store_claim *)(store->grants.data + store->grants.size);
    store->grants.size += sizeof *claim;
    *claim = (struct store_claim){job,
                                  (uint64_t)books_next_serial(store),
                                  .is_prefetched = !wants_to_start(sync),
                                  .crash_count = facts.crash_count,
                                  .corrupt_field = facts.corrupt_field,
                                  .store_data = {facts.place}};
    if (job->queue != lane->queue || job->state != MOONQ_STATE_READY) {
        claim->corrupt_field = "queue or state";
    }
    sync->claim_count++;
    job->queue = lane->queue;
    job->state = MOONQ_STATE_RUNNING;
    EXECUTE(store->database, "INSERT OR FAIL INTO held (place, holder, token) VALUES (?, ?, ?)",
            as_integer(claim_place(claim)), as_integer(store->process), as_integer((int64_t)claim->token));
    books_move(store, lane, MOONQ_STATE_READY, STATE_RESERVED);
    lane->allowance--;
    if (lane->rate.count > 0) {
        rate_count_start(store, lane);
    }
    if (claim->is_prefetched) {
        store->transaction.prefetched_bytes += job->payload_size;
    } else {
        claim_begin_attempt(claim, store->now.wall_ns);
        settles_write_start(store, claim);
    }
}

static bool may_take_more(const struct sqlite_store *store, const struct store_sync *sync) {
    const struct transaction *transaction = &store->transaction;
    return sync->claim_count < sync->claims_wanted &&
           (wants_to_start(sync) || (transaction->prefetched_bytes < STRIDE_BYTES && !transaction->ends_prefetching));
}

/* The jobs are the front of the list, and leave it together. */
static void grant_from(struct sqlite_store *store, struct store_sync *sync, struct lane *lane, bool suspect,
                       size_t most) {
    size_t count = 0;
    int64_t last_rank = 0;
    int64_t last_turn = 0;
    sqlite3_stmt *row = select_ready(store, lane, suspect);
    lane->exhausted = !suspect && !row;
    for (; row && may_take_more(store, sync); row = count < most ? database_next(store->database, row) : NULL) {
        /* A prefetched job may start at any moment, so its payload can no longer be replaced. */
        if (!wants_to_start(sync) && holders_expects_replacement(store, sqlite3_column_int64(row, 0))) {
            store->transaction.ends_prefetching = true;
            break;
        }
        last_rank = sqlite3_column_int64(row, sqlite3_column_count(row) - 2);
        last_turn = sqlite3_column_int64(row, sqlite3_column_count(row) - 1);
        grant(store, sync, lane, row);
        count++;
    }
    if (count > 0) {
        EXECUTE(store->database, "DELETE FROM ready WHERE queue = ? AND suspect = ? AND (rank, turn) <= (?, ?)",
                as_text(lane->queue->name), as_integer(suspect), as_integer(last_rank), as_integer(last_turn));
    }
}

static bool has_more(const struct lane *lane) {
    return lane_can_start(lane) && lane->allowance > 0 && !lane->exhausted;
}

static bool is_limited(const struct lane *lane) {
    return lane->concurrency > 0 || lane->rate.count > 0;
}

/* Returns the steady time at which a lane that is held back for a time may start another, or NEVER. */
static int64_t set_allowances(struct sqlite_store *store) {
    int64_t next_ns = NEVER;
    for (size_t i = 0; i < store->books.lanes.count; i++) {
        struct lane *lane = ring_at(&store->books.lanes, i);
        lane->allowance = lane_can_start(lane) ? lane->jobs[MOONQ_STATE_READY] : 0;
        if (lane_is_barred(lane, store->now.monotonic_ns)) {
            lane->allowance = 0;
            next_ns = min_i64(next_ns, lane->barred_until_ns);
        }
        if (lane->allowance > 0 && lane->concurrency > 0) {
            lane->allowance = min_i64(lane->allowance,
                                      lane->concurrency - lane->jobs[MOONQ_STATE_RUNNING] - lane->jobs[STATE_RESERVED]);
        }
        if (lane->allowance > 0 && lane->rate.count > 0) {
            lane->allowance = min_i64(lane->allowance, rate_allowance(store, lane, &next_ns));
        }
    }
    return next_ns;
}

/* A limited queue is never prefetched from. While it has a job that could start, prefetching from the others would
 * take its share of the workers. */
static bool may_prefetch(const struct ring *lanes) {
    for (size_t i = 0; i < lanes->count; i++) {
        if (is_limited(ring_at(lanes, i)) && has_more(ring_at(lanes, i))) {
            return false;
        }
    }
    return true;
}

static bool holds_any(struct sqlite_store *store) {
    return row_take_integer(SELECT(store->database, "SELECT 1 FROM held WHERE holder = ?", as_integer(store->process)),
                            false);
}

/* A suspect is never prefetched, so while one waits for a free worker, nothing else may be. One that the next death
 * would fail runs alone, because that death must be its own doing. Returns whether other jobs may start. */
static bool grant_suspect(struct sqlite_store *store, struct store_sync *sync) {
    struct transaction *transaction = &store->transaction;
    for (size_t i = 0; i < store->books.lanes.count && !transaction->suspect.token; i++) {
        struct lane *lane = ring_at(&store->books.lanes, i);
        sqlite3_stmt *row = has_more(lane) ? select_ready(store, lane, true) : NULL;
        if (!row) {
            continue;
        }
        bool runs_alone = row_deaths(row) + 1 == store->io.setup.settings->limits.crashes;
        if (!wants_to_start(sync) || (runs_alone && holds_any(store))) {
            return false;
        }
        grant_from(store, sync, lane, true, 1);
        transaction->suspect = (struct suspect){(uint64_t)store->books.serial, runs_alone};
    }
    return !transaction->suspect.runs_alone;
}

/* Shares `count` starts between the lanes, and returns whether any has work. */
static bool allot(const struct ring *lanes, size_t count) {
    for (size_t start = 0; start < count; start++) {
        struct wrr_round round = {0};
        for (size_t i = 0; i < lanes->count; i++) {
            struct lane *lane = ring_at(lanes, i);
            if (has_more(lane) && lane->allotted < (size_t)lane->allowance) {
                wrr_add(&round, &lane->share);
            }
        }
        struct lane *winner = (struct lane *)wrr_pick(&round);
        if (!winner) {
            return start > 0;
        }
        winner->allotted++;
    }
    return true;
}

/* A lane's share comes in one piece, which is kept small so that lanes still take turns among prefetched jobs. */
static void grant_all(struct sqlite_store *store, struct store_sync *sync) {
    enum { STARTS_ALLOTTED_AT_ONCE = 64 };
    const struct ring *lanes = &store->books.lanes;
    while (may_take_more(store, sync) && (wants_to_start(sync) || may_prefetch(lanes))) {
        size_t wanted = sync->claims_wanted - sync->claim_count - (wants_to_start(sync) ? sync->prefetch : 0);
        if (!allot(lanes, wanted < STARTS_ALLOTTED_AT_ONCE ? wanted : STARTS_ALLOTTED_AT_ONCE)) {
            return;
        }
        for (size_t i = 0; i < lanes->count; i++) {
            struct lane *lane = ring_at(lanes, i);
            if (lane->allotted > 0) {
                grant_from(store, sync, lane, false, lane->allotted);
                lane->allotted = 0;
            }
        }
    }
}

void claims_write(struct sqlite_store *store, struct store_sync *sync) {
    sync->more_ready = false;
    sync->next_due_ns = NEVER;
    if (sync->claims_wanted == 0 || atomic_load(&store->io.is_shutting_down)) {
        return;
    }
    store->works = true;
    upkeep_before_claims(store);
    set_allowances(store);
    bool others_may_start = grant_suspect(store, sync);
    if (others_may_start) {
        grant_all(store, sync);
    }
    int64_t next_start_ns = set_allowances(store);
    if (sync->claim_count > 0) {
        process_renew_lease(store, sync->start_window_ns);
    }
    for (size_t i = 0; i < store->books.lanes.count; i++) {
        struct lane *lane = ring_at(&store->books.lanes, i);
        sync->more_ready |= has_more(lane) && (others_may_start || sync->prefetch == sync->claims_wanted);
        lane->exhausted = false;
    }
    sync->no_job_left = !sync->more_ready;
    store->reported_due_ns = upkeep_next_due_ns(store);
    int64_t wait_ns = store->reported_due_ns == NEVER ? NEVER : store->reported_due_ns - store->now.wall_ns;
    sync->next_due_ns = min_i64(next_start_ns, time_after(store->now.monotonic_ns, max_i64(wait_ns, 0)));
    /* This answer has taken account of all that the transaction has done so far. */
    store->transaction.stirred = false;
}

void claims_conclude(struct sqlite_store *store, struct store_sync *sync, bool committed) {
    for (size_t i = 0; i < sync->claim_count; i++) {
        const struct store_claim *claim = (struct store_claim *)store->grants.data + store->grants_handed_over++;
        if (committed) {
            *sync->claims[i] = *claim;
            io_thread_add_claim(&store->io, sync->claims[i]);
        } else {
            job_release(claim->job);
        }
    }
    if (store->grants_handed_over * sizeof(struct store_claim) == store->grants.size) {
        buffer_clear(&store->grants);
        store->grants_handed_over = 0;
    }
    sync->claim_count = committed ? sync->claim_count : 0;
}
