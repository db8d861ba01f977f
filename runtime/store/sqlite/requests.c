/* One transaction for a request, or for a group of small batches. desk.c decides whose turn it is. */
#include "store/fate.h"
#include "store/sqlite/batches.h"

/* How long an attempt to write waits for the turn before the thread looks at what else has come. */
static const int64_t TURN_SLICE_NS = 10 * MOONQ_MILLISECOND;
/* How long upkeep may wait for its turn, and so hold up a question. */
static const int64_t UPKEEP_PATIENCE_NS = 20 * MOONQ_MILLISECOND;
/* How long a question waits for a dead process's batch while nothing can be written. */
static const int64_t ORPHAN_PATIENCE_NS = MOONQ_SECOND;

/* ---- Failing ---- */

/* Once the store is open, even a damaged file is no fault of the caller's. */
void request_fail(struct sqlite_store *store, struct store_errand *errand) {
    const struct database *database = store->database;
    bool is_lasting = database->trouble == TROUBLE_LASTING;
    moonq_error error = database->failure;
    error.code = is_lasting ? MOONQ_UNAVAILABLE : error.code;
    if (is_lasting) {
        signal_listener(store, STORE_RUINED);
    }
    if (errand->is_query) {
        order_close(store, query_of(errand));
        query_withdraw_answer(query_of(errand));
    } else if (staging_close(store, batch_of(errand))) {
        puts_conclude(batch_of(errand), false);
        error_describe(&error, MOONQ_UNKNOWN, "%s; the jobs are stored, and will all appear when it can be used again",
                       database->failure.message);
    }
    errand_fail(errand, error.code, error.message, is_lasting);
}

/* For a transaction that could not begin. */
static enum step wait_or_fail(struct sqlite_store *store, struct store_errand *errand) {
    if (store->database->trouble == TROUBLE_BUSY) {
        return STEP_IS_LOCKED_OUT;
    }
    request_fail(store, errand);
    return STEP_FINISHED;
}

/* ---- Writing ---- */

static bool begin_writing(struct sqlite_store *store) {
    return transaction_begin_writing(store, os_monotonic_ns() + TURN_SLICE_NS);
}

static bool commit(struct sqlite_store *store) {
    bool committed = transaction_commit(store);
    if (committed && store->transaction.stirred) {
        signal_listener(store, STORE_WORK_ARRIVED);
    }
    return committed;
}

bool requests_run_upkeep(struct sqlite_store *store) {
    if (!begin_writing(store)) {
        store->wants_upkeep = store->database->trouble == TROUBLE_BUSY;
        return !store->wants_upkeep;
    }
    store->wants_upkeep = false;
    upkeep_run(store);
    commit(store);
    return true;
}

/* ---- Batches ---- */

static void write_all_but_puts(struct sqlite_store *store, struct store_batch *batch) {
    batch->now = store->now;
    settles_write(store, batch);
    claims_write(store, batch);
}

static void conclude_batch(struct sqlite_store *store, struct store_batch *batch, bool committed) {
    batch_give_refusal(batch);
    puts_conclude(batch, committed);
    lock_acquire(&store->lock);
    if (committed) {
        fates_conclude(&store->claims, &store->setup.listener, batch);
    }
    claims_conclude(store, batch, committed);
    if (atomic_load(&store->winding_down) && store->claims.count == 0) {
        signal_listener(store, STORE_WOUND_DOWN);
    }
    lock_release(&store->lock);
}

/* If the commit fails, those that only finish jobs get another try by themselves, because they may need less room. */
static void commit_group(struct sqlite_store *store, struct line *group, bool has_puts, struct line *waiting) {
    bool committed = commit(store);
    struct line again = {0};
    while (group->first) {
        struct store_batch *batch = batch_of(line_pop(group));
        conclude_batch(store, batch, committed);
        if (committed) {
            batch->done(batch);
        } else if (has_puts && batch->put_count == 0) {
            line_push(&again, &batch->errand);
        } else {
            request_fail(store, &batch->errand);
        }
    }
    line_join(&again, waiting);
    *waiting = again;
}

enum step requests_serve_batches(struct sqlite_store *store, struct line *waiting, bool holds_back,
                                 struct store_errand **unfinished) {
    if (!begin_writing(store)) {
        return store->database->trouble == TROUBLE_BUSY ? STEP_IS_LOCKED_OUT : wait_or_fail(store, line_pop(waiting));
    }
    struct line group = {0};
    bool has_puts = false;
    *unfinished = NULL;
    do {
        struct store_batch *batch = batch_of(line_pop(waiting));
        if (!puts_write(store, batch)) {
            *unfinished = &batch->errand;
            break;
        }
        write_all_but_puts(store, batch);
        line_push(&group, &batch->errand);
        has_puts |= batch->put_count > 0;
    } while (waiting->first && !waiting->first->is_query && !(holds_back && request_keeps_order(waiting->first)) &&
             !chunk_is_full(store->database));
    commit_group(store, &group, has_puts, waiting);
    return *unfinished ? STEP_CONTINUES : STEP_FINISHED;
}

static enum step advance_large_batch(struct sqlite_store *store, struct store_batch *batch) {
    if (!begin_writing(store)) {
        return wait_or_fail(store, &batch->errand);
    }
    enum step step = staging_advance(store, batch);
    if (step == STEP_FINISHED) {
        write_all_but_puts(store, batch);
    }
    bool committed = commit(store);
    if (step == STEP_FINISHED) {
        conclude_batch(store, batch, committed);
    }
    if (!committed) {
        request_fail(store, &batch->errand);
        return STEP_FINISHED;
    }
    staging_note_commit(store, batch);
    if (step == STEP_FINISHED) {
        staging_close(store, batch);
        batch->done(batch);
    }
    return step;
}

/* ---- Queries ---- */

static enum step advance_order(struct sqlite_store *store, struct store_query *query) {
    if (!begin_writing(store)) {
        return wait_or_fail(store, &query->errand);
    }
    size_t earlier_count = query->count;
    upkeep_before_claims(store);
    enum step step = order_carry_out(store, query);
    if (!commit(store)) {
        query->count = earlier_count;
        request_fail(store, &query->errand);
        return STEP_FINISHED;
    }
    if (store->transaction.revoked_own && transaction_begin_reading(store)) {
        transaction_end_reading(store);
    }
    if (step == STEP_FINISHED) {
        order_close(store, query);
        query->done(query);
    }
    return step;
}

/* A ticket that was there before is for another request. */
static void try_upkeep(struct sqlite_store *store) {
    bool had_ticket = store->file.lockfile.ticket != 0;
    if (transaction_begin_writing(store, os_monotonic_ns() + UPKEEP_PATIENCE_NS)) {
        upkeep_before_claims(store);
        commit(store);
    } else if (!had_ticket) {
        lockfile_end_turn(&store->file.lockfile);
    }
}

/* Nobody is to see a part of a batch and take it for all that will come. */
static bool must_await_orphan(struct sqlite_store *store, const struct store_query *query) {
    int64_t patient_until_ns = max_i64(query->errand.arrived_ns, store->advanced_ns) + ORPHAN_PATIENCE_NS;
    return !query->token && os_monotonic_ns() < patient_until_ns && batches_have_half_applied_orphan(store);
}

/* An answer should not show what is overdue, but neither should it wait for a file that is locked. */
static enum step advance_question(struct sqlite_store *store, struct store_query *query) {
    bool has_begun = transaction_begin_reading(store);
    if (has_begun && !query->errand.is_prepared && upkeep_is_due(store)) {
        transaction_end_reading(store);
        try_upkeep(store);
        has_begun = transaction_begin_reading(store);
    }
    if (!has_begun) {
        return wait_or_fail(store, &query->errand);
    }
    query->errand.is_prepared = true;
    enum step step = must_await_orphan(store, query) ? STEP_WAITS : question_answer(store, query);
    if (!transaction_end_reading(store)) {
        request_fail(store, &query->errand);
        return STEP_FINISHED;
    }
    if (step == STEP_FINISHED) {
        query->done(query);
    } else if (step == STEP_CONTINUES) {
        store_note_progress(&store->interface);
    }
    return step;
}

enum step request_advance(struct sqlite_store *store, struct store_errand *errand) {
    if (!errand->is_query) {
        return advance_large_batch(store, batch_of(errand));
    }
    return (query_writes(query_of(errand)) ? advance_order : advance_question)(store, query_of(errand));
}

/* A running attempt waits for each of its requests, and the others here depend on no job. */
bool request_keeps_order(struct store_errand *errand) {
    if (!errand->is_query) {
        const struct store_batch *batch = batch_of(errand);
        return batch->put_count > 0 && !batch->puts[0].parent && !batch->puts[0].tick;
    }
    return query_of(errand)->filter && query_of(errand)->action != STORE_BROWSE;
}
