/* The list of the claims that a store has given to this process, and the start of a claim's attempt. */
#ifndef MOONQ_STORE_CLAIMS_H
#define MOONQ_STORE_CLAIMS_H

#include "store/store.h"

#include <stdlib.h>

/* Newest first. A zeroed list is empty. */
struct claim_list {
    struct store_claim *first;
    size_t count;
};

static inline void claims_add(struct claim_list *claims, struct store_claim *claim) {
    claim->previous = NULL;
    claim->next = claims->first;
    if (claim->next) {
        claim->next->previous = claim;
    }
    claims->first = claim;
    claims->count++;
}

/* Takes the job out of the claim, and returns it. */
static inline moonq_job *claims_remove(struct claim_list *claims, struct store_claim *claim) {
    moonq_job *job = claim->job;
    *(claim->previous ? &claim->previous->next : &claims->first) = claim->next;
    if (claim->next) {
        claim->next->previous = claim->previous;
    }
    claims->count--;
    claim->job = NULL;
    return job;
}

/* NULL if no claim has the token. */
static inline struct store_claim *claims_find(const struct claim_list *claims, uint64_t token) {
    struct store_claim *claim = claims->first;
    while (claim && claim->token != token) {
        claim = claim->next;
    }
    return claim;
}

/* Moves the update's progress to the job of the claim that has its token, or frees it if no claim has. */
static inline void claims_take_progress(const struct claim_list *claims, struct store_progress *update) {
    const struct store_claim *claim = claims_find(claims, update->token);
    if (claim) {
        job_result_set_progress(&claim->job->result, update->progress);
    } else {
        free(update->progress);
    }
    update->progress = NULL;
}

/* Counts an attempt in the claim's job, and gives the job its `started_ns` if this is the first. */
static inline void claim_begin_attempt(struct store_claim *claim, int64_t wall_ns) {
    moonq_job *job = claim->job;
    job->attempts++;
    claim->is_first_start = job->started_ns == 0;
    if (claim->is_first_start) {
        job->started_ns = max_i64(wall_ns, max_i64(job->due_ns, job->enqueued_ns));
    }
}

#endif
