/* Deleting a job's extras: the rows that it may have in any number, such as steps and dependencies. A seq is never used
 * again, so the extras of a deleted job do no harm while they wait in the backlog. */
#include "store/sqlite/jobs/jobs.h"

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

/* Deletes rows until the transaction's effort has reached `most_effort`. Returns whether no row is left. */
static bool delete_rows(struct database *database, const char *statement, struct range range, int64_t most_effort) {
    enum { TABLE, ROWID, SIZE };
    sqlite3_stmt *row = SELECT(database, statement, as_integer(range.first), as_integer(range.last));
    for (; row && database->effort < most_effort; row = database_next(database, row)) {
        database_count_bytes(database, sqlite3_column_int64(row, SIZE));
        EXECUTE(database, DELETIONS[sqlite3_column_int(row, TABLE)], as_integer(sqlite3_column_int64(row, ROWID)));
    }
    sqlite3_reset(row);
    return !row;
}

/* A few rows are deleted even in a full chunk, because leaving them for later would cost as much. */
void extras_delete(struct sqlite_store *store, struct range range, bool are_deleted) {
    enum { LEAST_EFFORT = 8 };
    struct database *database = store->database;
    int64_t most_effort = max_i64(database->effort + LEAST_EFFORT, CHUNK_EFFORT);
    if (extras_exist(store) &&
        !delete_rows(database, are_deleted ? OF_A_DELETED_JOB : OF_A_FINISHED_JOB, range, most_effort)) {
        backlog_add(store, (struct deferred){DEFERRED_EXTRAS, range.first, range.last, are_deleted});
    }
}

/* Blocking costs a job its position in its queue, so a moderate number of rows is deleted even in a full chunk. */
void extras_reset(struct sqlite_store *store, int64_t seq) {
    enum { LEAST_EFFORT = 200 };
    int64_t most_effort = max_i64(store->database->effort + LEAST_EFFORT, CHUNK_EFFORT);
    if (!delete_rows(store->database, STEPS_AND_CHILDREN, (struct range){seq, seq}, most_effort)) {
        pending_increment(store, seq);
        backlog_add(store, (struct deferred){DEFERRED_RESET, seq});
    }
}

void extras_resume_reset(struct sqlite_store *store, int64_t seq) {
    if (delete_rows(store->database, STEPS_AND_CHILDREN, (struct range){seq, seq}, CHUNK_EFFORT)) {
        pending_decrement(store, seq);
    } else {
        backlog_add(store, (struct deferred){DEFERRED_RESET, seq});
    }
}

bool extras_exist(struct sqlite_store *store) {
    struct transaction *transaction = &store->transaction;
    if (transaction->extras == EXTRAS_UNKNOWN) {
        sqlite3_stmt *row =
            SELECT(store->database, "SELECT 1 FROM dependencies UNION ALL SELECT 1 FROM steps UNION ALL "
                                    "SELECT 1 FROM key_lines UNION ALL SELECT 1 FROM unique_keys UNION ALL "
                                    "SELECT 1 FROM children UNION ALL SELECT 1 FROM after_parts UNION ALL "
                                    "SELECT 1 FROM idempotency_keys");
        transaction->extras = row_take_integer(row, false) ? EXTRAS_PRESENT : EXTRAS_ABSENT;
    }
    return transaction->extras == EXTRAS_PRESENT;
}

void rows_delete(struct sqlite_store *store, struct range range) {
    if (range.first == 0) {
        return;
    }
    EXECUTE(store->database, "DELETE FROM jobs WHERE place BETWEEN ? AND ?", as_integer(range.first),
            as_integer(range.last));
    EXECUTE(store->database, "DELETE FROM payloads WHERE place BETWEEN ? AND ?", as_integer(range.first),
            as_integer(range.last));
    extras_delete(store, range, true);
}
