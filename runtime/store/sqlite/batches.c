/* What any process may do for a large batch: applying it, and deleting it. */
#include "store/sqlite/batches.h"

#define SELECT_BATCHES "SELECT number, first_place, last_place, parent, phase, cursor FROM batches WHERE "

static struct stored_batch take_batch(sqlite3_stmt *row) {
    enum { NUMBER, FIRST_PLACE, LAST_PLACE, PARENT, PHASE, CURSOR };
    if (!row) {
        return (struct stored_batch){0};
    }
    struct stored_batch batch = {
        .number = sqlite3_column_int64(row, NUMBER),
        .places = {sqlite3_column_int64(row, FIRST_PLACE), sqlite3_column_int64(row, LAST_PLACE)},
        .parent = sqlite3_column_int64(row, PARENT),
        .phase = (enum batch_phase)sqlite3_column_int(row, PHASE),
        .cursor = sqlite3_column_int64(row, CURSOR),
    };
    sqlite3_reset(row);
    return batch;
}

struct stored_batch batch_at(struct sqlite_store *store, int64_t place) {
    return take_batch(
        SELECT(store->database, SELECT_BATCHES "? BETWEEN first_place AND last_place", as_integer(place)));
}

static struct stored_batch batch_after(struct sqlite_store *store, int64_t number) {
    return take_batch(SELECT(store->database, SELECT_BATCHES "number > ? ORDER BY number", as_integer(number)));
}

void batch_write(struct sqlite_store *store, const struct stored_batch *batch) {
    EXECUTE(store->database, "REPLACE INTO batches VALUES (?, ?, ?, ?, ?, ?)", as_integer(batch->number),
            as_integer(batch->places.first), as_integer(batch->places.last), as_integer(batch->parent),
            as_integer(batch->phase), as_integer(batch->cursor));
    books_count_chunk(store);
}

/* ---- Applying ---- */

static void make_visible(struct sqlite_store *store, int64_t place, struct lane *lane, int state) {
    EXECUTE(store->database, "UPDATE OR FAIL jobs SET state = ?, turn = ? WHERE place = ?", as_text(STATE_NAMES[state]),
            as_integer(books_next_serial(store)), as_integer(place));
    lists_enter(store, place, state);
    books_move(store, lane, ROW_ABSENT, state);
}

/* Its id and its dependencies were looked up when it was staged. */
static bool is_known(void *store, struct job_id id) {
    (void)store;
    (void)id;
    return true;
}

/* Returns false if it needs another chunk. */
static bool apply_with_constraints(struct sqlite_store *store, const struct stored_batch *batch, int64_t place,
                                   bool replaces) {
    static const struct dedupe_lookups LOOKUPS = {is_known, holders_find};
    struct enqueue_item put = {row_find_abridged(store, place)};
    if (!put.job) {
        return false;
    }
    struct job_constraints *constraints = job_constraints(put.job);
    if (constraints && constraints->unique) {
        constraints->replaces = replaces;
        dedupe_items(&put, 1, &LOOKUPS, store, NULL);
    }
    bool is_applied = !put.existed || duplicate_merge(store, batch, place, &put);
    if (put.supersedes) {
        duplicate_note(store, batch, &put);
    }
    if (!put.existed) {
        make_visible(store, place, lane_of(store, put.job->queue),
                     constraints ? MOONQ_STATE_BLOCKED : MOONQ_STATE_READY);
    }
    if (!put.existed && constraints) {
        ties_tie(store, place, put.job, put.supersedes);
    }
    job_release(put.job);
    return is_applied;
}

/* A duplicate may stand for an earlier job of its batch, which has turned out to be a duplicate itself. */
static void record_key(struct sqlite_store *store, const struct stored_batch *batch, const moonq_job *job) {
    struct duplicate duplicate = {job->entry.id};
    if (duplicate_find(store, batch, duplicate.final_id, &duplicate)) {
        duplicate_find(store, batch, duplicate.final_id, &duplicate);
    }
    key_record_write(store, job, duplicate.final_id);
}

/* Returns false if it needs another chunk. */
static bool apply_job(struct sqlite_store *store, const struct stored_batch *batch, int64_t place, struct lane *lane,
                      int bits, bool is_due) {
    moonq_job *keyed = bits & STAGED_HAS_KEY ? row_find_abridged(store, place) : NULL;
    bool is_applied = true;
    if (bits & STAGED_IS_DUPLICATE) {
        rows_delete(store, (struct run){place, place});
    } else if (bits & STAGED_HAS_FLOW) {
        is_applied = apply_with_constraints(store, batch, place, bits & STAGED_REPLACES);
    } else {
        make_visible(store, place, lane, is_due ? MOONQ_STATE_READY : MOONQ_STATE_SCHEDULED);
    }
    if (keyed && is_applied) {
        record_key(store, batch, keyed);
    }
    job_release(keyed);
    return is_applied;
}

/* Returns whether none is left. */
static bool apply_jobs(struct sqlite_store *store, struct stored_batch *batch) {
    enum { PLACE, QUEUE, BITS, DUE_AT };
    struct database *database = store->database;
    sqlite3_stmt *row =
        SELECT(database, "SELECT place, queue, turn, due_at FROM jobs WHERE place BETWEEN ? AND ? ORDER BY place",
               as_integer(batch->cursor), as_integer(batch->places.last));
    for (; row && !chunk_is_full(database); row = database_next(database, row)) {
        int64_t place = sqlite3_column_int64(row, PLACE);
        struct lane *lane = lane_named(store, row_text(row, QUEUE));
        int bits = sqlite3_column_int(row, BITS);
        if (!apply_job(store, batch, place, lane, bits, sqlite3_column_int64(row, DUE_AT) <= store->now.wall_ns)) {
            break;
        }
        lane->staged -= (bits & STAGED_IS_COUNTED) && lane->staged > 0;
        lane->changed = true;
        batch->cursor = place + 1;
    }
    sqlite3_reset(row);
    ties_release(store);
    return !row;
}

bool batch_apply(struct sqlite_store *store, struct stored_batch *batch) {
    if (batch->phase == BATCH_APPLYING && apply_jobs(store, batch)) {
        batch->phase = BATCH_CORRECTING;
        batch->cursor = 0;
    }
    if (batch->phase == BATCH_CORRECTING && duplicates_correct_children(store, batch)) {
        batch->phase = BATCH_APPLIED;
    }
    batch_write(store, batch);
    return batch->phase == BATCH_APPLIED;
}

/* ---- Deleting ---- */

static bool delete_staged_jobs(struct sqlite_store *store, const struct stored_batch *batch) {
    struct database *database = store->database;
    struct run run = {batch->places.first, 0};
    sqlite3_stmt *row =
        SELECT(database, "SELECT place, payload_size FROM jobs WHERE place BETWEEN ? AND ? ORDER BY place",
               as_integer(batch->places.first), as_integer(batch->places.last));
    for (; row && !chunk_is_full(database); row = database_next(database, row)) {
        run.last = sqlite3_column_int64(row, 0);
        database_count_bytes(database, 2 * BYTES_PER_STEP + sqlite3_column_int64(row, 1));
    }
    sqlite3_reset(row);
    /* The dependencies of the last job may have been written without its row. */
    run.last = row ? run.last : batch->places.last;
    EXECUTE(database, "DELETE FROM watchers WHERE place BETWEEN ? AND ?", as_integer(run.first), as_integer(run.last));
    rows_delete(store, run);
    return !row;
}

static bool delete_child_records(struct sqlite_store *store, const struct stored_batch *batch) {
    return EXECUTE(
               store->database,
               "DELETE FROM children WHERE rowid IN (SELECT rowid FROM children WHERE place = ? AND batch = ? LIMIT ?)",
               as_integer(batch->parent), as_integer(batch->number), as_integer(STRIDE)) < STRIDE;
}

bool batch_delete(struct sqlite_store *store, struct stored_batch *batch) {
    bool is_empty =
        batch->phase != BATCH_STAGING || (delete_staged_jobs(store, batch) && delete_child_records(store, batch));
    is_empty = is_empty && duplicates_delete(store, batch);
    if (is_empty) {
        EXECUTE(store->database, "DELETE FROM batches WHERE number = ?", as_integer(batch->number));
    }
    books_count_chunk(store);
    return is_empty;
}

/* ---- Upkeep ---- */

static bool is_half_applied(const struct stored_batch *batch) {
    return batch->phase == BATCH_APPLYING || batch->phase == BATCH_CORRECTING;
}

static bool is_orphan(const struct sqlite_store *store, const struct stored_batch *batch) {
    return !lockfile_shows_held(&store->file.lockfile, batch->number);
}

bool batches_need_upkeep(struct sqlite_store *store) {
    struct stored_batch batch = batch_after(store, 0);
    while (batch.number != 0 && !is_half_applied(&batch) && !is_orphan(store, &batch)) {
        batch = batch_after(store, batch.number);
    }
    return batch.number != 0;
}

bool batches_have_half_applied_orphan(struct sqlite_store *store) {
    struct stored_batch batch = batch_after(store, 0);
    while (batch.number != 0 && !(is_half_applied(&batch) && is_orphan(store, &batch))) {
        batch = batch_after(store, batch.number);
    }
    return batch.number != 0;
}

/* A batch whose sender lives gets only the odd chunk from others, which is enough if the sender is frozen. */
void batches_run(struct sqlite_store *store) {
    for (struct stored_batch batch = batch_after(store, 0); batch.number != 0;
         batch = batch_after(store, batch.number)) {
        if (is_half_applied(&batch)) {
            batch_apply(store, &batch);
        }
        if (is_orphan(store, &batch)) {
            bool is_gone = !is_half_applied(&batch) && batch_delete(store, &batch);
            store->transaction.leaves_work |= !is_gone;
        }
    }
}
