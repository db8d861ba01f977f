/* What every transaction does first and last. */
#include "store/sqlite/state.h"

static bool has_new_work(struct sqlite_store *store) {
    for (size_t i = 0; i < store->books.lanes.count; i++) {
        if (lane_can_start(ring_at(&store->books.lanes, i))) {
            return true;
        }
    }
    return upkeep_next_due_ns(store) < store->reported_due_ns;
}

static void note_commit(struct sqlite_store *store) {
    store->advanced_ns = os_monotonic_ns();
    store_note_progress(&store->io.interface);
}

/* Takes in what other processes have committed. */
static void catch_up(struct sqlite_store *store) {
    store->now = clock_now(store->io.setup.clock);
    bool was_current = store->books.version != 0;
    if (books_refresh(store)) {
        if (was_current) {
            note_commit(store);
        }
        process_check_claims(store);
        outcomes_read(store);
        if (store->works && has_new_work(store)) {
            io_thread_signal(&store->io, STORE_WORK_ARRIVED);
        }
    }
    store->transaction = (struct transaction){
        .posted_turn = store->books.serial, .suspect = store->suspect, .lapsed_before_ns = store->now.monotonic_ns};
    database_begin_chunk(store->database);
}

bool transaction_end_reading(struct sqlite_store *store) {
    bool succeeded = database_end_transaction(store->database);
    if (!succeeded) {
        store->books.version = 0;
    }
    return succeeded;
}

bool transaction_begin_reading(struct sqlite_store *store) {
    database_recover(store->database);
    EXECUTE(store->database, "BEGIN");
    catch_up(store);
    return !store->database->trouble || transaction_end_reading(store);
}

/* Turns are given in order, so every renewal that was asked for before this turn was has been written by now. */
bool transaction_begin_writing(struct sqlite_store *store, int64_t until_ns) {
    database_recover(store->database);
    file_sync_folder(&store->file);
    if (store->file.lockfile.ticket == 0) {
        store->asked_turn_ns = clock_now(store->io.setup.clock).monotonic_ns;
    }
    if (store->database->trouble || !lockfile_take_turn(&store->file.lockfile, store->database, until_ns)) {
        return false;
    }
    EXECUTE(store->database, "BEGIN IMMEDIATE");
    catch_up(store);
    store->transaction.lapsed_before_ns = store->asked_turn_ns;
    if (store->database->trouble) {
        transaction_end_reading(store);
        lockfile_end_turn(&store->file.lockfile);
    }
    return !store->database->trouble;
}

static void announce_finished(struct sqlite_store *store, bool committed) {
    while (store->finished.count > 0) {
        moonq_job *job = ring_pop(&store->finished);
        if (committed) {
            store->io.setup.listener.finished(store->io.setup.listener.context, job);
        }
        job_release(job);
    }
}

static void announce_dropped(const struct sqlite_store *store) {
    const struct store_listener *listener = &store->io.setup.listener;
    if (store->transaction.dropped_count > 0 && listener->dropped) {
        listener->dropped(listener->context, store->transaction.dropped_count);
    }
}

bool transaction_commit(struct sqlite_store *store) {
    ties_release(store);
    outcomes_post(store);
    outcomes_discard_read(store);
    keep_trim(store);
    books_write(store);
    bool committed = database_end_transaction(store->database);
    if (store->database->trouble == TROUBLE_PASSING) {
        /* A WAL that cannot grow can start again from its beginning, once it has been moved into the file. */
        sqlite3_wal_checkpoint(store->database->connection, NULL);
    }
    lockfile_end_turn(&store->file.lockfile);
    announce_finished(store, committed);
    if (committed) {
        store->suspect = store->transaction.suspect;
        store->wants_upkeep |= store->transaction.leaves_work;
        note_commit(store);
        announce_dropped(store);
    }
    if (!committed || store->transaction.revoked_own) {
        store->books.version = 0;
    }
    return committed;
}
