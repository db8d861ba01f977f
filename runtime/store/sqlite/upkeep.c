/* What no request asks for, and only time brings about. */
#include "store/sqlite/batches.h"

enum { PLACE, QUEUE, TIME };

static sqlite3_stmt *select_scheduled(struct sqlite_store *store) {
    lists_flush(store);
    return SELECT(store->database, "SELECT scheduled.place, queue, scheduled.due_at FROM scheduled CROSS JOIN jobs "
                                   "ON jobs.place = scheduled.place ORDER BY scheduled.due_at, scheduled.place");
}

int64_t upkeep_next_due_ns(struct sqlite_store *store) {
    sqlite3_stmt *row = select_scheduled(store);
    int64_t due_ns = row ? max_i64(sqlite3_column_int64(row, TIME), 0) : NEVER;
    sqlite3_reset(row);
    return due_ns;
}

static void ready_due_jobs(struct sqlite_store *store) {
    int64_t place = 0;
    int64_t due_ns = 0;
    sqlite3_stmt *row = select_scheduled(store);
    for (int count = 0; row && count < STRIDE && sqlite3_column_int64(row, TIME) <= store->now.wall_ns; count++) {
        place = sqlite3_column_int64(row, PLACE);
        due_ns = sqlite3_column_int64(row, TIME);
        books_move(store, lane_named(store, row_text(row, QUEUE)), MOONQ_STATE_SCHEDULED, MOONQ_STATE_READY);
        EXECUTE(store->database, "UPDATE OR FAIL jobs SET state = 'ready', turn = ? WHERE place = ?",
                as_integer(books_next_serial(store)), as_integer(place));
        lists_enter(store, place, MOONQ_STATE_READY);
        row = database_next(store->database, row);
    }
    sqlite3_reset(row);
    if (place != 0) {
        EXECUTE(store->database, "DELETE FROM scheduled WHERE (due_at, place) <= (?, ?)", as_integer(due_ns),
                as_integer(place));
    }
}

void upkeep_before_claims(struct sqlite_store *store) {
    for (int64_t process; (process = process_find_lapsed(store));) {
        process_recover(store, process);
        if (chunk_is_full(store->database)) {
            store->transaction.leaves_work = true;
            break;
        }
    }
    ties_release(store);
    ready_due_jobs(store);
    lists_flush(store);
}

void upkeep_run(struct sqlite_store *store) {
    upkeep_before_claims(store);
    backlog_run_unowned(store);
    batches_run(store);
}

/* A client takes on the long work of others only when it has to wait for it. */
bool upkeep_is_due(struct sqlite_store *store) {
    return upkeep_next_due_ns(store) <= store->now.wall_ns || process_find_lapsed(store) || keep_is_due(store) ||
           (store->works && (backlog_has_unowned(store) || batches_need_upkeep(store)));
}
