/* Inspection. An answer that takes several chunks shows each job as it was in its chunk. */
#include "store/sqlite/batches.h"

#include <stdlib.h>

/* The array ends with NULL. Its room doubles whenever the count reaches a power of two. */
static bool add_to_list(struct store_query *query, moonq_job *job) {
    size_t count = query->count;
    if ((count & (count - 1)) == 0) {
        moonq_job **grown = reallocarray(query->jobs, 2 * count + 2, sizeof(moonq_job *));
        if (!grown) {
            return false;
        }
        query->jobs = grown;
    }
    query->jobs[query->count++] = job;
    query->jobs[query->count] = NULL;
    return true;
}

static enum step list(struct sqlite_store *store, struct store_query *query) {
    if (!query->jobs && !(query->jobs = calloc(1, sizeof(moonq_job *)))) {
        database_lack_memory(store->database);
        return STEP_FINISHED;
    }
    query->errand.looked_at = max_i64(query->errand.looked_at, (int64_t)query->position.major);
    struct scan scan = scan_open(store, query->filter, ANY_STATE, &query->errand.looked_at);
    while (scan_next(store, &scan)) {
        moonq_job *job = row_find(store, scan.place);
        if (!job || !add_to_list(query, job)) {
            job_release(job);
            database_lack_memory(store->database);
            return STEP_FINISHED;
        }
        query_weigh(query, job);
        query->position.major = (uint64_t)scan.place;
        if (query_is_full(query, query->count)) {
            return STEP_FINISHED;
        }
    }
    return scan.step;
}

static void recall(struct sqlite_store *store, struct store_query *query) {
    moonq_job *record = holders_recall(store, query->filter->id);
    query->code = record ? MOONQ_OK : MOONQ_NOT_FOUND;
    if (record && !query_answer_with(query, record)) {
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
static enum step count_unfinished(struct sqlite_store *store, struct store_query *query) {
    const moonq_filter *filter = query->filter;
    size_t most = count_in_lanes(store, filter);
    if (most == 0 || !(filter->has_id || filter->has_state || filter->task[0] || filter->tag[0])) {
        query->count = most;
        return most == 0 && batches_need_upkeep(store) ? STEP_WAITS : STEP_FINISHED;
    }
    struct scan scan = scan_open(store, filter, UNFINISHED_STATES, &query->errand.looked_at);
    while (scan_next(store, &scan)) {
        query->count++;
    }
    return scan.step;
}

/* Returns whether the queue has any job. */
static bool tally_lane(struct sqlite_store *store, const struct lane *lane, bool wants_ages,
                       struct queue_tally *tally) {
    bool has_jobs = false;
    *tally = (struct queue_tally){.paused = lane->paused, .queue = lane->queue};
    for (int state = 0; state < ROW_STATE_COUNT; state++) {
        tally->jobs[state == STATE_RESERVED ? MOONQ_STATE_READY : state] += (uint64_t)lane->jobs[state];
        has_jobs |= lane->jobs[state] > 0;
    }
    tally->oldest_ready_ns = wants_ages ? ages_oldest_ready_ns(store, lane) : 0;
    return has_jobs;
}

static void fill_tally(struct sqlite_store *store, struct store_tally *tally, bool wants_ages) {
    const struct ring *lanes = &store->books.lanes;
    size_t known_count = store->setup.catalog->queue_count;
    struct queue_tally *queues = tally->queues;
    *tally = store->books.totals;
    tally->queues = queues;
    tally->other_workers = process_count_other_workers(store);
    for (size_t i = 0; i < known_count; i++) {
        tally_lane(store, ring_at(lanes, i), wants_ages, &queues[i]);
    }
    if (lanes->count > known_count && !(tally->unlisted = calloc(lanes->count - known_count, sizeof *queues))) {
        database_lack_memory(store->database);
        return;
    }
    for (size_t i = known_count; i < lanes->count; i++) {
        tally->unlisted_count +=
            tally_lane(store, ring_at(lanes, i), wants_ages, &tally->unlisted[tally->unlisted_count]);
    }
}

/* An id is looked up in a single chunk, but perhaps only after waiting for its batch. */
static enum step list_or_recall(struct sqlite_store *store, struct store_query *query) {
    if (query->recalls) {
        query->digest = key_record_find(store, query->filter->id, &(struct job_id){0});
    }
    query->code = query_check_id(store, query->filter);
    if (!query->code) {
        return list(store, query);
    }
    free(query->jobs);
    query->jobs = NULL;
    if (query->recalls) {
        recall(store, query);
    }
    return STEP_FINISHED;
}

enum step question_answer(struct sqlite_store *store, struct store_query *query) {
    switch (query->action) {
    case STORE_TALLY:
        fill_tally(store, query->tally, query->wants_ages);
        return STEP_FINISHED;
    case STORE_BROWSE:
        browse_read_page(store, query);
        return STEP_FINISHED;
    case STORE_COUNT_UNFINISHED:
        return count_unfinished(store, query);
    case STORE_LIST:
        return list_or_recall(store, query);
    default:
        return attempts_answer(store, query);
    }
}
