/* One transaction for a request, or for a group of syncs and small enqueues. desk.c decides whose turn it is. */
#include "store/sqlite/batches.h"

/* How long an attempt to write waits for the turn before the thread looks at what else has come. */
static const int64_t TURN_SLICE_NS = 10 * MOONQ_MILLISECOND;
/* How long upkeep may wait for its turn, and so hold up a question. */
static const int64_t UPKEEP_PATIENCE_NS = 20 * MOONQ_MILLISECOND;
/* How long a question waits for a dead process's batch while nothing can be written. */
static const int64_t ORPHAN_PATIENCE_NS = MOONQ_SECOND;

/* ---- Failing ---- */

/* Once the store is open, even a damaged file is no fault of the caller's. */
void request_fail(struct sqlite_store *store, struct store_request *request) {
    const struct database *database = store->database;
    bool is_lasting = database->trouble == TROUBLE_LASTING;
    moonq_error error = database->failure;
    error.code = is_lasting ? MOONQ_UNAVAILABLE : error.code;
    if (is_lasting) {
        io_thread_signal(&store->io, STORE_FATAL_ERROR);
    }
    if (request->type == STORE_COMMAND) {
        order_close(store, command_of(request));
    } else if (request->type == STORE_ENQUEUE && staging_close(store, enqueue_of(request))) {
        error_describe(&error, MOONQ_UNKNOWN, "%s; the jobs are stored, and will all appear when it can be used again",
                       database->failure.message);
    }
    request->is_fatal = is_lasting;
    io_thread_fail(&store->io, request, error.code, error.message);
}

/* For a transaction that could not begin. */
static enum step wait_or_fail(struct sqlite_store *store, struct store_request *request) {
    if (store->database->trouble == TROUBLE_BUSY) {
        return STEP_IS_LOCKED_OUT;
    }
    request_fail(store, request);
    return STEP_FINISHED;
}

/* ---- Writing ---- */

static bool begin_writing(struct sqlite_store *store) {
    return transaction_begin_writing(store, os_monotonic_ns() + TURN_SLICE_NS);
}

static bool commit(struct sqlite_store *store) {
    bool committed = transaction_commit(store);
    if (committed && store->transaction.stirred) {
        io_thread_signal(&store->io, STORE_WORK_ARRIVED);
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

/* ---- Enqueues and syncs ---- */

static void write_sync(struct sqlite_store *store, struct store_sync *sync) {
    sync->request.now = store->now;
    settles_write(store, sync);
    claims_write(store, sync);
}

static void conclude_sync(struct sqlite_store *store, struct store_sync *sync, bool committed) {
    if (committed) {
        io_thread_apply_sync(&store->io, sync);
    }
    claims_conclude(store, sync, committed);
}

/* If the commit fails, the syncs get another try without the enqueues, because they may need less disk space. */
static void commit_group(struct sqlite_store *store, struct request_queue *group, bool has_enqueues,
                         struct request_queue *waiting) {
    bool committed = commit(store);
    struct request_queue again = {0};
    while (group->first) {
        struct store_request *request = request_queue_pop(group);
        if (request->type == STORE_SYNC) {
            conclude_sync(store, sync_of(request), committed);
        }
        if (committed) {
            io_thread_complete(&store->io, request);
        } else if (has_enqueues && request->type == STORE_SYNC) {
            request_queue_push(&again, request);
        } else {
            request_fail(store, request);
        }
    }
    request_queue_prepend(waiting, &again);
}

enum step requests_serve_batches(struct sqlite_store *store, struct request_queue *waiting, bool holds_back,
                                 struct store_request **unfinished) {
    if (!begin_writing(store)) {
        return store->database->trouble == TROUBLE_BUSY ? STEP_IS_LOCKED_OUT
                                                        : wait_or_fail(store, request_queue_pop(waiting));
    }
    struct request_queue group = {0};
    bool has_enqueues = false;
    *unfinished = NULL;
    do {
        struct store_request *request = request_queue_pop(waiting);
        if (request->type == STORE_SYNC) {
            write_sync(store, sync_of(request));
        } else if (!puts_write(store, enqueue_of(request))) {
            *unfinished = request;
            break;
        }
        request_queue_push(&group, request);
        has_enqueues |= request->type == STORE_ENQUEUE;
    } while (waiting->first && !is_read_or_command(waiting->first) &&
             !(holds_back && request_keeps_order(waiting->first)) && !chunk_is_full(store->database));
    commit_group(store, &group, has_enqueues, waiting);
    return *unfinished ? STEP_CONTINUES : STEP_FINISHED;
}

static enum step advance_large_batch(struct sqlite_store *store, struct store_enqueue *enqueue) {
    if (!begin_writing(store)) {
        return wait_or_fail(store, &enqueue->request);
    }
    enum step step = staging_advance(store, enqueue);
    if (!commit(store)) {
        request_fail(store, &enqueue->request);
        return STEP_FINISHED;
    }
    staging_note_commit(store, enqueue);
    if (step == STEP_FINISHED) {
        staging_close(store, enqueue);
        io_thread_complete(&store->io, &enqueue->request);
    }
    return step;
}

/* ---- Reads and commands ---- */

static enum step advance_order(struct sqlite_store *store, struct store_command *command) {
    if (!begin_writing(store)) {
        return wait_or_fail(store, &command->request);
    }
    struct bulk_command *bulk = bulk_command_of(&command->request);
    size_t earlier_count = bulk ? bulk->count : 0;
    upkeep_before_claims(store);
    enum step step = order_carry_out(store, command);
    if (!commit(store)) {
        if (bulk) {
            bulk->count = earlier_count;
        }
        request_fail(store, &command->request);
        return STEP_FINISHED;
    }
    if (store->transaction.revoked_own && transaction_begin_reading(store)) {
        transaction_end_reading(store);
    }
    if (step == STEP_FINISHED) {
        order_close(store, command);
        io_thread_complete(&store->io, &command->request);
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
static bool must_await_orphan(struct sqlite_store *store, const struct store_read *read) {
    int64_t patient_until_ns = max_i64(read->request.arrived_ns, store->advanced_ns) + ORPHAN_PATIENCE_NS;
    return !attempt_data_of(&read->request) && os_monotonic_ns() < patient_until_ns &&
           batches_have_half_applied_orphan(store);
}

/* An answer should not show what is overdue, but neither should it wait for a file that is locked. */
static enum step advance_question(struct sqlite_store *store, struct store_read *read) {
    bool has_begun = transaction_begin_reading(store);
    if (has_begun && !read->request.has_begun && upkeep_is_due(store)) {
        transaction_end_reading(store);
        try_upkeep(store);
        has_begun = transaction_begin_reading(store);
    }
    if (!has_begun) {
        return wait_or_fail(store, &read->request);
    }
    read->request.has_begun = true;
    enum step step = must_await_orphan(store, read) ? STEP_WAITS : question_answer(store, read);
    if (!transaction_end_reading(store)) {
        request_fail(store, &read->request);
        return STEP_FINISHED;
    }
    if (step == STEP_FINISHED) {
        io_thread_complete(&store->io, &read->request);
    } else if (step == STEP_CONTINUES) {
        store_note_progress(&store->io.interface);
    }
    return step;
}

enum step request_advance(struct sqlite_store *store, struct store_request *request) {
    if (request->type == STORE_ENQUEUE) {
        return advance_large_batch(store, enqueue_of(request));
    }
    return request->type == STORE_COMMAND ? advance_order(store, command_of(request))
                                          : advance_question(store, read_of(request));
}

/* A running attempt waits for each of its requests, and the others here depend on no job. */
bool request_keeps_order(struct store_request *request) {
    if (request->type == STORE_ENQUEUE) {
        const struct enqueue_item *first = enqueue_of(request)->items;
        return !first->parent && !first->tick;
    }
    return filter_of(request) && !is_read(request, STORE_LIST_PAGE);
}
