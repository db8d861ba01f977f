/* Rate limits, from each queue's recent starts. Starts are timed on the monotonic clock, so that a step of the wall
 * clock allows no burst. */
#include "store/sqlite/operations.h"

enum { NUMBER, BOOT, STEADY_AT, WALL_AT };

/* The monotonic time of a start. For a start from before the machine restarted, it is worked out from the wall time. */
static int64_t time_of(const struct sqlite_store *store, sqlite3_stmt *row) {
    if (sqlite3_column_int64(row, BOOT) == store->boot) {
        return sqlite3_column_int64(row, STEADY_AT);
    }
    return min_i64(0, store->now.monotonic_ns - (store->now.wall_ns - max_i64(sqlite3_column_int64(row, WALL_AT), 0)));
}

static int64_t last_number(struct sqlite_store *store, const struct queue_state *queue) {
    return SELECT_INTEGER(store->database, "SELECT number FROM starts WHERE queue = ? ORDER BY number DESC",
                          as_text(queue->info->name));
}

/* Deletes up to a chunk of the starts that are too old. Returns how many are left, and the time of the oldest. */
static int64_t forget_old(struct sqlite_store *store, const struct queue_state *queue, int64_t *oldest_ns) {
    int64_t last = last_number(store, queue);
    int64_t forgotten = 0;
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT number, boot, steady_at, wall_at FROM starts WHERE queue = ? ORDER BY number",
               as_text(queue->info->name));
    for (int count = 0; row && count < CHUNK_ROWS &&
                        (time_of(store, row) <= store->now.monotonic_ns - queue->rate.period_ns ||
                         sqlite3_column_int64(row, NUMBER) <= last - queue->rate.count);
         count++) {
        forgotten = sqlite3_column_int64(row, NUMBER);
        row = database_next(store->database, row);
    }
    *oldest_ns = row ? time_of(store, row) : NEVER;
    int64_t count = row ? last - row_take_integer(row, 0) + 1 : 0;
    if (forgotten != 0) {
        EXECUTE(store->database, "DELETE FROM starts WHERE queue = ? AND number <= ?", as_text(queue->info->name),
                as_integer(forgotten));
    }
    return count;
}

int64_t rate_quota(struct sqlite_store *store, const struct queue_state *queue, int64_t *next_ns) {
    int64_t oldest_ns;
    int64_t quota = queue->rate.count - forget_old(store, queue, &oldest_ns);
    if (quota <= 0) {
        *next_ns = min_i64(*next_ns, time_after(oldest_ns, queue->rate.period_ns));
    }
    return quota;
}

void rate_count_start(struct sqlite_store *store, const struct queue_state *queue) {
    EXECUTE(store->database, "INSERT OR FAIL INTO starts VALUES (?, ?, ?, ?, ?)", as_text(queue->info->name),
            as_integer(last_number(store, queue) + 1), as_integer(store->boot), as_integer(store->now.monotonic_ns),
            as_integer(store->now.wall_ns));
}
