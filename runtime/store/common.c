#include "store/common.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>

struct store_claim *claims_find(const struct claims *claims, uint64_t token) {
    struct store_claim *claim = claims->first;
    while (claim && claim->token != token) {
        claim = claim->next;
    }
    return claim;
}

void claims_take_progress(const struct claims *claims, struct store_progress *update) {
    const struct store_claim *claim = claims_find(claims, update->token);
    if (claim) {
        job_result_set_progress(&claim->job->report, update->progress);
    } else {
        free(update->progress);
    }
    update->progress = NULL;
}

void put_release_outcomes(const struct store_put *put) {
    for (size_t i = 0; i < put->outcome_count; i++) {
        job_release(put->outcomes[i]);
    }
    free(put->outcomes);
}

void puts_append_child_records(const struct store_put *puts, size_t count, struct buffer *records) {
    for (size_t i = 0; i < count; i++) {
        child_record_append(records, &(struct child_record){*puts[i].child_key, true, puts[i].id});
    }
}

struct job_result *job_result_of_dependency(const char *id, int state) {
    if (state < 0) {
        return job_result_format(MOONQ_KIND_DEPENDENCY, NULL, "a job that this one was to follow is gone");
    }
    return job_result_format(MOONQ_KIND_DEPENDENCY, NULL, "job %s, which this one was to follow, %s", id,
                             state == MOONQ_STATE_FAILED ? "failed" : "was cancelled");
}

moonq_code refuse_when_full(const struct queue *queue, uint64_t capacity, moonq_error *error) {
    return error_set(error, MOONQ_FULL, "queue %s is full; its capacity is %" PRIu64 " unfinished jobs",
                     quote(queue->name).text, capacity);
}

moonq_code refuse_missing_dependency(struct job_id dependency, moonq_error *error) {
    char id[MOONQ_ID_SIZE];
    id_format(dependency, id);
    return error_set(error, MOONQ_NOT_FOUND,
                     "after: no job has the id %s; a finished one is kept only as long as keep says", id);
}

void puts_conclude(struct store_batch *batch, bool are_stored) {
    for (size_t i = 0; i < batch->put_count && !batch->put_code; i++) {
        struct store_put *put = &batch->puts[i];
        job_release(are_stored ? put->job : put->existing);
        put->existing = are_stored ? put->existing : NULL;
    }
}

bool query_answer_with(struct store_query *query, moonq_job *job) {
    query->jobs = calloc(2, sizeof(moonq_job *));
    if (!query->jobs) {
        job_release(job);
        return false;
    }
    query->jobs[0] = job;
    query->count = 1;
    return true;
}
