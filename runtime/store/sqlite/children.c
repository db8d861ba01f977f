/* The records of the jobs that a job has enqueued (core/child_record.h). */
#include "store/sqlite/batches.h"

/* A job that enqueues its children one by one still gets few rows. */
static bool append_to_last_row(struct sqlite_store *store, int64_t parent, bool is_in_step, struct slice records) {
    return EXECUTE(
        store->database,
        "UPDATE children SET records = CAST(records || ?1 AS BLOB) WHERE rowid = (SELECT rowid FROM children "
        "WHERE place = ?2 AND is_in_step = ?3 ORDER BY rowid DESC) AND batch = 0 AND length(records) <= ?4",
        as_blob(records), as_integer(parent), as_integer(is_in_step),
        as_integer(CHILD_RECORDS_A_ROW * CHILD_RECORD_SIZE - (int64_t)records.size));
}

void children_write(struct sqlite_store *store, int64_t parent, const struct enqueue_item *items, size_t count,
                    int64_t batch) {
    struct buffer *records = &store->scratch;
    store->transaction.bonds = BONDS_PRESENT;
    for (size_t first = 0; first < count; first += CHILD_RECORDS_A_ROW) {
        bool is_in_step = items[first].child_key->is_in_step;
        bool is_whole_row = count - first >= CHILD_RECORDS_A_ROW;
        buffer_clear(records);
        items_append_child_records(items + first, is_whole_row ? CHILD_RECORDS_A_ROW : count - first, records);
        if (records->failed) {
            database_lack_memory(store->database);
        } else if (batch != 0 || is_whole_row ||
                   !append_to_last_row(store, parent, is_in_step, buffer_slice(records))) {
            EXECUTE(store->database, "INSERT INTO children VALUES (?, ?, ?, ?)", as_integer(parent),
                    as_integer(is_in_step), as_integer(batch), as_blob(buffer_slice(records)));
        }
    }
}

/* The records of a committed batch are not final before it has been applied. */
enum step children_read(struct sqlite_store *store, int64_t parent, struct store_read *read) {
    enum { ROWID, RECORDS, PHASE };
    struct database *database = store->database;
    sqlite3_stmt *row =
        SELECT(database,
               "SELECT rowid, records, ifnull((SELECT phase FROM batches WHERE number = batch), ?) "
               "FROM children WHERE place = ? AND rowid > ? ORDER BY rowid",
               as_integer(BATCH_APPLIED), as_integer(parent), as_integer(sqlite_request_of(&read->request)->cursor));
    for (; row && !chunk_is_full(database); row = database_next(database, row)) {
        int phase = sqlite3_column_int(row, PHASE);
        struct slice records = row_bytes(row, RECORDS);
        if (phase == BATCH_APPLIED) {
            buffer_append(read->attempt.value, records.data, records.size - records.size % CHILD_RECORD_SIZE);
        } else if (phase != BATCH_STAGING) {
            return STEP_WAITS;
        }
        database_count_bytes(database, (int64_t)records.size);
        sqlite_request_of(&read->request)->cursor = sqlite3_column_int64(row, ROWID);
    }
    return row ? STEP_CONTINUES : STEP_FINISHED;
}

void children_forget_outside_steps(struct sqlite_store *store, int64_t parent) {
    EXECUTE(store->database, "DELETE FROM children WHERE place = ? AND NOT is_in_step", as_integer(parent));
}
