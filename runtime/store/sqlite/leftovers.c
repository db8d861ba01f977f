/* Deleting the rows that a job has in any number. A place is never used again, so those of a job that is gone do no
 * harm while they wait in the backlog. */
#include "store/sqlite/state.h"

/* Each row of these statements gives the index of its table in DELETIONS, its rowid and its size. */
#define ROWS_OF(index, table, column)                                                                                  \
    "SELECT " #index ", rowid, length(" column ") FROM " table " WHERE place BETWEEN ?1 AND ?2"
#define STEPS_AND_CHILDREN ROWS_OF(0, "steps", "value") " UNION ALL " ROWS_OF(1, "children", "records")
#define OF_A_FINISHED_JOB STEPS_AND_CHILDREN " UNION ALL " ROWS_OF(2, "dependencies", "input")
#define WITHOUT_COPIES                                                                                                 \
    " AND place NOT IN (SELECT place FROM finished_holders) AND place NOT IN (SELECT place FROM outcomes)"
#define OF_A_DELETED_JOB OF_A_FINISHED_JOB " UNION ALL " ROWS_OF(3, "after_parts", "ids") WITHOUT_COPIES

static const char *const DELETIONS[] = {
    "DELETE FROM steps WHERE rowid = ?",
    "DELETE FROM children WHERE rowid = ?",
    "DELETE FROM dependencies WHERE rowid = ?",
    "DELETE FROM after_parts WHERE rowid = ?",
};

/* Goes on until the transaction's effort has reached `most_effort`. Returns whether no row is left. */
static bool delete_rows(struct database *database, const char *statement, struct run run, int64_t most_effort) {
    enum { TABLE, ROWID, SIZE };
    sqlite3_stmt *row = SELECT(database, statement, as_integer(run.first), as_integer(run.last));
    for (; row && database->effort < most_effort; row = database_next(database, row)) {
        database_count_bytes(database, sqlite3_column_int64(row, SIZE));
        EXECUTE(database, DELETIONS[sqlite3_column_int(row, TABLE)], as_integer(sqlite3_column_int64(row, ROWID)));
    }
    sqlite3_reset(row);
    return !row;
}

/* A few rows are deleted even in a full chunk, because leaving them for later would cost as much. */
void leftovers_delete(struct sqlite_store *store, struct run run, bool are_deleted) {
    enum { LEAST_EFFORT = 8 };
    struct database *database = store->database;
    int64_t most_effort = max_i64(database->effort + LEAST_EFFORT, CHUNK_EFFORT);
    if (ties_exist(store) &&
        !delete_rows(database, are_deleted ? OF_A_DELETED_JOB : OF_A_FINISHED_JOB, run, most_effort)) {
        backlog_add(store, (struct deferred){DEFERRED_LEFTOVERS, run.first, run.last, are_deleted});
    }
}

static bool delete_steps_and_children(struct sqlite_store *store, int64_t place, int64_t most_effort) {
    return delete_rows(store->database, STEPS_AND_CHILDREN, (struct run){place, place}, most_effort);
}

static void add_obstacle(struct sqlite_store *store, int64_t place) {
    if (EXECUTE(store->database, "UPDATE blocked SET obstacles = obstacles + 1 WHERE place = ?", as_integer(place))) {
        return;
    }
    sqlite3_stmt *row = SELECT(store->database, "SELECT queue, state FROM jobs WHERE place = ?", as_integer(place));
    if (!row) {
        return;
    }
    int state = row_state_of(row, 1, false);
    books_move(store, lane_named(store, row_text(row, 0)), state, MOONQ_STATE_BLOCKED);
    sqlite3_reset(row);
    lists_leave(store, place, state);
    EXECUTE(store->database, "UPDATE jobs SET state = 'blocked' WHERE place = ?", as_integer(place));
    lists_enter(store, place, MOONQ_STATE_BLOCKED);
}

/* Blocking costs a job its position in its queue, so it takes more than a full chunk to do that. */
void leftovers_restart(struct sqlite_store *store, int64_t place) {
    enum { LEAST_EFFORT = 200 };
    if (!delete_steps_and_children(store, place, max_i64(store->database->effort + LEAST_EFFORT, CHUNK_EFFORT))) {
        add_obstacle(store, place);
        backlog_add(store, (struct deferred){DEFERRED_RESTART, place});
    }
}

void leftovers_resume_restart(struct sqlite_store *store, int64_t place) {
    if (delete_steps_and_children(store, place, CHUNK_EFFORT)) {
        ties_clear_obstacle(store, place);
    } else {
        backlog_add(store, (struct deferred){DEFERRED_RESTART, place});
    }
}
