/* How long ready jobs have been waiting. */
#include "store/sqlite/state.h"

/* Looks at the first job of each priority, from the lowest, because those are the ones that starve. */
static int64_t oldest_listed_ns(struct sqlite_store *store, const struct lane *lane, bool suspect) {
    int64_t oldest_ns = NEVER;
    int64_t rank = INT64_MAX;
    for (int i = 0; i < PRIORITIES_SEARCHED_FOR_AGE; i++) {
        sqlite3_stmt *row =
            SELECT(store->database,
                   "SELECT max(due_at, enqueued_at), rank FROM ready CROSS JOIN jobs ON jobs.place = ready.place "
                   "WHERE ready.queue = ?1 AND ready.suspect = ?2 AND "
                   "rank = (SELECT max(rank) FROM ready WHERE queue = ?1 AND suspect = ?2 AND rank < ?3) "
                   "ORDER BY ready.turn",
                   as_text(lane->queue->name), as_integer(suspect), as_integer(rank));
        if (!row) {
            break;
        }
        rank = sqlite3_column_int64(row, 1);
        oldest_ns = min_i64(oldest_ns, row_take_integer(row, NEVER));
    }
    return oldest_ns;
}

static int64_t oldest_reserved_ns(struct sqlite_store *store, const struct lane *lane) {
    return row_take_integer(SELECT(store->database,
                                   "SELECT max(due_at, enqueued_at) FROM held CROSS JOIN jobs USING (place) "
                                   "WHERE queue = ? AND state = 'ready' ORDER BY 1 LIMIT 1",
                                   as_text(lane->queue->name)),
                            NEVER);
}

int64_t ages_oldest_ready_ns(struct sqlite_store *store, const struct lane *lane) {
    int64_t oldest_ns = lane->jobs[STATE_RESERVED] > 0 ? oldest_reserved_ns(store, lane) : NEVER;
    if (lane->jobs[MOONQ_STATE_READY] > 0) {
        oldest_ns = min_i64(oldest_ns, oldest_listed_ns(store, lane, true));
        oldest_ns = min_i64(oldest_ns, oldest_listed_ns(store, lane, false));
    }
    return oldest_ns == NEVER ? 0 : oldest_ns;
}
