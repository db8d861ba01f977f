/* What no request asks for, and only time brings about. */
#include "store/sqlite/state.h"

enum { PLACE, QUEUE, TIME, PAYLOAD_SIZE, TURN };

static sqlite3_stmt *select_scheduled(struct sqlite_store *store) {
    lists_flush(store);
    return SELECT(store->database, "SELECT scheduled.place, queue, scheduled.due_at FROM scheduled CROSS JOIN jobs "
                                   "ON jobs.place = scheduled.place ORDER BY scheduled.due_at, scheduled.place");
}

int64_t upkeep_next_due_ns(struct sqlite_store *store) {
    sqlite3_stmt *row = select_scheduled(store);
    int64_t due_ns = row ? time_later(sqlite3_column_int64(row, TIME), 0) : NEVER;
    sqlite3_reset(row);
    return due_ns;
}

static void ready_due_jobs(struct sqlite_store *store) {
    int64_t place = 0;
    int64_t due_ns = 0;
    sqlite3_stmt *row = select_scheduled(store);
    for (int count = 0; row && count < STRIDE && sqlite3_column_int64(row, TIME) <= store->now.wall_ns; count++) {
        place = sqlite3_column_int64(row, PLACE);
        due_ns = sqlite3_column_int64(row, TIME);
        books_move(store, lane_named(store, row_text(row, QUEUE)), MOONQ_STATE_SCHEDULED, MOONQ_STATE_READY);
        EXECUTE(store->database, "UPDATE OR FAIL jobs SET state = 'ready', turn = ? WHERE place = ?",
                as_integer(books_next_serial(store)), as_integer(place));
        lists_enter(store, place, MOONQ_STATE_READY);
        row = database_next(store->database, row);
    }
    sqlite3_reset(row);
    if (place != 0) {
        EXECUTE(store->database, "DELETE FROM scheduled WHERE (due_at, place) <= (?, ?)", as_integer(due_ns),
                as_integer(place));
    }
}

void upkeep_before_claims(struct sqlite_store *store) {
    for (int64_t process; (process = process_find_lapsed(store));) {
        process_recover(store, process);
    }
    ties_release(store);
    ready_due_jobs(store);
    lists_flush(store);
}

/* The finished jobs of one state, from the oldest, for as long as `keep` has no room for them. */
struct surplus {
    sqlite3_stmt *row;
    int64_t over_count;
    int64_t kept_after_ns;
};

/* A client trims nothing, because its configuration may say nothing of `keep`. */
static struct surplus find_surplus(struct sqlite_store *store, moonq_state state) {
    const struct settings *settings = store->setup.settings;
    struct keep keep = settings_keep(settings, (moonq_state)state);
    int64_t count = 0;
    for (size_t i = 0; i < store->books.lanes.count && store->works; i++) {
        count += ((const struct lane *)ring_at(&store->books.lanes, i))->jobs[state];
    }
    struct surplus surplus = {NULL, count - keep.count, store->now.wall_ns - keep.age_ns};
    if (count > 0) {
        surplus.row =
            SELECT(store->database,
                   "SELECT finished.place, queue, finished_at, payload_size, finished.turn FROM finished "
                   "CROSS JOIN jobs ON jobs.place = finished.place WHERE finished.state = ? ORDER BY finished.turn",
                   as_text(STATE_NAMES[state]));
    }
    return surplus;
}

static bool has_surplus(const struct surplus *surplus) {
    return surplus->row &&
           (surplus->over_count > 0 || sqlite3_column_int64(surplus->row, TIME) <= surplus->kept_after_ns);
}

/* It keeps up with the jobs that the transaction has finished, and gains a stride on any backlog. */
static bool trim(struct sqlite_store *store, moonq_state state) {
    struct surplus surplus = find_surplus(store, state);
    size_t most = store->transaction.finished_count + STRIDE;
    int64_t bytes = 0;
    int64_t last_turn = 0;
    struct run run = {0};
    for (size_t count = 0; count < most && bytes < STRIDE_BYTES && has_surplus(&surplus); count++) {
        bytes += count < store->transaction.finished_count ? 0 : sqlite3_column_int(surplus.row, PAYLOAD_SIZE);
        last_turn = sqlite3_column_int64(surplus.row, TURN);
        books_move(store, lane_named(store, row_text(surplus.row, QUEUE)), (int)state, ROW_ABSENT);
        rows_delete(store, run_add(&run, sqlite3_column_int64(surplus.row, PLACE)));
        surplus.over_count--;
        surplus.row = database_next(store->database, surplus.row);
    }
    bool has_more = has_surplus(&surplus);
    sqlite3_reset(surplus.row);
    rows_delete(store, run);
    if (last_turn != 0) {
        EXECUTE(store->database, "DELETE FROM finished WHERE state = ? AND turn <= ?", as_text(STATE_NAMES[state]),
                as_integer(last_turn));
    }
    return has_more;
}

static bool has_expired_key(struct sqlite_store *store) {
    return row_take_integer(
        SELECT(store->database, "SELECT 1 FROM unique_keys WHERE held_until <= ?", as_integer(store->now.wall_ns)),
        false);
}

bool upkeep_trim(struct sqlite_store *store) {
    bool more =
        has_expired_key(store) &&
        EXECUTE(store->database,
                "DELETE FROM unique_keys WHERE place IN (SELECT place FROM unique_keys WHERE held_until <= ? LIMIT ?)",
                as_integer(store->now.wall_ns), as_integer(STRIDE)) == STRIDE;
    for (int state = MOONQ_STATE_DONE; state < STATE_COUNT; state++) {
        more |= trim(store, (moonq_state)state);
    }
    return more;
}

bool upkeep_is_due(struct sqlite_store *store) {
    bool is_due =
        upkeep_next_due_ns(store) <= store->now.wall_ns || process_find_lapsed(store) || has_expired_key(store);
    for (int state = MOONQ_STATE_DONE; state < STATE_COUNT && !is_due; state++) {
        struct surplus surplus = find_surplus(store, (moonq_state)state);
        is_due = has_surplus(&surplus);
    }
    return is_due;
}
