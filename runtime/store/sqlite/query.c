/* Inspection. An answer that takes several chunks shows each job as it was in its chunk. */
#include "store/sqlite/batches.h"

#include <stdlib.h>

/* The array ends with NULL. Its room doubles whenever the count reaches a power of two. */
static bool add_to_list(struct job_list *found, moonq_job *job) {
    size_t count = found->count;
    if ((count & (count - 1)) == 0) {
        moonq_job **grown = reallocarray(found->jobs, 2 * count + 2, sizeof(moonq_job *));
        if (!grown) {
            return false;
        }
        found->jobs = grown;
    }
    found->jobs[found->count++] = job;
    found->jobs[found->count] = NULL;
    return true;
}

static enum step list(struct sqlite_store *store, struct store_read *read) {
    if (!read->list.found.jobs && !(read->list.found.jobs = calloc(1, sizeof(moonq_job *)))) {
        database_lack_memory(store->database);
        return STEP_FINISHED;
    }
    sqlite_request_of(&read->request)->cursor =
        max_i64(sqlite_request_of(&read->request)->cursor, (int64_t)read->list.cursor.major);
    struct scan scan = scan_open(store, read->list.filter, ANY_STATE, &sqlite_request_of(&read->request)->cursor);
    while (scan_next(store, &scan)) {
        moonq_job *job = row_find(store, scan.place);
        if (!job || !add_to_list(&read->list.found, job)) {
            job_release(job);
            database_lack_memory(store->database);
            return STEP_FINISHED;
        }
        read->list.found.bytes += job_kept_bytes(job);
        read->list.cursor.major = (uint64_t)scan.place;
        if (job_list_is_full(&read->list.found, read->list.found.count)) {
            return STEP_FINISHED;
        }
    }
    return scan.step;
}

static void recall(struct sqlite_store *store, struct store_read *read) {
    moonq_job *record = holders_recall(store, read->list.filter->id);
    read->request.code = record ? MOONQ_OK : MOONQ_NOT_FOUND;
    if (record && !job_list_set_single(&read->list.found, record)) {
        database_lack_memory(store->database);
    }
}

static size_t count_in_lanes(const struct sqlite_store *store, const moonq_filter *filter) {
    size_t count = 0;
    for (size_t i = 0; i < store->books.lanes.count; i++) {
        const struct lane *lane = ring_at(&store->books.lanes, i);
        count += !filter->queue[0] || strcmp(filter->queue, lane->queue->name) == 0 ? (size_t)lane_unfinished(lane) : 0;
    }
    return count;
}

/* A count of 0 ends a drain, so it must not leave out the jobs of a committed batch. */
static enum step count_unfinished(struct sqlite_store *store, struct store_read *read) {
    const moonq_filter *filter = read->unfinished.filter;
    size_t most = count_in_lanes(store, filter);
    if (most == 0 || !(filter->has_id || filter->has_state || filter->task[0] || filter->tag[0])) {
        read->unfinished.count = most;
        return most == 0 && batches_need_upkeep(store) ? STEP_WAITS : STEP_FINISHED;
    }
    struct scan scan = scan_open(store, filter, UNFINISHED_STATES, &sqlite_request_of(&read->request)->cursor);
    while (scan_next(store, &scan)) {
        read->unfinished.count++;
    }
    return scan.step;
}

/* Returns whether the queue has any job. */
static bool tally_lane(struct sqlite_store *store, const struct lane *lane, bool wants_ages,
                       struct queue_stats *stats) {
    bool has_jobs = false;
    *stats = (struct queue_stats){.paused = lane->paused, .queue = lane->queue};
    for (int state = 0; state < ROW_STATE_COUNT; state++) {
        stats->jobs[state == STATE_RESERVED ? MOONQ_STATE_READY : state] += (uint64_t)lane->jobs[state];
        has_jobs |= lane->jobs[state] > 0;
    }
    stats->oldest_ready_ns = wants_ages ? ages_oldest_ready_ns(store, lane) : 0;
    return has_jobs;
}

static void fill_tally(struct sqlite_store *store, struct store_stats *stats, bool wants_ages) {
    const struct ring *lanes = &store->books.lanes;
    size_t known_count = store->io.setup.catalog->queue_count;
    struct queue_stats *queues = stats->queues;
    *stats = store->books.totals;
    stats->queues = queues;
    stats->other_workers = process_count_other_workers(store);
    for (size_t i = 0; i < known_count; i++) {
        tally_lane(store, ring_at(lanes, i), wants_ages, &queues[i]);
    }
    if (lanes->count > known_count && !(stats->unlisted = calloc(lanes->count - known_count, sizeof *queues))) {
        database_lack_memory(store->database);
        return;
    }
    for (size_t i = known_count; i < lanes->count; i++) {
        stats->unlisted_count +=
            tally_lane(store, ring_at(lanes, i), wants_ages, &stats->unlisted[stats->unlisted_count]);
    }
}

/* An id is looked up in a single chunk, but perhaps only after waiting for its batch. */
static enum step list_or_recall(struct sqlite_store *store, struct store_read *read) {
    if (read->list.finds_deleted) {
        read->list.digest = key_record_find(store, read->list.filter->id, &(struct job_id){0});
    }
    read->request.code = query_check_id(store, read->list.filter);
    if (!read->request.code) {
        return list(store, read);
    }
    free(read->list.found.jobs);
    read->list.found.jobs = NULL;
    if (read->list.finds_deleted) {
        recall(store, read);
    }
    return STEP_FINISHED;
}

enum step question_answer(struct sqlite_store *store, struct store_read *read) {
    switch (read->kind) {
    case STORE_READ_STATS:
        fill_tally(store, read->stats.out, read->stats.wants_ages);
        return STEP_FINISHED;
    case STORE_LIST_PAGE:
        browse_read_page(store, read);
        return STEP_FINISHED;
    case STORE_COUNT_UNFINISHED:
        return count_unfinished(store, read);
    case STORE_LIST:
        return list_or_recall(store, read);
    default:
        return attempts_read(store, read);
    }
}
