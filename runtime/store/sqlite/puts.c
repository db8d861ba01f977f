/* New jobs. A batch's puts are all checked before any is written, so a refusal needs nothing undone. A batch that is
 * too large for that goes to staging.c. */
#include "store/sqlite/batches.h"

/* ---- Checking ---- */

/* The result of a done job counts as effort, because each dependant is to get a copy. */
static bool has_job(void *context, struct job_id id) {
    enum { PLACE, IS_STAGED, RESULT_SIZE };
    struct sqlite_store *store = context;
    char text[MOONQ_ID_SIZE];
    id_format(id, text);
    sqlite3_stmt *row = SELECT(
        store->database, "SELECT place, state = '" STAGED "', length(value) FROM jobs WHERE id = ?", as_text(text));
    if (!row) {
        moonq_job *holder = holders_recall(store, id);
        job_release(holder);
        return holder != NULL;
    }
    if (sqlite3_column_int(row, IS_STAGED)) {
        store->transaction.met_staged = sqlite3_column_int64(row, PLACE);
    }
    database_count_bytes(store->database, sqlite3_column_int64(row, RESULT_SIZE));
    sqlite3_reset(row);
    return true;
}

/* The key of a staged job is not recorded yet. */
static int64_t find_key(void *store, struct job_id id, struct job_id *job) {
    int64_t digest = key_record_find(store, id, job);
    int64_t place = digest == 0 ? row_place_of(store, id) : 0;
    if (place != 0) {
        moonq_job *staged = row_find_abridged(store, place);
        digest = job_digest(staged);
        job_release(staged);
    }
    return digest;
}

static const struct dedupe_lookups LOOKUPS = {has_job, holders_find, timetable_is_due, find_key};

moonq_code put_vet_existing(struct sqlite_store *store, struct enqueue_item *put, moonq_error *error) {
    return dedupe_items(put, 1, &LOOKUPS, store, error);
}

static int64_t place_of_claim(const struct sqlite_store *store, uint64_t token) {
    const struct store_claim *claim = claims_find(&store->io.claims, token);
    return claim ? claim_place(claim) : 0;
}

int64_t put_parent_place(const struct sqlite_store *store, const struct enqueue_item *put) {
    return put->child_key ? place_of_claim(store, put->parent) : 0;
}

moonq_code put_check_sender(struct sqlite_store *store, const struct enqueue_item *put, bool came_after_shutdown,
                            moonq_error *error) {
    if (!put->parent) {
        return came_after_shutdown ? refuse_during_shutdown(error) : MOONQ_OK;
    }
    sqlite3_stmt *row = SELECT(store->database, "SELECT NOT cancelling FROM held WHERE place = ? AND token = ?",
                               as_integer(place_of_claim(store, put->parent)), as_integer((int64_t)put->parent));
    return row_take_integer(row, false) ? MOONQ_OK : refuse_stopped_parent(error);
}

/* The children of running jobs are still taken, or those jobs could not finish. */
moonq_code put_check_disk(struct sqlite_store *store, const struct enqueue_item *put, moonq_error *error) {
    struct transaction *transaction = &store->transaction;
    if (put->parent) {
        return MOONQ_OK;
    }
    if (transaction->room == ROOM_UNKNOWN) {
        transaction->room = file_is_short_of_room(&store->file) ? ROOM_SHORT : ROOM_ENOUGH;
    }
    if (transaction->room == ROOM_SHORT) {
        return error_set(error, MOONQ_UNAVAILABLE, "%s takes no new job, because its disk is nearly full",
                         store->database->name);
    }
    return MOONQ_OK;
}

moonq_code put_check_capacity(struct sqlite_store *store, const struct enqueue_item *put, int64_t earlier,
                              moonq_error *error) {
    const struct lane *lane = lane_of(store, put->job->queue);
    if (lane->capacity == UNSET) {
        return MOONQ_OK;
    }
    uint64_t capacity = (uint64_t)lane->capacity;
    uint64_t allowed = put->uses_producer_capacity
                           ? producer_capacity(capacity, (uint64_t)store->io.setup.settings->workers)
                           : capacity;
    if ((uint64_t)(lane_unfinished(lane) + lane->staged + earlier) >= allowed) {
        return refuse_when_full(lane->queue, capacity, error);
    }
    return MOONQ_OK;
}

static moonq_code check(struct sqlite_store *store, const struct store_enqueue *enqueue, size_t index,
                        moonq_error *error) {
    const struct enqueue_item *put = &enqueue->items[index];
    bool has_new_sender = index == 0 || put->parent != enqueue->items[index - 1].parent;
    moonq_code code =
        has_new_sender ? put_check_sender(store, put, enqueue->request.came_after_shutdown, error) : MOONQ_OK;
    if (code || put->existed) {
        return code;
    }
    code = put_check_capacity(store, put, lane_of(store, put->job->queue)->incoming++, error);
    return code ? code : put_check_disk(store, put, error);
}

/* ---- Writing ---- */

void put_follow_existing(struct sqlite_store *store, struct enqueue_item *put) {
    if (!put->has_future) {
        return;
    }
    id_remap_add(&store->id_remap, put, store->io.setup.settings);
    int64_t place = row_place_of(store, put->id);
    moonq_job *job = place != 0 ? row_find(store, place) : holders_recall(store, put->id);
    put->is_gone = !job;
    if (job && state_is_final(job->state)) {
        put->existing = job;
    } else if (job) {
        outcomes_watch(store, place);
        job_release(job);
    }
}

static void write_put(struct sqlite_store *store, struct enqueue_item *put) {
    if (put->tick) {
        timetable_record(store, put);
    }
    if (put->has_new_key) {
        key_record_write(store, put->job, put->id);
    }
    if (put->replaces) {
        holders_replace(store, row_place_of(store, put->id), job_payload(put->job));
    }
    if (put->existed) {
        put_follow_existing(store, put);
        return;
    }
    int64_t place = row_insert(store, put->job);
    if (put->has_future) {
        outcomes_watch(store, place);
    }
    const struct job_constraints *constraints = job_constraints(put->job);
    for (size_t i = 0; constraints && i < constraints->after_count; i++) {
        dependency_write(store, place, (int64_t)i, constraints->after[i], put->outcomes ? put->outcomes[i] : NULL,
                         (struct run){0});
    }
    if (constraints) {
        ties_tie(store, place, put->job, put->supersedes);
    }
}

/* Staging takes several commits and writes each row twice, so a batch may cost more than a chunk before it is worth
 * that. */
enum { MOST_EFFORT_UNSTAGED = 2 * CHUNK_EFFORT };

static bool is_large(const struct store_enqueue *enqueue) {
    enum { PER_JOB = 2, PER_FLOW = 8, PER_DEPENDENCY = 4 };
    size_t effort = 0;
    for (size_t i = 0; i < enqueue->item_count && effort <= MOST_EFFORT_UNSTAGED; i++) {
        const moonq_job *job = enqueue->items[i].job;
        const struct job_constraints *constraints = job_constraints(job);
        effort += PER_JOB + (constraints ? PER_FLOW + constraints->after_count * PER_DEPENDENCY : 0);
        /* A single payload cannot be divided. */
        effort += enqueue->item_count > 1 ? job->payload_size / BYTES_PER_STEP : 0;
    }
    return effort > MOST_EFFORT_UNSTAGED;
}

bool puts_write(struct sqlite_store *store, struct store_enqueue *enqueue) {
    if (is_large(enqueue)) {
        return false;
    }
    for (size_t i = 0; i < enqueue->item_count; i++) {
        id_remap_apply(&store->id_remap, enqueue->items[i].job);
        enqueue->items[i].existing = NULL;
        enqueue->items[i].is_gone = false;
        lane_of(store, enqueue->items[i].job->queue)->incoming = 0;
    }
    moonq_error refusal;
    int64_t earlier_effort = store->database->effort;
    store->transaction.met_staged = 0;
    moonq_code code = dedupe_items(enqueue->items, enqueue->item_count, &LOOKUPS, store, &refusal);
    if (store->transaction.met_staged || store->database->effort - earlier_effort > MOST_EFFORT_UNSTAGED) {
        return false;
    }
    for (size_t i = 0; i < enqueue->item_count && !code; i++) {
        code = check(store, enqueue, i, &refusal);
    }
    enqueue->request.code = code;
    if (code) {
        io_thread_defer_refusal(enqueue, &refusal);
        return true;
    }
    for (size_t i = 0; i < enqueue->item_count; i++) {
        write_put(store, &enqueue->items[i]);
    }
    if (enqueue->items[0].child_key) {
        children_write(store, put_parent_place(store, &enqueue->items[0]), enqueue->items, enqueue->item_count, 0);
    }
    ties_release(store);
    return true;
}
