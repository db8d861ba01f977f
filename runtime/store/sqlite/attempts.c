/* What a running job asks for: its inputs, its steps and its child records. */
#include "store/sqlite/state.h"

static enum step read_inputs(struct sqlite_store *store, const struct store_claim *claim, struct store_read *read) {
    struct database *database = store->database;
    int64_t expected = job_constraints(claim->job) ? (int64_t)job_constraints(claim->job)->after_count : 0;
    int64_t *count = &sqlite_request_of(&read->request)->cursor;
    sqlite3_stmt *row =
        SELECT(database, "SELECT input FROM dependencies WHERE place = ? AND position >= ? ORDER BY position",
               as_integer(claim_place(claim)), as_integer(*count));
    for (; row && read->attempt.value->size <= read->attempt.max_bytes && !chunk_is_full(database);
         row = database_next(database, row)) {
        struct slice input = row_bytes(row, 0);
        inputs_append(read->attempt.value, input);
        database_count_bytes(database, (int64_t)input.size);
        ++*count;
    }
    if (read->attempt.value->size > read->attempt.max_bytes) {
        read->request.code = MOONQ_FULL;
    } else if (row) {
        return STEP_CONTINUES;
    } else if (*count != expected) {
        read->request.code = error_set(read->request.error, MOONQ_INVALID, "the job's stored inputs are damaged");
    }
    return STEP_FINISHED;
}

static moonq_code read_step(struct sqlite_store *store, const struct store_claim *claim, struct store_read *read) {
    sqlite3_stmt *row = SELECT(store->database, "SELECT value FROM steps WHERE place = ? AND name = ?",
                               as_integer(claim_place(claim)), as_text(read->attempt.name));
    if (!row) {
        return MOONQ_NOT_FOUND;
    }
    struct slice value = row_bytes(row, 0);
    buffer_append(read->attempt.value, value.data, value.size);
    return MOONQ_OK;
}

/* The claim's flags are as true as the transaction's view of the file. NULL, with the request refused, if it is lost.
 */
static const struct store_claim *find_claim(struct sqlite_store *store, struct store_request *request) {
    const struct store_claim *claim = claims_find(&store->io.claims, attempt_data_of(request)->token);
    if (!claim || atomic_load(&claim->lost)) {
        request->code = refuse_lost_claim(request->error);
        return NULL;
    }
    return claim;
}

enum step attempts_read(struct sqlite_store *store, struct store_read *read) {
    const struct store_claim *claim = find_claim(store, &read->request);
    if (!claim) {
        return STEP_FINISHED;
    }
    if (read->kind == STORE_READ_INPUTS) {
        return read_inputs(store, claim, read);
    }
    if (read->kind == STORE_READ_CHILDREN) {
        return children_read(store, claim_place(claim), read);
    }
    read->request.code = read_step(store, claim, read);
    return STEP_FINISHED;
}

void attempts_write_step(struct sqlite_store *store, struct store_command *command) {
    const struct store_claim *claim = find_claim(store, &command->request);
    if (claim) {
        EXECUTE(store->database, "REPLACE INTO steps VALUES (?, ?, ?)", as_integer(claim_place(claim)),
                as_text(command->step.name), as_blob(buffer_slice(command->step.value)));
        store->transaction.bonds = BONDS_PRESENT;
    }
}
