/* What keeps a job blocked, its place among the jobs of its key, and what follows from its end. */
#include "store/sqlite/state.h"

bool ties_exist(struct sqlite_store *store) {
    struct transaction *transaction = &store->transaction;
    if (transaction->bonds == BONDS_UNKNOWN) {
        sqlite3_stmt *row =
            SELECT(store->database, "SELECT 1 FROM dependencies UNION ALL SELECT 1 FROM steps UNION ALL "
                                    "SELECT 1 FROM key_lines UNION ALL SELECT 1 FROM unique_keys UNION ALL "
                                    "SELECT 1 FROM children UNION ALL SELECT 1 FROM after_parts UNION ALL "
                                    "SELECT 1 FROM idempotency_keys");
        transaction->bonds = row_take_integer(row, false) ? BONDS_PRESENT : BONDS_ABSENT;
    }
    return transaction->bonds == BONDS_PRESENT;
}

static void unblock(struct sqlite_store *store, int64_t place) {
    sqlite3_stmt *row = SELECT(store->database, "SELECT queue, due_at FROM jobs WHERE place = ?", as_integer(place));
    if (!row) {
        return;
    }
    int state = sqlite3_column_int64(row, 1) > store->now.wall_ns ? MOONQ_STATE_SCHEDULED : MOONQ_STATE_READY;
    books_move(store, lane_named(store, row_text(row, 0)), MOONQ_STATE_BLOCKED, state);
    sqlite3_reset(row);
    lists_leave(store, place, MOONQ_STATE_BLOCKED);
    EXECUTE(store->database, "UPDATE OR FAIL jobs SET state = ?, turn = ? WHERE place = ?", as_text(STATE_NAMES[state]),
            as_integer(books_next_serial(store)), as_integer(place));
    lists_enter(store, place, state);
}

void ties_set_obstacles(struct sqlite_store *store, int64_t place, int64_t count) {
    if (count == 0) {
        unblock(store, place);
    } else {
        EXECUTE(store->database, "UPDATE OR FAIL blocked SET obstacles = ? WHERE place = ?", as_integer(count),
                as_integer(place));
    }
}

void ties_clear_obstacle(struct sqlite_store *store, int64_t place) {
    sqlite3_stmt *row = SELECT(store->database, "SELECT obstacles FROM blocked WHERE place = ?", as_integer(place));
    int64_t count = row_take_integer(row, 0);
    if (count > 1 || (count == 1 && !order_take_early(store, place))) {
        ties_set_obstacles(store, place, count - 1);
    }
}

/* ---- Keys ---- */

/* Returns whether another job is ahead. */
static bool join_line(struct sqlite_store *store, int64_t place, const moonq_job *job) {
    struct argument queue = as_text(job->queue->name);
    struct argument key = as_text(job_constraints(job)->key);
    bool is_behind = row_take_integer(
        SELECT(store->database, "SELECT 1 FROM key_lines WHERE queue = ? AND key = ?", queue, key), false);
    EXECUTE(store->database, "INSERT OR FAIL INTO key_lines VALUES (?, ?, ?, ?, ?)", as_integer(place), queue, key,
            as_integer(books_next_serial(store)), as_integer(!is_behind));
    return is_behind;
}

static void leave_line(struct sqlite_store *store, int64_t place) {
    sqlite3_stmt *row =
        SELECT(store->database,
               "SELECT CASE WHEN is_first THEN (SELECT place FROM key_lines WHERE queue = own.queue AND "
               "key = own.key AND turn > own.turn ORDER BY turn) END FROM key_lines AS own WHERE place = ?",
               as_integer(place));
    int64_t next = row_take_integer(row, 0);
    if (row) {
        EXECUTE(store->database, "DELETE FROM key_lines WHERE place = ?", as_integer(place));
    }
    if (next == 0) {
        return;
    }
    EXECUTE(store->database, "UPDATE key_lines SET is_first = true WHERE place = ?", as_integer(next));
    /* An order may cancel the next job too, and so go on along the whole line. */
    if (store->transaction.order && chunk_is_full(store->database)) {
        backlog_add(store, (struct deferred){DEFERRED_OBSTACLE, next});
    } else {
        ties_clear_obstacle(store, next);
    }
}

/* ---- Beginning and end ---- */

void ties_tie(struct sqlite_store *store, int64_t place, const moonq_job *job, bool supersedes) {
    const struct job_constraints *constraints = job_constraints(job);
    store->transaction.bonds = BONDS_PRESENT;
    if (constraints->unique) {
        holders_enter(store, place, job, supersedes);
    }
    int64_t obstacles = supersedes + (constraints->key && join_line(store, place, job));
    if (constraints->after_count > 0) {
        dependencies_count(store, place, 0, obstacles);
    } else {
        ties_set_obstacles(store, place, obstacles);
    }
}

void ties_release_dependants(struct sqlite_store *store, struct ended_job ended, int64_t cursor) {
    if (ties_exist(store) && !dependants_tell(store, ended, &cursor)) {
        backlog_add(store, (struct deferred){DEFERRED_DEPENDANTS, ended.place, cursor, ended.is_purged});
    } else if (ended.is_purged) {
        row_erase(store, ended.place);
    } else if (ended.state != MOONQ_STATE_FAILED) {
        leftovers_delete(store, (struct run){ended.place, ended.place}, false);
    }
}

/* Keys are never left for later, because the next put must find them free. */
void ties_release(struct sqlite_store *store) {
    struct buffer *list = &store->ended;
    for (size_t offset = 0; offset < list->size; offset += sizeof(struct ended_job)) {
        struct ended_job ended = *(const struct ended_job *)(list->data + offset);
        if (ties_exist(store)) {
            holders_note_end(store, ended.place);
            key_record_note_end(store, ended.place);
            leave_line(store, ended.place);
        }
        ties_release_dependants(store, ended, 0);
    }
    if (list->failed) {
        database_lack_memory(store->database);
    }
    buffer_clear(list);
}
