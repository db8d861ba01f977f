/* The jobs of a large batch whose unique key has a holder when they are applied. All that was staged with such a job's
 * id has to get the holder's. */
#include "store/sqlite/batches.h"

void duplicate_note(struct sqlite_store *store, const struct stored_batch *batch, const struct enqueue_item *put) {
    char id[ID_BYTES];
    char final_id[ID_BYTES];
    id_to_bytes(put->job->entry.id, id);
    id_to_bytes(put->id, final_id);
    EXECUTE(store->database, "REPLACE INTO duplicates VALUES (?, ?, ?, ?)", as_integer(batch->number),
            as_blob((struct slice){id, ID_BYTES}), as_blob((struct slice){final_id, ID_BYTES}),
            as_integer(put->replaces));
}

bool duplicate_find(struct sqlite_store *store, const struct stored_batch *batch, struct job_id id,
                    struct duplicate *duplicate) {
    char bytes[ID_BYTES];
    id_to_bytes(id, bytes);
    sqlite3_stmt *row = SELECT(store->database, "SELECT final_id, replaces FROM duplicates WHERE batch = ? AND id = ?",
                               as_integer(batch->number), as_blob((struct slice){bytes, ID_BYTES}));
    bool found = row && row_bytes(row, 0).size == ID_BYTES;
    if (found) {
        *duplicate = (struct duplicate){id_from_bytes(row_bytes(row, 0).data), sqlite3_column_int(row, 1)};
    }
    sqlite3_reset(row);
    return found;
}

bool duplicates_exist(struct sqlite_store *store, const struct stored_batch *batch) {
    return row_take_integer(
        SELECT(store->database, "SELECT 1 FROM duplicates WHERE batch = ?", as_integer(batch->number)), false);
}

/* ---- Dependants ---- */

bool duplicate_merge(struct sqlite_store *store, const struct stored_batch *batch, int64_t place,
                     const struct enqueue_item *put) {
    static const char NEXT_DEPENDANT[] = "SELECT place, position FROM dependencies WHERE awaited = ?";
    struct database *database = store->database;
    for (sqlite3_stmt *row; (row = SELECT(database, NEXT_DEPENDANT, as_integer(place)));) {
        int64_t position = sqlite3_column_int64(row, 1);
        int64_t dependant = row_take_integer(row, 0);
        dependency_write(store, dependant, position, put->id, NULL, (struct run){0});
        after_list_correct(store, dependant, position, put->id);
        if (chunk_is_full(database)) {
            return false;
        }
    }
    if (put->replaces) {
        holders_replace(store, row_place_of(store, put->id), job_payload(put->job));
    }
    duplicate_note(store, batch, put);
    EXECUTE(database, "DELETE FROM watchers WHERE place = ?", as_integer(place));
    rows_delete(store, (struct run){place, place});
    return true;
}

/* ---- Child records ---- */

static void correct_records(struct sqlite_store *store, const struct stored_batch *batch, int64_t rowid,
                            struct slice records) {
    struct buffer *corrected = &store->scratch;
    buffer_clear(corrected);
    for (size_t offset = 0; offset + CHILD_RECORD_SIZE <= records.size; offset += CHILD_RECORD_SIZE) {
        struct child_record record = child_record_read(records.data + offset);
        struct duplicate duplicate;
        if (duplicate_find(store, batch, record.id, &duplicate)) {
            record.id = duplicate.final_id;
        }
        child_record_append(corrected, &record);
    }
    if (corrected->failed) {
        database_lack_memory(store->database);
    }
    EXECUTE(store->database, "UPDATE children SET records = ? WHERE rowid = ?", as_blob(buffer_slice(corrected)),
            as_integer(rowid));
}

bool duplicates_correct_children(struct sqlite_store *store, struct stored_batch *batch) {
    struct database *database = store->database;
    if (!duplicates_exist(store, batch)) {
        return true;
    }
    sqlite3_stmt *row = SELECT(
        database, "SELECT rowid, records FROM children WHERE place = ? AND rowid > ? AND batch = ? ORDER BY rowid",
        as_integer(batch->parent), as_integer(batch->cursor), as_integer(batch->number));
    for (; row && !chunk_is_full(database); row = database_next(database, row)) {
        batch->cursor = sqlite3_column_int64(row, 0);
        correct_records(store, batch, batch->cursor, row_bytes(row, 1));
    }
    sqlite3_reset(row);
    return !row;
}

bool duplicates_delete(struct sqlite_store *store, const struct stored_batch *batch) {
    return EXECUTE(store->database,
                   "DELETE FROM duplicates WHERE batch = ?1 AND id IN (SELECT id FROM duplicates WHERE batch = ?1 "
                   "LIMIT ?2)",
                   as_integer(batch->number), as_integer(CHUNK_EFFORT)) < CHUNK_EFFORT;
}
