/* Cancelling, retrying, purging and pausing. A filter is worked through in order of arrival, a chunk at a time. So the
 * children that a job makes before its cancel come later, and are cancelled too. */
#include "store/sqlite/state.h"

/* ---- One job ---- */

static void await_holder(struct sqlite_store *store, struct store_query *query, int64_t holder) {
    process_notify(store, holder);
    query->start_wait_ns = max_i64(query->start_wait_ns, process_start_wait_ns(store, holder));
}

static void cancel(struct sqlite_store *store, struct store_query *query, const struct scan *match) {
    if (match->holder) {
        EXECUTE(store->database, "UPDATE held SET cancelling = 1 WHERE place = ?", as_integer(match->place));
        await_holder(store, query, match->holder);
    } else {
        row_cancel(store, match->place, match->state);
    }
    query->count++;
}

static void revive(struct sqlite_store *store, const struct scan *match, const moonq_job *job) {
    int state = job_constraints(job) ? MOONQ_STATE_BLOCKED : MOONQ_STATE_READY;
    lists_leave(store, match->place, match->state);
    EXECUTE(store->database,
            "UPDATE jobs SET state = ?, turn = ?, due_at = ?, finished_at = NULL, " FRESH_ATTEMPTS " WHERE place = ?",
            as_text(STATE_NAMES[state]), as_integer(books_next_serial(store)), as_integer(due_time_on_retry_ns(job)),
            as_integer(match->place));
    lists_enter(store, match->place, state);
    books_move(store, match->lane, match->state, state);
    if (job_constraints(job)) {
        ties_tie(store, match->place, job, false);
    }
}

static void retry(struct sqlite_store *store, struct store_query *query, const struct scan *match) {
    moonq_job *job = row_find_abridged(store, match->place);
    if (!job) {
        return;
    }
    const char *unique = job_constraints(job) ? job_constraints(job)->unique : NULL;
    struct key_holder holder;
    if (unique && holders_find(store, job->queue, unique, &holder) && holder.standing != HOLDER_HAS_FINISHED) {
        query->key_conflicts++;
        query->key_holder = holder.id;
    } else {
        revive(store, match, job);
        query->count++;
    }
    job_release(job);
}

/* The process that has prefetched a job finds that it has lost it. */
static void purge(struct sqlite_store *store, struct store_query *query, const struct scan *match) {
    if (match->holder) {
        await_holder(store, query, match->holder);
    }
    if (UNFINISHED_STATES >> match->state & 1) {
        row_purge(store, match->place, match->state);
    } else {
        row_erase(store, match->place);
    }
    query->count++;
}

bool order_take_early(struct sqlite_store *store, int64_t place) {
    struct store_query *order = store->transaction.order;
    if (!order || order->action == STORE_RETRY || !query_matches(store, order->filter, place)) {
        return false;
    }
    (order->action == STORE_PURGE ? row_purge : row_cancel)(store, place, MOONQ_STATE_BLOCKED);
    order->count++;
    return true;
}

/* ---- Bars ---- */

/* Workers would otherwise run each next chunk before the order has reached it. */
static void bar(struct sqlite_store *store, struct lane *lane) {
    lane->barred_until_ns = store->now.monotonic_ns + BAR_NS;
    lane->changed = true;
}

static void renew_bars(struct sqlite_store *store) {
    for (size_t i = 0; i < store->books.lanes.count; i++) {
        struct lane *lane = ring_at(&store->books.lanes, i);
        if (lane_is_barred(lane, store->now.monotonic_ns)) {
            bar(store, lane);
        }
    }
}

static void lift_bars(struct sqlite_store *store) {
    for (size_t i = 0; i < store->books.lanes.count; i++) {
        struct lane *lane = ring_at(&store->books.lanes, i);
        lane->changed |= lane->barred_until_ns != 0;
        store->transaction.stirred |= lane->barred_until_ns != 0;
        lane->barred_until_ns = 0;
    }
}

/* ---- A filter ---- */

typedef void (*job_action)(struct sqlite_store *store, struct store_query *query, const struct scan *match);

/* Stands for the last place that an order has dealt with, once only its share of the backlog is left. */
static const int64_t PAST_ALL_PLACES = INT64_MAX;

/* A job that has come to the filter's state since the order began, perhaps through the order itself, is no match.
 * `position.minor` is the serial of that moment. */
static bool is_newcomer(struct sqlite_store *store, const struct store_query *query, int64_t place) {
    return query->filter->has_state && ties_exist(store) &&
           row_take_integer(SELECT(store->database, "SELECT turn > ? FROM jobs WHERE place = ?",
                                   as_integer((int64_t)query->position.minor), as_integer(place)),
                            false);
}

static enum step act_on_matches(struct sqlite_store *store, struct store_query *query, unsigned states,
                                job_action act) {
    struct scan scan = scan_open(store, query->filter, states, &query->errand.looked_at);
    while (scan_next(store, &scan)) {
        if (UNFINISHED_STATES >> scan.state & 1) {
            bar(store, scan.lane);
        }
        if (query->action != STORE_CANCEL && backlog_needs(store, scan.place)) {
            return STEP_WAITS;
        }
        if (!is_newcomer(store, query, scan.place)) {
            act(store, query, &scan);
            ties_release(store);
        }
    }
    if (scan.step == STEP_FINISHED) {
        query->errand.looked_at = PAST_ALL_PLACES;
        lift_bars(store);
    }
    return scan.step;
}

static bool has_finished_own_backlog(struct sqlite_store *store, const struct store_query *query) {
    return query->errand.serial == 0 || backlog_run_for(store, query->errand.serial);
}

/* A cascade that is under way is finished first, so that a retry or purge of failed jobs finds them all. */
static enum step work_through(struct sqlite_store *store, struct store_query *query, unsigned states, job_action act) {
    if (!query->errand.is_prepared) {
        if (query->action != STORE_CANCEL && !query->filter->has_id && backlog_has_unowned(store)) {
            return STEP_WAITS;
        }
        query->errand.is_prepared = true;
        query->position.minor = (uint64_t)store->books.serial;
        query->code = query_check_id(store, query->filter);
    } else if (query->action != STORE_RETRY && query->errand.looked_at != PAST_ALL_PLACES) {
        renew_bars(store);
    }
    store->transaction.order = query;
    enum step step = has_finished_own_backlog(store, query) ? STEP_FINISHED : STEP_CONTINUES;
    if (step == STEP_FINISHED && query->errand.looked_at != PAST_ALL_PLACES) {
        step = act_on_matches(store, query, states, act);
    }
    if (step == STEP_FINISHED && !has_finished_own_backlog(store, query)) {
        step = STEP_CONTINUES;
    }
    store->transaction.order = NULL;
    return step;
}

static void set_paused(struct sqlite_store *store, struct store_query *query) {
    struct lane *lane = lane_of(store, query->queue);
    lane->paused = query->action == STORE_PAUSE;
    lane->changed = true;
    query->start_wait_ns = lane->paused ? process_longest_start_wait_ns(store, lane) : 0;
    store->transaction.stirred = !lane->paused;
}

enum step order_carry_out(struct sqlite_store *store, struct store_query *query) {
    switch (query->action) {
    case STORE_WRITE_STEP:
        return attempts_answer(store, query);
    case STORE_ENROL_SCHEDULE:
        timetable_enrol(store, query);
        return STEP_FINISHED;
    case STORE_CANCEL:
        return work_through(store, query, UNFINISHED_STATES, cancel);
    case STORE_RETRY:
        return work_through(store, query, 1U << MOONQ_STATE_FAILED, retry);
    case STORE_PURGE:
        return work_through(store, query, ANY_STATE & ~(1U << MOONQ_STATE_RUNNING), purge);
    default:
        set_paused(store, query);
        return STEP_FINISHED;
    }
}

void order_close(struct sqlite_store *store, const struct store_query *query) {
    lockfile_release(&store->file.lockfile, query->errand.serial);
}
