/* Finding and counting jobs. A filter that has an id costs one lookup; most others cost a pass over every job. */
#include "store/memory/state.h"

#include <stdlib.h>

enum {
    ANY_STATE = (1 << STATE_COUNT) - 1,
    UNFINISHED_STATES = (1 << MOONQ_STATE_DONE) - 1,
    FAILED_STATE = 1 << MOONQ_STATE_FAILED,
};

static moonq_job *next_candidate(const struct memory_store *store, const moonq_filter *filter, moonq_job *previous) {
    if (filter->has_id) {
        return previous ? NULL : (moonq_job *)id_table_find(&store->index, filter->id);
    }
    return (moonq_job *)id_table_next(&store->index, previous ? &previous->entry : NULL);
}

/* The match after `previous`, or with NULL the first, among the states whose bits are set in `states`. */
static moonq_job *next_match(const struct memory_store *store, const moonq_filter *filter, unsigned states,
                             moonq_job *previous) {
    moonq_job *job = next_candidate(store, filter, previous);
    while (job && !((states >> job->state & 1) && filter_matches(filter, job))) {
        job = next_candidate(store, filter, job);
    }
    return job;
}

static struct list_cursor position_of(const moonq_job *job) {
    return (struct list_cursor){(uint64_t)job->enqueued_ns, job->entry.id.sequence};
}

static int compare_positions(struct list_cursor left, struct list_cursor right) {
    if (left.major != right.major) {
        return left.major < right.major ? -1 : 1;
    }
    return (left.minor > right.minor) - (left.minor < right.minor);
}

static int compare_age(const void *one, const void *other) {
    return compare_positions(position_of(*(const moonq_job *const *)one),
                             position_of(*(const moonq_job *const *)other));
}

/* Nothing has been taken out of the ring, so it is a plain array. A `limit` of 0 keeps all. */
static void keep_oldest(struct ring *jobs, size_t limit) {
    if (jobs->count > 1) {
        qsort(jobs->items, jobs->count, sizeof *jobs->items, compare_age);
    }
    if (limit > 0 && jobs->count > limit) {
        jobs->count = limit;
    }
}

static void sort_by_age(void *jobs) {
    keep_oldest(jobs, 0);
}

/* Fills an empty ring with the matches, so that the caller may then change the index. A list with a
 * limit holds at most twice that many, and passes over all that are younger than those that it has kept. `list` is NULL
 * for a command. */
static bool gather(const struct memory_store *store, const moonq_filter *filter, const struct read_list *list,
                   unsigned states, struct ring *jobs) {
    size_t limit = list ? list->found.limit : 0;
    const moonq_job *youngest = NULL;
    for (moonq_job *job = NULL; (job = next_match(store, filter, states, job));) {
        if ((list && compare_positions(position_of(job), list->cursor) <= 0) ||
            (youngest && compare_positions(position_of(job), position_of(youngest)) > 0)) {
            continue;
        }
        if (!ring_push(jobs, job)) {
            return false;
        }
        if (limit > 0 && jobs->count / 2 >= limit) {
            keep_oldest(jobs, limit);
            youngest = ring_at(jobs, limit - 1);
        }
    }
    if (limit > 0) {
        keep_oldest(jobs, limit);
    }
    return true;
}

static moonq_code take_snapshots(struct memory_store *store, const struct ring *matches, struct store_read *read) {
    struct job_list *found = &read->list.found;
    found->jobs = calloc(matches->count + 1, sizeof(moonq_job *));
    if (!found->jobs) {
        return error_no_memory(read->request.error);
    }
    while (found->count < matches->count && !job_list_has_max_bytes(found)) {
        moonq_job *snapshot = job_snapshot(ring_at(matches, found->count));
        if (!snapshot) {
            read_discard_result(read);
            return error_no_memory(read->request.error);
        }
        found->jobs[found->count++] = snapshot;
        found->bytes += job_kept_bytes(snapshot);
        read->list.cursor = position_of(snapshot);
        break_if_due(store);
    }
    return MOONQ_OK;
}

static moonq_code answer_for_absent_job(const struct memory_store *store, struct read_list *list, moonq_error *error) {
    const moonq_job *record = list && list->finds_deleted ? unique_recall(store, list->filter->id) : NULL;
    if (!record) {
        return error_set(error, MOONQ_NOT_FOUND, "no such job");
    }
    return job_list_set_single(&list->found, job_retain(record)) ? MOONQ_OK : error_no_memory(error);
}

/* No match may start while a cancel or a purge is on a break. */
static void bar_lanes(struct memory_store *store, const struct ring *matches) {
    for (size_t i = 0; i < matches->count; i++) {
        const moonq_job *job = ring_at(matches, i);
        lane_of(store, job)->is_barred |= !state_is_final(job->state);
    }
}

static void lift_bars(struct memory_store *store) {
    for (size_t i = 0; i < store->lane_count; i++) {
        store->lanes[i].is_barred = false;
    }
    signal_listener(store, STORE_WORK_ARRIVED);
}

static moonq_code act_in_order(struct memory_store *store, struct ring *matches, struct store_request *request) {
    bool is_long = matches->count > MOST_WITHOUT_BREAK;
    bool bars = is_long && (is_command(request, STORE_CANCEL) || is_command(request, STORE_PURGE));
    if (bars) {
        bar_lanes(store, matches);
    }
    if (is_long) {
        break_for(store, sort_by_age, matches);
    } else {
        sort_by_age(matches);
    }
    moonq_code code = request->type == STORE_READ ? take_snapshots(store, matches, read_of(request))
                                                  : orders_apply(store, matches, command_of(request));
    if (bars) {
        lift_bars(store);
    }
    return code;
}

/* For a list, cancel, retry or purge. */
static moonq_code act_on_matches(struct memory_store *store, struct store_request *request, unsigned states) {
    const moonq_filter *filter = filter_of(request);
    struct read_list *list = request->type == STORE_READ ? &read_of(request)->list : NULL;
    index_build(store);
    if (filter->has_id && !id_table_find(&store->index, filter->id)) {
        return answer_for_absent_job(store, list, request->error);
    }
    /* The matches must stay in the store, while one is ended and during a break. */
    bool was_held = store->holds_archive;
    store->holds_archive = true;
    struct ring matches = {0};
    moonq_code code = gather(store, filter, list, states, &matches) ? act_in_order(store, &matches, request)
                                                                    : error_no_memory(request->error);
    ring_free(&matches);
    store->holds_archive = was_held;
    archive_trim(store);
    return code;
}

static size_t count_unfinished(struct memory_store *store, const moonq_filter *filter) {
    const struct store_stats *totals = &store->totals;
    size_t unfinished = totals->submitted - totals->succeeded - totals->failed - totals->cancelled;
    bool matches_all =
        !filter->has_id && !filter->has_state && !filter->queue[0] && !filter->task[0] && !filter->tag[0];
    if (matches_all || unfinished == 0) {
        return unfinished + store->arrivals.count;
    }
    index_build(store);
    size_t count = store->arrivals.count;
    for (moonq_job *job = NULL; (job = next_match(store, filter, UNFINISHED_STATES, job));) {
        count++;
    }
    return count;
}

static void copy_tally(struct memory_store *store, struct store_stats *stats, bool wants_ages) {
    struct queue_stats *queues = stats->queues;
    *stats = store->totals;
    stats->queues = queues;
    for (size_t i = 0; i < store->lane_count; i++) {
        queues[i] = store->lanes[i].stats;
        queues[i].oldest_ready_ns = wants_ages ? waiting_oldest_ready_ns(&store->lanes[i]) : 0;
    }
}

/* Cancelling may drop other finished jobs from the index, but never a waiting one, so the walk goes on from the
 * next waiting job. It starts again if the index has been rearranged. */
void query_cancel_hopeless(struct memory_store *store) {
    const moonq_filter everything = {0};
    index_build(store);
    unsigned waiting = UNFINISHED_STATES & ~(1U << MOONQ_STATE_RUNNING);
    moonq_job *job = next_match(store, &everything, waiting, NULL);
    while (job) {
        moonq_job *next = next_match(store, &everything, waiting, job);
        size_t mask = store->index.mask;
        if (waiting_is_hopeless(store, job)) {
            waiting_cancel(store, job);
        }
        job = store->index.mask == mask ? next : next_match(store, &everything, waiting, NULL);
    }
}

moonq_code query_read(struct memory_store *store, struct store_read *read) {
    read->request.type = STORE_READ;
    read_reset_result(read);
    switch (read->kind) {
    case STORE_LIST:
        if (read->list.finds_deleted) {
            read->list.digest = idempotency_find(store, read->list.filter->id, &(struct job_id){0});
        }
        return act_on_matches(store, &read->request, ANY_STATE);
    case STORE_LIST_PAGE:
        return browse_answer(store, read);
    case STORE_COUNT_UNFINISHED:
        read->unfinished.count = count_unfinished(store, read->unfinished.filter);
        return MOONQ_OK;
    case STORE_READ_STATS:
        copy_tally(store, read->stats.out, read->stats.wants_ages);
        return MOONQ_OK;
    default:
        return bonds_read(store, read);
    }
}

static void set_paused(struct memory_store *store, const struct queue *queue, bool paused) {
    store->lanes[queue->index].stats.paused = paused;
    atomic_store(&store->inbox.gates[queue->index].paused, paused);
    if (store->is_shutting_down) {
        query_cancel_hopeless(store);
    }
}

moonq_code query_command(struct memory_store *store, struct store_command *command) {
    command->request.type = STORE_COMMAND;
    switch (command->kind) {
    case STORE_CANCEL:
        orders_cancel_running(store, command->bulk.filter);
        return act_on_matches(store, &command->request, UNFINISHED_STATES);
    case STORE_RETRY:
        return act_on_matches(store, &command->request, FAILED_STATE);
    case STORE_PURGE:
        return act_on_matches(store, &command->request, ANY_STATE & ~(1U << MOONQ_STATE_RUNNING));
    case STORE_WRITE_STEP:
        return bonds_write_step(store, command);
    case STORE_REGISTER_SCHEDULE:
        return ticks_enrol(store, command);
    default:
        set_paused(store, command->queue, command->kind == STORE_PAUSE);
        return MOONQ_OK;
    }
}
