/* Deleting the finished jobs that `keep` has no room for, and the unique keys whose time is over. */
#include "store/sqlite/state.h"

enum { PLACE, QUEUE, FINISHED_AT, WEIGHT, TURN };

static struct kept_bytes *kept_bytes_of(struct sqlite_store *store, int state) {
    return &store->books.kept[state - MOONQ_STATE_DONE];
}

/* The jobs of a final state that finished after a turn, from the oldest. */
#define FINISHED_AFTER                                                                                                 \
    "FROM finished CROSS JOIN jobs ON jobs.place = finished.place WHERE finished.state = ? AND finished.turn > ? "     \
    "ORDER BY finished.turn"

static sqlite3_stmt *select_finished(struct sqlite_store *store, moonq_state state, int64_t turn) {
    return SELECT(store->database,
                  "SELECT finished.place, queue, finished_at, " ROW_WEIGHT ", finished.turn " FINISHED_AFTER,
                  as_text(STATE_NAMES[state]), as_integer(turn));
}

/* A client counts none and so trims none, because its configuration may say nothing of `keep`. */
static int64_t count_trimmable(const struct sqlite_store *store, moonq_state state) {
    int64_t count = 0;
    for (size_t i = 0; i < store->books.lanes.count && store->works; i++) {
        count += ((const struct lane *)ring_at(&store->books.lanes, i))->jobs[state];
    }
    return count;
}

/* A transaction keeps up with the jobs that it has finished, and gains a stride on any that are left from before. */
static size_t most_at_once(const struct sqlite_store *store) {
    return store->transaction.finished_count + STRIDE;
}

/* ---- Sizes ---- */

static bool size_matters(const struct sqlite_store *store, moonq_state state) {
    return count_trimmable(store, state) > 0 && settings_keep(store->io.setup.settings, state).bytes < KEEP_ANY_BYTES;
}

static bool has_unmeasured(struct sqlite_store *store, moonq_state state) {
    return size_matters(store, state) && select_finished(store, state, kept_bytes_of(store, (int)state)->measured_turn);
}

static void measure(struct sqlite_store *store, moonq_state state) {
    enum { COUNT, BYTES, LAST_TURN };
    struct kept_bytes *kept = kept_bytes_of(store, (int)state);
    int64_t most = (int64_t)most_at_once(store);
    sqlite3_stmt *row = SELECT(store->database,
                               "SELECT count(*), sum(weight), max(turn) FROM (SELECT " ROW_WEIGHT
                               " AS weight, finished.turn " FINISHED_AFTER " LIMIT ?)",
                               as_text(STATE_NAMES[state]), as_integer(kept->measured_turn), as_integer(most));
    if (row && sqlite3_column_int64(row, COUNT) > 0) {
        kept->bytes += sqlite3_column_int64(row, BYTES);
        kept->measured_turn = sqlite3_column_int64(row, LAST_TURN);
        store->books.changed = true;
        store->transaction.leaves_work |= sqlite3_column_int64(row, COUNT) == most;
    }
    sqlite3_reset(row);
}

static void subtract(struct sqlite_store *store, int state, int64_t turn, int64_t weight) {
    struct kept_bytes *kept = kept_bytes_of(store, state);
    if (turn <= kept->measured_turn) {
        kept->bytes = max_i64(kept->bytes - weight, 0);
        store->books.changed = true;
    }
}

void keep_note_leaving(struct sqlite_store *store, int64_t place, int state) {
    if (!state_is_final((moonq_state)state) || kept_bytes_of(store, state)->bytes == 0) {
        return;
    }
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT turn, " ROW_WEIGHT " FROM jobs WHERE place = ?", as_integer(place));
    if (row) {
        subtract(store, state, sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1));
    }
    sqlite3_reset(row);
}

/* ---- Jobs ---- */

/* The finished jobs of one state, from the oldest, for as long as `keep` has no room for them. */
struct surplus {
    sqlite3_stmt *row;
    moonq_state state;
    struct keep keep;
    int64_t count;
};

static struct surplus find_surplus(struct sqlite_store *store, moonq_state state) {
    struct surplus surplus = {NULL, state, settings_keep(store->io.setup.settings, state),
                              count_trimmable(store, state)};
    surplus.row = surplus.count > 0 ? select_finished(store, state, 0) : NULL;
    return surplus;
}

static bool has_surplus(struct sqlite_store *store, const struct surplus *surplus) {
    const struct keep *keep = &surplus->keep;
    if (!surplus->row) {
        return false;
    }
    bool is_old =
        keep->age_ns != NEVER && sqlite3_column_int64(surplus->row, FINISHED_AT) <= store->now.wall_ns - keep->age_ns;
    return (is_old || surplus->count > keep->count || kept_bytes_of(store, (int)surplus->state)->bytes > keep->bytes) &&
           !backlog_needs(store, sqlite3_column_int64(surplus->row, PLACE));
}

static void count_dropped(struct sqlite_store *store, moonq_state state) {
    store->books.totals.dropped += state == MOONQ_STATE_FAILED;
    store->transaction.dropped_count += state == MOONQ_STATE_FAILED;
}

static void trim(struct sqlite_store *store, moonq_state state) {
    struct surplus surplus = find_surplus(store, state);
    int64_t bytes = 0;
    int64_t last_turn = 0;
    struct run run = {0};
    for (size_t count = 0; count < most_at_once(store) && bytes < STRIDE_BYTES && has_surplus(store, &surplus);
         count++) {
        int64_t weight = sqlite3_column_int64(surplus.row, WEIGHT);
        bytes += weight;
        last_turn = sqlite3_column_int64(surplus.row, TURN);
        subtract(store, (int)state, last_turn, weight);
        count_dropped(store, state);
        books_move(store, lane_named(store, row_text(surplus.row, QUEUE)), (int)state, ROW_ABSENT);
        rows_delete(store, run_add(&run, sqlite3_column_int64(surplus.row, PLACE)));
        surplus.count--;
        surplus.row = database_next(store->database, surplus.row);
    }
    store->transaction.leaves_work |= has_surplus(store, &surplus);
    sqlite3_reset(surplus.row);
    rows_delete(store, run);
    if (last_turn != 0) {
        EXECUTE(store->database, "DELETE FROM finished WHERE state = ? AND turn <= ?", as_text(STATE_NAMES[state]),
                as_integer(last_turn));
    }
}

/* ---- Keys ---- */

static sqlite3_stmt *select_expired_keys(struct sqlite_store *store) {
    return SELECT(store->database,
                  "SELECT place, (SELECT " ROW_WEIGHT " FROM finished_holders WHERE place = unique_keys.place) "
                  "FROM unique_keys WHERE held_until <= ?",
                  as_integer(store->now.wall_ns));
}

static void free_expired_keys(struct sqlite_store *store) {
    int64_t bytes = 0;
    sqlite3_stmt *row = select_expired_keys(store);
    for (int count = 0; row && count < STRIDE && bytes < STRIDE_BYTES; count++) {
        bytes += sqlite3_column_int64(row, 1);
        EXECUTE(store->database, "DELETE FROM unique_keys WHERE place = ?", as_integer(sqlite3_column_int64(row, 0)));
        row = database_next(store->database, row);
    }
    store->transaction.leaves_work |= row != NULL;
    sqlite3_reset(row);
}

void keep_trim(struct sqlite_store *store) {
    free_expired_keys(store);
    key_records_trim(store);
    for (int state = MOONQ_STATE_DONE; state < STATE_COUNT; state++) {
        if (size_matters(store, (moonq_state)state)) {
            measure(store, (moonq_state)state);
        }
        trim(store, (moonq_state)state);
    }
}

bool keep_is_due(struct sqlite_store *store) {
    bool is_due = select_expired_keys(store) || key_records_need_trimming(store);
    for (int state = MOONQ_STATE_DONE; state < STATE_COUNT && !is_due; state++) {
        struct surplus surplus = find_surplus(store, (moonq_state)state);
        is_due = has_surplus(store, &surplus) || has_unmeasured(store, (moonq_state)state);
    }
    return is_due;
}
