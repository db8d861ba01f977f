/* The counters in `totals` and `queues`. A transaction changes them in memory, and writes them once at its end. */
#include "store/sqlite/state.h"

#include <stdlib.h>

static struct lane *add_lane(struct books *books, const struct queue *queue) {
    struct lane *lane = queue ? malloc(sizeof *lane) : NULL;
    if (!lane || !ring_push(&books->lanes, lane)) {
        free(lane);
        return NULL;
    }
    *lane = (struct lane){.queue = queue, .capacity = UNSET};
    return lane;
}

bool books_open(struct sqlite_store *store) {
    const struct catalog *catalog = store->io.setup.catalog;
    store->books.spare.queue = &catalog->queues[0];
    for (size_t i = 0; i < catalog->queue_count; i++) {
        const struct queue_settings *settings = ring_at(&store->io.setup.settings->queues, i);
        struct lane *lane = add_lane(&store->books, &catalog->queues[i]);
        if (!lane) {
            return false;
        }
        lane->share.weight = settings->weight;
        lane->capacity = settings->capacity;
        lane->concurrency = settings->concurrency;
        lane->rate = settings->rate;
        lane->served = settings->served;
    }
    return true;
}

void books_close(struct sqlite_store *store) {
    while (store->books.lanes.count > 0) {
        free(ring_pop(&store->books.lanes));
    }
    ring_free(&store->books.lanes);
}

struct lane *lane_named(struct sqlite_store *store, const char *name) {
    struct books *books = &store->books;
    for (size_t i = 0; i < books->lanes.count; i++) {
        struct lane *lane = ring_at(&books->lanes, i);
        if (strcmp(lane->queue->name, name) == 0) {
            return lane;
        }
    }
    struct lane *lane = add_lane(books, catalog_intern_queue(store->io.setup.catalog, name));
    if (!lane) {
        database_lack_memory(store->database);
    }
    return lane ? lane : &books->spare;
}

struct lane *lane_of(struct sqlite_store *store, const struct queue *queue) {
    return queue->index == UNLISTED_QUEUE ? lane_named(store, queue->name) : ring_at(&store->books.lanes, queue->index);
}

int64_t lane_unfinished(const struct lane *lane) {
    int64_t count = lane->jobs[STATE_RESERVED];
    for (int state = 0; state < MOONQ_STATE_DONE; state++) {
        count += lane->jobs[state];
    }
    return count;
}

static void read_totals(struct sqlite_store *store) {
    enum { SERIAL, SUBMITTED, SUCCEEDED, FAILED, CANCELLED, RETRIED, DROPPED, LAST_PLACE, CHUNKS, BACKLOG, KEPT };
    sqlite3_stmt *row =
        SELECT(store->database,
               "SELECT serial, submitted, succeeded, failed, cancelled, retried, dropped, last_place, chunks, "
               "EXISTS (SELECT * FROM backlog), done_bytes, done_measured, failed_bytes, failed_measured, "
               "cancelled_bytes, cancelled_measured FROM totals");
    if (!row) {
        database_fail(store->database, TROUBLE_LASTING, MOONQ_INVALID, "is damaged: its totals are missing");
        return;
    }
    store->books.serial = sqlite3_column_int64(row, SERIAL);
    store->books.totals = (struct store_stats){
        .submitted = (uint64_t)sqlite3_column_int64(row, SUBMITTED),
        .succeeded = (uint64_t)sqlite3_column_int64(row, SUCCEEDED),
        .failed = (uint64_t)sqlite3_column_int64(row, FAILED),
        .cancelled = (uint64_t)sqlite3_column_int64(row, CANCELLED),
        .retried = (uint64_t)sqlite3_column_int64(row, RETRIED),
        .dropped = (uint64_t)sqlite3_column_int64(row, DROPPED),
    };
    store->books.last_place = sqlite3_column_int64(row, LAST_PLACE);
    store->books.chunks = sqlite3_column_int64(row, CHUNKS);
    store->books.may_have_backlog = sqlite3_column_int(row, BACKLOG);
    for (int i = 0; i < FINAL_STATE_COUNT; i++) {
        store->books.kept[i].bytes = sqlite3_column_int64(row, KEPT + 2 * i);
        store->books.kept[i].measured_turn = sqlite3_column_int64(row, KEPT + 2 * i + 1);
    }
    store->books.changed = false;
}

static void read_lanes(struct sqlite_store *store) {
    enum { NAME, PAUSED, FIRST_STATE, BARRED_UNTIL = FIRST_STATE + ROW_STATE_COUNT, STAGED };
    for (size_t i = 0; i < store->books.lanes.count; i++) {
        struct lane *lane = ring_at(&store->books.lanes, i);
        memset(lane->jobs, 0, sizeof lane->jobs);
        lane->paused = false;
        lane->barred_until_ns = 0;
        lane->staged = 0;
        lane->changed = false;
    }
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT name, paused, scheduled, blocked, ready, running, done, failed, "
                                "cancelled, reserved, barred_until, staged FROM queues");
    for (; row; row = database_next(store->database, row)) {
        struct lane *lane = lane_named(store, row_text(row, NAME));
        lane->paused = sqlite3_column_int(row, PAUSED);
        lane->barred_until_ns = sqlite3_column_int64(row, BARRED_UNTIL);
        lane->staged = sqlite3_column_int64(row, STAGED);
        for (int state = 0; state < ROW_STATE_COUNT; state++) {
            lane->jobs[state] = sqlite3_column_int64(row, FIRST_STATE + state);
        }
    }
}

bool books_refresh(struct sqlite_store *store) {
    int64_t version = row_take_integer(SELECT(store->database, "PRAGMA data_version"), 0);
    if (version == store->books.version || store->database->trouble) {
        return false;
    }
    store->books.version = version;
    file_check_format(&store->file);
    read_totals(store);
    read_lanes(store);
    return true;
}

static void write_lane(struct database *database, struct lane *lane) {
    const int64_t *jobs = lane->jobs;
    EXECUTE(database, "REPLACE INTO queues VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", as_text(lane->queue->name),
            as_integer(lane->paused), as_integer(jobs[MOONQ_STATE_SCHEDULED]), as_integer(jobs[MOONQ_STATE_BLOCKED]),
            as_integer(jobs[MOONQ_STATE_READY]), as_integer(jobs[MOONQ_STATE_RUNNING]),
            as_integer(jobs[MOONQ_STATE_DONE]), as_integer(jobs[MOONQ_STATE_FAILED]),
            as_integer(jobs[MOONQ_STATE_CANCELLED]), as_integer(jobs[STATE_RESERVED]),
            as_integer(lane->barred_until_ns), as_integer(lane->staged));
    lane->changed = false;
}

static void write_totals(struct database *database, struct books *books) {
    const struct store_stats *totals = &books->totals;
    const struct kept_bytes *kept = books->kept;
    EXECUTE(database,
            "UPDATE totals SET last_place = ?, serial = ?, submitted = ?, succeeded = ?, failed = ?, cancelled = ?, "
            "retried = ?, dropped = ?, chunks = ?, done_bytes = ?, done_measured = ?, failed_bytes = ?, "
            "failed_measured = ?, cancelled_bytes = ?, cancelled_measured = ?",
            as_integer(books->last_place), as_integer(books->serial), as_integer((int64_t)totals->submitted),
            as_integer((int64_t)totals->succeeded), as_integer((int64_t)totals->failed),
            as_integer((int64_t)totals->cancelled), as_integer((int64_t)totals->retried),
            as_integer((int64_t)totals->dropped), as_integer(books->chunks), as_integer(kept[0].bytes),
            as_integer(kept[0].measured_turn), as_integer(kept[1].bytes), as_integer(kept[1].measured_turn),
            as_integer(kept[2].bytes), as_integer(kept[2].measured_turn));
    books->changed = false;
}

void books_write(struct sqlite_store *store) {
    struct books *books = &store->books;
    if (books->changed) {
        write_totals(store->database, books);
    }
    for (size_t i = 0; i < books->lanes.count; i++) {
        struct lane *lane = ring_at(&books->lanes, i);
        if (lane->changed) {
            write_lane(store->database, lane);
        }
    }
}

int64_t books_next_serial(struct sqlite_store *store) {
    store->books.changed = true;
    return ++store->books.serial;
}

void books_count_chunk(struct sqlite_store *store) {
    store->books.changed = true;
    store->books.chunks++;
}

static bool is_finished(int state) {
    return state >= MOONQ_STATE_DONE && state != STATE_RESERVED;
}

void books_move(struct sqlite_store *store, struct lane *lane, int from, int to) {
    struct store_stats *totals = &store->books.totals;
    if (from != ROW_ABSENT && lane->jobs[from] > 0) {
        lane->jobs[from]--;
    }
    if (to != ROW_ABSENT) {
        lane->jobs[to]++;
        totals->submitted += from == ROW_ABSENT || is_finished(from);
    }
    totals->succeeded += to == MOONQ_STATE_DONE;
    totals->failed += to == MOONQ_STATE_FAILED;
    totals->cancelled += to == MOONQ_STATE_CANCELLED;
    lane->changed = true;
    store->books.changed = true;
    store->transaction.stirred |= lane->served && (to == MOONQ_STATE_READY || to == MOONQ_STATE_SCHEDULED ||
                                                   (lane->concurrency > 0 && from == MOONQ_STATE_RUNNING));
    store->transaction.finished_count += is_finished(to);
    store->transaction.has_unposted |= is_finished(to);
}
