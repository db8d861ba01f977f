/* Finding the jobs that match a filter. An id or a tag has an index; any other filter costs a pass over the jobs. */
#include "store/sqlite/batches.h"

/* Rows that do not match are given too, without a state, so that a filter which matches little can stop for a chunk. */
#define SELECT_MATCHES(source, condition)                                                                              \
    "SELECT place, CASE WHEN instr(?4, state) AND (?5 IS NULL OR queue = ?5) AND (?6 IS NULL OR task = ?6) "           \
    "THEN state END FROM jobs " source " WHERE " condition " AND place > ?3 ORDER BY place"

enum { PLACE, STATE };

struct scan scan_open(struct sqlite_store *store, const moonq_filter *filter, unsigned states, int64_t *last_place) {
    static const char BY_ID[] = SELECT_MATCHES("", "id = ?1 AND (?2 IS NULL OR tag = ?2)");
    static const char BY_TAG[] = SELECT_MATCHES("INDEXED BY tagged_jobs", "tag = ?2");
    static const char BY_PASS[] = SELECT_MATCHES("NOT INDEXED", "true");
    struct match_arguments *arguments = &store->match_arguments;
    states &= filter->has_state ? 1U << filter->state : ANY_STATE;
    char *end = stpcpy(arguments->states, states & UNFINISHED_STATES ? STAGED " " : "");
    for (int state = 0; state < STATE_COUNT; state++) {
        if (states >> state & 1) {
            end = stpcpy(stpcpy(end, STATE_NAMES[state]), " ");
        }
    }
    id_format(filter->id, arguments->id);
    const char *text = filter->tag[0] ? BY_TAG : BY_PASS;
    sqlite3_stmt *row =
        SELECT(store->database, filter->has_id ? BY_ID : text, as_text(arguments->id), as_name(filter->tag),
               as_integer(*last_place), as_text(arguments->states), as_name(filter->queue), as_name(filter->task));
    return (struct scan){row, last_place};
}

static bool describe_match(struct sqlite_store *store, struct scan *scan) {
    enum { QUEUE, HOLDER };
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT queue, (SELECT holder FROM held WHERE place = ?1) FROM jobs WHERE place = ?1",
               as_integer(scan->place));
    if (!row) {
        return false;
    }
    scan->lane = lane_named(store, row_text(row, QUEUE));
    scan->holder = sqlite3_column_int64(row, HOLDER);
    scan->state = row_state_of(scan->row, STATE, scan->holder != 0);
    sqlite3_reset(row);
    return true;
}

static void pass_row(struct sqlite_store *store, struct scan *scan) {
    *scan->last_place = scan->place;
    scan->row = database_next(store->database, scan->row);
}

bool scan_next(struct sqlite_store *store, struct scan *scan) {
    if (scan->place != 0) {
        pass_row(store, scan);
    }
    for (; scan->row && !chunk_is_full(store->database); pass_row(store, scan)) {
        scan->place = sqlite3_column_int64(scan->row, PLACE);
        if (sqlite3_column_type(scan->row, STATE) == SQLITE_NULL) {
            continue;
        }
        if (strcmp(row_text(scan->row, STATE), STAGED) != 0) {
            return describe_match(store, scan);
        }
        if (batch_at(store, scan->place).phase != BATCH_STAGING) {
            scan->step = STEP_WAITS;
            return false;
        }
    }
    scan->step = scan->row ? STEP_CONTINUES : STEP_FINISHED;
    return false;
}

bool query_matches(struct sqlite_store *store, const moonq_filter *filter, int64_t place) {
    moonq_job *job = row_find_abridged(store, place);
    bool matches = job && filter_matches(filter, job);
    job_release(job);
    return matches;
}

moonq_code query_check_id(struct sqlite_store *store, const moonq_filter *filter) {
    if (!filter->has_id) {
        return MOONQ_OK;
    }
    int64_t place = row_place_of(store, filter->id);
    bool exists = place != 0 && batch_at(store, place).phase != BATCH_STAGING;
    return exists ? MOONQ_OK : MOONQ_NOT_FOUND;
}
