/* The jobs of one key run in order: all but the first are blocked. */
#include "store/sqlite/rules/rules.h"

bool key_queue_join(struct sqlite_store *store, int64_t seq, const moonq_job *job) {
    struct argument queue = as_text(job->queue->name);
    struct argument key = as_text(job_constraints(job)->key);
    bool is_behind = SELECT_INTEGER(store->database, "SELECT 1 FROM key_lines WHERE queue = ? AND key = ?", queue, key);
    EXECUTE(store->database, "INSERT OR FAIL INTO key_lines VALUES (?, ?, ?, ?, ?)", as_integer(seq), queue, key,
            as_integer(counters_next_serial(store)), as_integer(!is_behind));
    return is_behind;
}

void key_queue_leave(struct sqlite_store *store, int64_t seq) {
    sqlite3_stmt *row =
        SELECT(store->database,
               "SELECT CASE WHEN is_first THEN (SELECT place FROM key_lines WHERE queue = own.queue AND "
               "key = own.key AND turn > own.turn ORDER BY turn) END FROM key_lines AS own WHERE place = ?",
               as_integer(seq));
    int64_t next = row_take_integer(row, 0);
    if (row) {
        EXECUTE(store->database, "DELETE FROM key_lines WHERE place = ?", as_integer(seq));
    }
    if (next == 0) {
        return;
    }
    EXECUTE(store->database, "UPDATE key_lines SET is_first = true WHERE place = ?", as_integer(next));
    /* A command may cancel the next job too, and so go on through all the jobs of the key. */
    if (store->transaction.command && chunk_is_full(store->database)) {
        backlog_add(store, (struct deferred){DEFERRED_DECREMENT, next});
    } else {
        pending_decrement(store, next);
    }
}
