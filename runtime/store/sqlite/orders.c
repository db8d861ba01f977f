/* Cancelling, retrying, purging and pausing. A filter is worked through in order of arrival, a chunk at a time. So the
 * children that a job makes before its cancel come later, and are cancelled too. */
#include "store/sqlite/state.h"

/* ---- One job ---- */

static void await_holder(struct sqlite_store *store, struct store_command *command, int64_t holder) {
    process_notify(store, holder);
    command->start_wait_ns = max_i64(command->start_wait_ns, process_start_wait_ns(store, holder));
}

static void cancel(struct sqlite_store *store, struct store_command *command, const struct scan *match) {
    if (match->holder) {
        EXECUTE(store->database, "UPDATE held SET cancelling = 1 WHERE place = ?", as_integer(match->place));
        await_holder(store, command, match->holder);
    } else {
        row_cancel(store, match->place, match->state);
    }
    command->bulk.count++;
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

static void retry(struct sqlite_store *store, struct store_command *command, const struct scan *match) {
    moonq_job *job = row_find_abridged(store, match->place);
    if (!job) {
        return;
    }
    const char *unique = job_constraints(job) ? job_constraints(job)->unique : NULL;
    struct unique_owner holder;
    if (unique && holders_find(store, job->queue, unique, &holder) && holder.status != OWNER_HAS_FINISHED) {
        command->bulk.key_conflicts++;
        command->bulk.unique_owner = holder.id;
    } else {
        revive(store, match, job);
        command->bulk.count++;
    }
    job_release(job);
}

/* The process that has prefetched a job finds that it has lost it. */
static void purge(struct sqlite_store *store, struct store_command *command, const struct scan *match) {
    if (match->holder) {
        await_holder(store, command, match->holder);
    }
    if (UNFINISHED_STATES >> match->state & 1) {
        row_purge(store, match->place, match->state);
    } else {
        row_erase(store, match->place);
    }
    command->bulk.count++;
}

bool order_take_early(struct sqlite_store *store, int64_t place) {
    struct store_command *order = store->transaction.order;
    if (!order || order->kind == STORE_RETRY || !query_matches(store, order->bulk.filter, place)) {
        return false;
    }
    (order->kind == STORE_PURGE ? row_purge : row_cancel)(store, place, MOONQ_STATE_BLOCKED);
    order->bulk.count++;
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

typedef void (*job_action)(struct sqlite_store *store, struct store_command *command, const struct scan *match);

/* Stands for the last place that an order has dealt with, once only its share of the backlog is left. */
static const int64_t PAST_ALL_PLACES = INT64_MAX;

/* A job that has come to the filter's state since the order began, perhaps through the order itself, is no match. */
static bool is_newcomer(struct sqlite_store *store, const struct store_command *command, int64_t place) {
    return command->bulk.filter->has_state && ties_exist(store) &&
           row_take_integer(SELECT(store->database, "SELECT turn > ? FROM jobs WHERE place = ?",
                                   as_integer(sqlite_request_of(&command->request)->first_serial), as_integer(place)),
                            false);
}

static enum step act_on_matches(struct sqlite_store *store, struct store_command *command, unsigned states,
                                job_action act) {
    struct scan scan = scan_open(store, command->bulk.filter, states, &sqlite_request_of(&command->request)->cursor);
    while (scan_next(store, &scan)) {
        if (UNFINISHED_STATES >> scan.state & 1) {
            bar(store, scan.lane);
        }
        if (command->kind != STORE_CANCEL && backlog_needs(store, scan.place)) {
            return STEP_WAITS;
        }
        if (!is_newcomer(store, command, scan.place)) {
            act(store, command, &scan);
            ties_release(store);
        }
    }
    if (scan.step == STEP_FINISHED) {
        sqlite_request_of(&command->request)->cursor = PAST_ALL_PLACES;
        lift_bars(store);
    }
    return scan.step;
}

static bool has_finished_own_backlog(struct sqlite_store *store, const struct store_command *command) {
    return sqlite_request_of(&command->request)->command_number == 0 ||
           backlog_run_for(store, sqlite_request_of(&command->request)->command_number);
}

/* A cascade that is under way is finished first, so that a retry or purge of failed jobs finds them all. */
static enum step work_through(struct sqlite_store *store, struct store_command *command, unsigned states,
                              job_action act) {
    if (!command->request.has_begun) {
        if (command->kind != STORE_CANCEL && !command->bulk.filter->has_id && backlog_has_unowned(store)) {
            return STEP_WAITS;
        }
        command->request.has_begun = true;
        sqlite_request_of(&command->request)->first_serial = store->books.serial;
        command->request.code = query_check_id(store, command->bulk.filter);
    } else if (command->kind != STORE_RETRY && sqlite_request_of(&command->request)->cursor != PAST_ALL_PLACES) {
        renew_bars(store);
    }
    store->transaction.order = command;
    enum step step = has_finished_own_backlog(store, command) ? STEP_FINISHED : STEP_CONTINUES;
    if (step == STEP_FINISHED && sqlite_request_of(&command->request)->cursor != PAST_ALL_PLACES) {
        step = act_on_matches(store, command, states, act);
    }
    if (step == STEP_FINISHED && !has_finished_own_backlog(store, command)) {
        step = STEP_CONTINUES;
    }
    store->transaction.order = NULL;
    return step;
}

static void set_paused(struct sqlite_store *store, struct store_command *command) {
    struct lane *lane = lane_of(store, command->queue);
    lane->paused = command->kind == STORE_PAUSE;
    lane->changed = true;
    command->start_wait_ns = lane->paused ? process_longest_start_wait_ns(store, lane) : 0;
    store->transaction.stirred = !lane->paused;
}

enum step order_carry_out(struct sqlite_store *store, struct store_command *command) {
    switch (command->kind) {
    case STORE_WRITE_STEP:
        attempts_write_step(store, command);
        return STEP_FINISHED;
    case STORE_REGISTER_SCHEDULE:
        timetable_enrol(store, command);
        return STEP_FINISHED;
    case STORE_CANCEL:
        return work_through(store, command, UNFINISHED_STATES, cancel);
    case STORE_RETRY:
        return work_through(store, command, 1U << MOONQ_STATE_FAILED, retry);
    case STORE_PURGE:
        return work_through(store, command, ANY_STATE & ~(1U << MOONQ_STATE_RUNNING), purge);
    default:
        set_paused(store, command);
        return STEP_FINISHED;
    }
}

void order_close(struct sqlite_store *store, const struct store_command *command) {
    lockfile_release(&store->file.lockfile, sqlite_request_of(&command->request)->command_number);
}
