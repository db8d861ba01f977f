/* Carries a job's end to the futures of other processes. */
#include "store/sqlite/state.h"

#define JUST_FINISHED "finished.state IN ('done', 'failed', 'cancelled') AND finished.turn > ?1"

void outcomes_watch(struct sqlite_store *store, int64_t place) {
    store->watches = true;
    process_enrol(store);
    EXECUTE(store->database, "INSERT OR IGNORE INTO watchers VALUES (?, ?)", as_integer(place),
            as_integer(store->process));
}

void outcomes_post(struct sqlite_store *store) {
    struct transaction *transaction = &store->transaction;
    lists_flush(store);
    if (transaction->has_unposted && row_take_integer(SELECT(store->database, "SELECT 1 FROM watchers"), false)) {
        EXECUTE(store->database,
                "INSERT INTO outcomes SELECT " RECORD_COLUMNS ", process, finished.turn"
                " FROM finished CROSS JOIN watchers USING (place) CROSS JOIN jobs ON jobs.place = finished.place"
                " WHERE " JUST_FINISHED " AND process != ?2 AND +process IN (SELECT id FROM processes)",
                as_integer(transaction->posted_turn), as_integer(store->process));
        EXECUTE(store->database,
                "DELETE FROM watchers WHERE place IN (SELECT place FROM finished WHERE " JUST_FINISHED ")",
                as_integer(transaction->posted_turn));
    }
    transaction->posted_turn = store->books.serial;
    transaction->has_unposted = false;
}

void outcomes_read(struct sqlite_store *store) {
    if (!store->watches) {
        return;
    }
    sqlite3_stmt *row = SELECT(store->database, "SELECT * FROM outcomes WHERE process = ? AND turn > ? ORDER BY turn",
                               as_integer(store->process), as_integer(store->read_turn));
    struct row_facts facts;
    for (moonq_job *job; row && (job = row_read(store, row, &facts)); row = database_next(store->database, row)) {
        store->read_turn = sqlite3_column_int64(row, sqlite3_column_count(row) - 1);
        store->io.setup.listener.finished(store->io.setup.listener.context, job);
        job_release(job);
    }
}

/* Deleting is not worth a commit of its own. What a process leaves behind goes with its row. */
void outcomes_discard_read(struct sqlite_store *store) {
    if (store->discarded_turn != store->read_turn) {
        EXECUTE(store->database, "DELETE FROM outcomes WHERE process = ? AND turn <= ?", as_integer(store->process),
                as_integer(store->read_turn));
        store->discarded_turn = store->read_turn;
    }
}
