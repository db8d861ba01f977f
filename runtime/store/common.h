/* What every store does the same way. */
#ifndef MOONQ_STORE_COMMON_H
#define MOONQ_STORE_COMMON_H

#include "core/inputs.h"
#include "store/store.h"

/* Counts an attempt in the claim's record. */
static inline void claim_begin_attempt(struct store_claim *claim, int64_t wall_ns) {
    moonq_job *job = claim->job;
    job->attempts++;
    claim->is_first_start = job->started_ns == 0;
    if (claim->is_first_start) {
        job->started_ns = max_i64(wall_ns, max_i64(job->due_ns, job->enqueued_ns));
    }
}

/* The clock of another thread or process may have been a little ahead. */
static inline int64_t finishing_time_ns(const moonq_job *job, int64_t wall_ns) {
    return max_i64(wall_ns, job->started_ns > 0 ? job->started_ns : job->enqueued_ns);
}

/* When a job that an operator retries is due. One that failed for a dependency may not have served its delay yet. */
static inline int64_t due_time_on_retry_ns(const moonq_job *failed) {
    return job_constraints(failed) && failed->started_ns == 0 ? job_scheduled_ns(failed) : 0;
}

/* What a job counts for against `keep`'s bytes, and in a page: its payload, and its result or error. */
static inline size_t job_weight(const moonq_job *job) {
    const struct job_result *report = job->report;
    return job->payload_size + (report ? report->value.size + report->message.size + report->traceback.size : 0);
}

static inline void query_weigh(struct store_query *query, const moonq_job *job) {
    query->weight += job_weight(job);
}

static inline bool query_is_heavy(const struct store_query *query) {
    return query->heaviest > 0 && query->weight >= query->heaviest;
}

/* Whether a list or a browse that has `count` jobs takes no more. */
static inline bool query_is_full(const struct store_query *query, size_t count) {
    return (query->limit > 0 && count >= query->limit) || query_is_heavy(query);
}

/* Makes this record, which it takes, the whole answer of a list. Fails only without memory. */
bool query_answer_with(struct store_query *query, moonq_job *job);

/* Since when a ready job has been waiting for a worker. */
static inline int64_t ready_since_ns(const moonq_job *job) {
    return max_i64(job->due_ns, job->enqueued_ns);
}

/* When to look again at the record of an idempotency key that still counts. Past its own time, it counts because of its
 * job, which may stay for long. */
static inline int64_t idempotency_next_check_ns(int64_t held_until_ns, int64_t now_ns) {
    return held_until_ns > now_ns ? held_until_ns : time_after(now_ns, 3600 * MOONQ_SECOND);
}

/* How many priorities of a queue are searched for its longest waiting job. */
enum { AGED_PRIORITIES = 64 };

/* The claims that a store has given out. A zeroed list is empty. */
struct claims {
    struct store_claim *first;
    size_t count;
};

static inline void claims_add(struct claims *claims, struct store_claim *claim) {
    claim->previous = NULL;
    claim->next = claims->first;
    if (claim->next) {
        claim->next->previous = claim;
    }
    claims->first = claim;
    claims->count++;
}

/* Returns the claim's job. */
static inline moonq_job *claims_remove(struct claims *claims, struct store_claim *claim) {
    moonq_job *job = claim->job;
    *(claim->previous ? &claim->previous->next : &claims->first) = claim->next;
    if (claim->next) {
        claim->next->previous = claim->previous;
    }
    claims->count--;
    claim->job = NULL;
    return job;
}

/* NULL if none has the token. */
struct store_claim *claims_find(const struct claims *claims, uint64_t token);

/* Takes the update's progress, and gives it to the record of the claim that has its token, if any has. */
void claims_take_progress(const struct claims *claims, struct store_progress *update);

/* For the caller of a put, once that is complete. */
void put_release_outcomes(const struct store_put *put);

/* Appends the child records of puts that have keys and their final ids. */
void puts_append_child_records(const struct store_put *puts, size_t count, struct buffer *records);

/* For a shared store, unless it has refused the puts: releases their jobs, or else what it was to give back. */
void puts_conclude(struct store_batch *batch, bool are_stored);

/* The error of a job that cannot run because of this dependency, which is in `state` or, for -1, gone. */
struct job_result *job_result_of_dependency(const char *id, int state);

moonq_code refuse_when_full(const struct queue *queue, uint64_t capacity, moonq_error *error);
moonq_code refuse_missing_dependency(struct job_id dependency, moonq_error *error);

static inline moonq_code refuse_when_winding_down(moonq_error *error) {
    return error_set(error, MOONQ_CLOSED, "the runtime is shutting down");
}

static inline moonq_code refuse_spent_claim(moonq_error *error) {
    return error_set(error, MOONQ_CLOSED, "this attempt no longer holds its job");
}

static inline moonq_code refuse_reused_key(moonq_error *error) {
    return error_set(error, MOONQ_CONFLICT, "the idempotency key has been used for another task or payload");
}

static inline moonq_code refuse_orphan(moonq_error *error) {
    return error_set(error, MOONQ_CLOSED, "this job has been stopped and cannot enqueue others");
}

#endif
