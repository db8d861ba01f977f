/* Jobs to and from rows. */
#include "store/codec.h"
#include "store/sqlite/state.h"

/* As in RECORD_COLUMNS. */
enum column {
    PLACE,
    ID,
    TASK,
    QUEUE,
    TAG,
    PRIORITY,
    OPTIONS,
    PAYLOAD_SIZE,
    ENQUEUED_AT,
    STATE,
    ATTEMPTS,
    DUE_AT,
    STARTED_AT,
    FINISHED_AT,
    DEATHS,
    PROGRESS,
    NOTE,
    ERROR_KIND,
    ERROR_MESSAGE,
    ERROR_TRACEBACK,
    VALUE,
    PAYLOAD
};

int row_state_of(sqlite3_stmt *row, int column, bool is_held) {
    const char *name = row_text(row, column);
    for (int state = 0; state < STATE_COUNT; state++) {
        if (state != MOONQ_STATE_READY && name[0] == STATE_NAMES[state][0] && strcmp(name, STATE_NAMES[state]) == 0) {
            return state;
        }
    }
    return is_held ? STATE_RESERVED : MOONQ_STATE_READY;
}

int64_t row_deaths(sqlite3_stmt *row) {
    return max_i64(0, min_i64(sqlite3_column_int64(row, DEATHS), INT32_MAX));
}

static struct stored_job read_columns(sqlite3_stmt *row) {
    moonq_state state = (moonq_state)row_state_of(row, STATE, false);
    struct slice payload = row_bytes(row, PAYLOAD);
    return (struct stored_job){
        .id = row_bytes(row, ID),
        .task = row_bytes(row, TASK),
        .tag = row_bytes(row, TAG),
        .options = row_bytes(row, OPTIONS),
        .payload = payload,
        .lacks_payload = (int64_t)payload.size != sqlite3_column_int64(row, PAYLOAD_SIZE),
        .priority = sqlite3_column_int64(row, PRIORITY),
        .enqueued_ns = sqlite3_column_int64(row, ENQUEUED_AT),
        .state = state,
        .attempts = sqlite3_column_int64(row, ATTEMPTS),
        .started_ns = sqlite3_column_int64(row, STARTED_AT),
        .time_ns = sqlite3_column_int64(row, state_is_final(state) ? FINISHED_AT : DUE_AT),
        .kind = row_bytes(row, ERROR_KIND),
        .message = row_bytes(row, ERROR_MESSAGE),
        .traceback = row_bytes(row, ERROR_TRACEBACK),
        .value = row_bytes(row, VALUE),
        .has_progress = sqlite3_column_type(row, PROGRESS) != SQLITE_NULL,
        .fraction = sqlite3_column_double(row, PROGRESS),
        .note = row_bytes(row, NOTE),
    };
}

static moonq_job *read_abridged(struct sqlite_store *store, sqlite3_stmt *row, struct row_facts *facts) {
    *facts = (struct row_facts){
        .place = sqlite3_column_int64(row, PLACE),
        .crash_count = (uint32_t)row_deaths(row),
    };
    struct stored_job stored = read_columns(row);
    moonq_job *job = job_decode(&stored, store->io.setup.catalog, &store->arena, &facts->corrupt_field);
    if (!job) {
        database_lack_memory(store->database);
        return NULL;
    }
    job->queue = lane_named(store, row_text(row, QUEUE))->queue;
    database_count_bytes(store->database, (int64_t)(job_kept_bytes(job) + stored.options.size));
    return job;
}

moonq_job *row_read(struct sqlite_store *store, sqlite3_stmt *row, struct row_facts *facts) {
    moonq_job *job = read_abridged(store, row, facts);
    return after_list_complete(store, facts->place, job);
}

void row_write(struct sqlite_store *store, const moonq_job *job, int64_t place, const char *state, int64_t turn) {
    char id[MOONQ_ID_SIZE];
    id_format(job->entry.id, id);
    buffer_clear(&store->scratch);
    options_encode(job, &store->scratch);
    if (store->scratch.failed) {
        database_lack_memory(store->database);
        return;
    }
    EXECUTE(
        store->database,
        "INSERT OR FAIL INTO jobs (place, turn, id, task, queue, tag, priority, options, payload_size, enqueued_at, "
        "state, due_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        as_integer(place), as_integer(turn), as_text(id), as_text(job->task->name), as_text(job->queue->name),
        as_text(job_tag(job)), as_integer(job_priority(job)), as_blob(buffer_slice(&store->scratch)),
        as_integer(job->payload_size), as_integer(job->enqueued_ns), as_text(state), as_integer(job->due_ns));
    if (job->payload_size > 0) {
        EXECUTE(store->database, "INSERT OR FAIL INTO payloads VALUES (?, ?)", as_integer(place),
                as_blob(job_payload(job)));
    }
}

void row_write_payload(struct sqlite_store *store, int64_t place, struct slice payload) {
    EXECUTE(store->database, "UPDATE jobs SET payload_size = ? WHERE place = ?", as_integer((int64_t)payload.size),
            as_integer(place));
    EXECUTE(store->database, "DELETE FROM payloads WHERE place = ?", as_integer(place));
    if (payload.size > 0) {
        EXECUTE(store->database, "INSERT INTO payloads VALUES (?, ?)", as_integer(place), as_blob(payload));
    }
}

int64_t row_insert(struct sqlite_store *store, const moonq_job *job) {
    int64_t place = ++store->books.last_place;
    int state = job_constraints(job) ? MOONQ_STATE_BLOCKED : job->state;
    row_write(store, job, place, STATE_NAMES[state], books_next_serial(store));
    lists_enter(store, place, state);
    books_move(store, lane_of(store, job->queue), ROW_ABSENT, state);
    return place;
}

int64_t row_place_of(struct sqlite_store *store, struct job_id id) {
    char text[MOONQ_ID_SIZE];
    id_format(id, text);
    return row_take_integer(SELECT(store->database, "SELECT place FROM jobs WHERE id = ?", as_text(text)), 0);
}

moonq_job *row_find_abridged(struct sqlite_store *store, int64_t place) {
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT " RECORD_COLUMNS " FROM jobs WHERE place = ?", as_integer(place));
    moonq_job *job = row ? read_abridged(store, row, &(struct row_facts){0}) : NULL;
    sqlite3_reset(row);
    return job;
}

moonq_job *row_find(struct sqlite_store *store, int64_t place) {
    return after_list_complete(store, place, row_find_abridged(store, place));
}

/* Returns its record, which lasts until the commit, or NULL after a failure. */
static moonq_job *end_row(struct sqlite_store *store, int64_t place, int from, moonq_state to) {
    moonq_job *job = row_find(store, place);
    if (!job || !ring_push(&store->finished, job)) {
        job_release(job);
        database_lack_memory(store->database);
        return NULL;
    }
    job->state = (uint8_t)to;
    job->finished_ns = finishing_time_ns(job, store->now.wall_ns);
    lists_leave(store, place, from);
    EXECUTE(store->database, "UPDATE jobs SET state = ?, turn = ?, finished_at = ? WHERE place = ?",
            as_text(STATE_NAMES[to]), as_integer(books_next_serial(store)), as_integer(job->finished_ns),
            as_integer(place));
    lists_enter(store, place, (int)to);
    books_move(store, lane_of(store, job->queue), from, (int)to);
    return job;
}

void row_cancel(struct sqlite_store *store, int64_t place, int state) {
    end_row(store, place, state, MOONQ_STATE_CANCELLED);
}

void row_purge(struct sqlite_store *store, int64_t place, int state) {
    if (end_row(store, place, state, MOONQ_STATE_CANCELLED) && !store->ended.failed) {
        struct ended_job *last = (struct ended_job *)(store->ended.data + store->ended.size) - 1;
        last->is_purged = true;
    }
}

void row_fail(struct sqlite_store *store, int64_t place, struct job_result *result) {
    const struct store_listener *listener = &store->io.setup.listener;
    moonq_job *job = result ? end_row(store, place, MOONQ_STATE_BLOCKED, MOONQ_STATE_FAILED) : NULL;
    if (!job) {
        job_result_free(result);
        database_lack_memory(store->database);
        return;
    }
    EXECUTE(store->database, "UPDATE jobs SET error_kind = ?, error_message = ? WHERE place = ?",
            as_text(KIND_NAMES[result->kind]), as_string(result->message), as_integer(place));
    job->result = job_result_supersede(job->result, result);
    moonq_job *handler = listener->failure_job ? listener->failure_job(listener->context, job) : NULL;
    if (handler) {
        row_insert(store, handler);
        job_release(handler);
    }
}

void rows_delete(struct sqlite_store *store, struct run run) {
    if (run.first == 0) {
        return;
    }
    EXECUTE(store->database, "DELETE FROM jobs WHERE place BETWEEN ? AND ?", as_integer(run.first),
            as_integer(run.last));
    EXECUTE(store->database, "DELETE FROM payloads WHERE place BETWEEN ? AND ?", as_integer(run.first),
            as_integer(run.last));
    leftovers_delete(store, run, true);
}

void row_erase(struct sqlite_store *store, int64_t place) {
    outcomes_post(store);
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT queue, state, " ROW_WEIGHT " FROM jobs WHERE place = ?", as_integer(place));
    if (!row) {
        return;
    }
    struct lane *lane = lane_named(store, row_text(row, 0));
    int state = row_state_of(row, 1, false);
    database_count_bytes(store->database, sqlite3_column_int64(row, 2));
    sqlite3_reset(row);
    if (ties_exist(store)) {
        EXECUTE(store->database, "DELETE FROM unique_keys WHERE place = ?", as_integer(place));
    }
    lists_leave(store, place, state);
    rows_delete(store, (struct run){place, place});
    books_move(store, lane, state, ROW_ABSENT);
}
