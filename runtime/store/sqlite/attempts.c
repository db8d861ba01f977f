/* What a running job asks for: its inputs, its steps and its child records. */
#include "store/sqlite/state.h"

static enum step read_inputs(struct sqlite_store *store, const struct store_claim *claim, struct store_query *query) {
    struct database *database = store->database;
    int64_t expected = job_constraints(claim->job) ? (int64_t)job_constraints(claim->job)->after_count : 0;
    int64_t *count = &query->errand.looked_at;
    sqlite3_stmt *row =
        SELECT(database, "SELECT input FROM dependencies WHERE place = ? AND position >= ? ORDER BY position",
               as_integer(claim->place), as_integer(*count));
    for (; row && query->value->size <= query->limit && !chunk_is_full(database); row = database_next(database, row)) {
        struct slice input = row_bytes(row, 0);
        inputs_append(query->value, input);
        database_count_bytes(database, (int64_t)input.size);
        ++*count;
    }
    if (query->value->size > query->limit) {
        query->code = MOONQ_FULL;
    } else if (row) {
        return STEP_CONTINUES;
    } else if (*count != expected) {
        query->code = error_set(query->error, MOONQ_INVALID, "the job's stored inputs are damaged");
    }
    return STEP_FINISHED;
}

static moonq_code read_step(struct sqlite_store *store, const struct store_claim *claim, struct store_query *query) {
    sqlite3_stmt *row = SELECT(store->database, "SELECT value FROM steps WHERE place = ? AND name = ?",
                               as_integer(claim->place), as_text(query->name));
    if (!row) {
        return MOONQ_NOT_FOUND;
    }
    struct slice value = row_bytes(row, 0);
    buffer_append(query->value, value.data, value.size);
    return MOONQ_OK;
}

/* The claim's flags are as true as the transaction's view of the file. */
enum step attempts_answer(struct sqlite_store *store, struct store_query *query) {
    const struct store_claim *claim = claims_find(&store->claims, query->token);
    if (!claim || atomic_load(&claim->lost)) {
        query->code = refuse_spent_claim(query->error);
    } else if (query->action == STORE_READ_INPUTS) {
        return read_inputs(store, claim, query);
    } else if (query->action == STORE_READ_CHILDREN) {
        return children_read(store, claim->place, query);
    } else if (query->action == STORE_READ_STEP) {
        query->code = read_step(store, claim, query);
    } else {
        EXECUTE(store->database, "REPLACE INTO steps VALUES (?, ?, ?)", as_integer(claim->place), as_text(query->name),
                as_blob(buffer_slice(query->value)));
        store->transaction.bonds = BONDS_PRESENT;
    }
    return STEP_FINISHED;
}
