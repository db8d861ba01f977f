/* What any store should make of a run of requests, worked out in the plainest way. It shares no code with the stores,
 * and keeps no list or count that could go stale: each answer is a pass over all jobs.
 *
 * The model does not choose which job starts next. It says which jobs may start, and is told which did. */
#ifndef MOONQ_SPEC_MODEL_H
#define MOONQ_SPEC_MODEL_H

#include "../check.h"

#include <stdbool.h>

enum {
    /* A job's number also serves as its payload and result, and up to this it is one byte of MessagePack. */
    MODEL_JOBS = 127,
    MODEL_QUEUES = 4,
    MODEL_KEYS = 3, /* ordering keys, and as many unique keys, each numbered from 1 */
    MODEL_AFTER = 3,
    MODEL_STARTS = 2048
};

/* Zero is no limit. */
struct model_queue {
    const char *name;
    int concurrency;
    int rate;
    int64_t period_ns;
    int capacity;
};

extern const struct model_queue QUEUES[MODEL_QUEUES];

enum phase { PHASE_NOT_STORED, PHASE_WAITING, PHASE_RUNNING, PHASE_DONE, PHASE_FAILED, PHASE_CANCELLED, PHASE_COUNT };

/* Jobs are known by their numbers, from 1. Zero is none, for keys and tags too. */
struct model_job {
    int queue;
    int priority;
    int tag;
    int key;
    int unique;
    int64_t unique_for_ns;
    bool replaces;
    int after[MODEL_AFTER];
    int after_count;
    int64_t first_due_ns;

    int final_number; /* its own number, or that of the job which already owned its unique key */
    enum phase phase;
    int payload;
    int key_position; /* orders the jobs of one key */
    int attempts;
    int step; /* the value of the step that it has stored */
    int64_t due_ns;
    bool is_cancelling;
    bool failed_by_dependency;
    bool is_gone;
};

struct model_unique_key {
    int owner;
    int64_t until_ns; /* NEVER while the owner is unfinished */
    int replaced;     /* the running job that the owner has taken the key from, and waits for */
};

struct model_start {
    int queue;
    int64_t time_ns;
};

struct model {
    int64_t now_ns;
    struct model_job jobs[MODEL_JOBS + 1];
    int job_count;
    int last_key_position;
    struct model_unique_key unique_keys[MODEL_QUEUES][MODEL_KEYS + 1];
    struct model_start starts[MODEL_STARTS];
    int start_count;
    int endings[PHASE_COUNT];
};

static inline bool model_is_unfinished(const struct model_job *job) {
    return job->phase == PHASE_WAITING || job->phase == PHASE_RUNNING;
}

static inline bool model_is_kept(const struct model_job *job) {
    return job->phase != PHASE_NOT_STORED && !job->is_gone;
}

/* Enqueues the jobs from `first` to the last, whose options have been filled in, as one batch. */
moonq_code model_enqueue(struct model *model, int first);

/* NULL if the job may start now, and otherwise the rule that forbids it. */
const char *model_why_not_startable(const struct model *model, int number);
/* The state that the store should report. */
moonq_state model_state(const struct model *model, int number);

void model_start(struct model *model, int number);
/* `phase` is final, or PHASE_WAITING for another attempt at `due_ns`. */
void model_ack(struct model *model, int number, enum phase phase, int64_t due_ns);
/* Takes a running job from its worker, and gives back the attempt. */
void model_take_back(struct model *model, int number);
void model_cancel(struct model *model, int number);
/* Whether an unfinished job owns the unique key of this failed job. */
bool model_has_key_conflict(const struct model *model, int number);
void model_retry(struct model *model, int number);
void model_purge(struct model *model, int number);
/* Fails the jobs that can no longer run. It is a separate call, so that a bulk cancel reaches all of its matches first.
 */
void model_spread_failures(struct model *model);

#endif
