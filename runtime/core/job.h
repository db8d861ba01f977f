/* The job record. A job is one allocation: this header, then its future, its options, its flow and its tag, each
 * only if it has one, then its payload.
 *
 * Once a store has it, only the store changes it, and nobody does after it has finished. */
#ifndef MOONQ_CORE_JOB_H
#define MOONQ_CORE_JOB_H

#include "core/catalog.h"
#include "core/id_table.h"
#include "core/job_result.h"
#include "core/pool.h"

enum {
    STATE_COUNT = MOONQ_STATE_CANCELLED + 1, /* that a stored job can have */
    RECORD_STATE_COUNT = MOONQ_STATE_CLOSED + 1,
    KIND_COUNT = MOONQ_KIND_DEPENDENCY + 1
};

extern const char *const STATE_NAMES[RECORD_STATE_COUNT];
extern const char *const KIND_NAMES[KIND_COUNT];

/* What only some jobs set. The rest do not pay for it. */
struct job_options {
    struct policy policy; /* `on_failure` points into the catalog */
    int64_t scheduled_ns; /* when it was first due */
    uint64_t line;
    int64_t digest;      /* 0, or a hash of the task and payload that came with its idempotency key */
    int64_t remember_ns; /* how long that key outlasts the job's end */
    int32_t priority;
    bool is_child : 1;
    bool at_wall_time : 1;
    bool has_constraints : 1;
    uint16_t tag_size; /* with its terminator; 0 without a tag */
};

/* A payload that has taken the place of a job's own. Earlier ones are kept while someone else may be reading them. */
struct replacement {
    struct replacement *earlier;
    char bytes[];
};

/* How a job depends on others. In a job, the pointers lead into the job itself. */
struct job_constraints {
    const char *key;    /* NULL without one */
    const char *unique; /* likewise */
    int64_t unique_for_ns;
    bool replaces;
    struct job_id *after;
    size_t after_count;
    size_t size; /* of all this, in a job */
    struct replacement *replacement;
};

/* What a job is made of. Without `options`, it has neither `constraints` nor `tag`. */
struct job_parts {
    moonq_future *future;
    const struct job_options *options;
    const struct job_constraints *constraints;
    struct slice tag;
    struct slice payload;
};

struct moonq_job {
    struct id_entry entry; /* the store may link it into a table */
    const struct task *task;
    const struct queue *queue;
    struct job_result *report;
    int64_t enqueued_ns;
    int64_t started_ns; /* of the first attempt; 0 before it */
    union {
        int64_t due_ns;      /* until it has finished */
        int64_t finished_ns; /* from then on */
    };
    uint32_t payload_size;
    uint32_t attempts; /* those that have started and count */
    _Atomic uint32_t references;
    uint8_t state;
    uint8_t store_marks; /* the store's own */
    bool has_options;
    bool has_future;
};

static inline bool state_is_final(moonq_state state) {
    return state >= MOONQ_STATE_DONE;
}

/* A ready job with one reference, or NULL without memory. `pool` may be NULL. */
moonq_job *job_new(struct pool *pool, const struct job_parts *parts);

/* For a waiting job that has a flow. Fails only without memory. */
bool job_replace_payload(moonq_job *job, struct slice payload);

/* A copy of what never changes: the id, names, options, payload and time of enqueueing. NULL without memory. */
moonq_job *job_copy_fresh(const moonq_job *job);

/* The job as it is now, in a form that will not change. NULL without memory. */
moonq_job *job_snapshot(moonq_job *job);

moonq_job *job_retain(const moonq_job *job);
void job_release(const moonq_job *job);
/* job_release for a store, which sees the most jobs off. */
void job_recycle(moonq_job *job, struct pool *pool, struct pool_returns *returns);

/* Asks the processor for a job that is about to be changed. */
static inline void job_prefetch(const moonq_job *job) {
    __builtin_prefetch(job, 1);
    __builtin_prefetch((const char *)job + CACHE_LINE, 1);
    __builtin_prefetch((const char *)job + sizeof *job - 1, 1);
}

/* The future that waits for this very record, or NULL. It may be gone once the job has finished. */
static inline moonq_future *job_future(const moonq_job *job) {
    return job->has_future ? *(moonq_future *const *)(job + 1) : NULL;
}

static inline const void *job_after_future(const moonq_job *job) {
    return (moonq_future *const *)(job + 1) + job->has_future;
}

/* NULL if it has none. */
static inline const struct job_options *job_options(const moonq_job *job) {
    return job->has_options ? job_after_future(job) : NULL;
}

/* NULL if it has none. */
static inline struct job_constraints *job_constraints(const moonq_job *job) {
    const struct job_options *options = job_options(job);
    return options && options->has_constraints ? (struct job_constraints *)(options + 1) : NULL;
}

static inline const char *job_after_constraints(const struct job_options *options) {
    return (const char *)(options + 1) +
           (options->has_constraints ? ((const struct job_constraints *)(options + 1))->size : 0);
}

static inline struct slice job_payload(const moonq_job *job) {
    const struct job_options *options = job_options(job);
    if (!options) {
        return (struct slice){job_after_future(job), job->payload_size};
    }
    const struct replacement *replacement = options->has_constraints ? job_constraints(job)->replacement : NULL;
    return (struct slice){replacement ? replacement->bytes : job_after_constraints(options) + options->tag_size,
                          job->payload_size};
}

/* NULL if it has none. */
static inline const char *job_tag(const moonq_job *job) {
    const struct job_options *options = job_options(job);
    return options && options->tag_size > 0 ? job_after_constraints(options) : NULL;
}

static inline int32_t job_priority(const moonq_job *job) {
    return job->has_options ? job_options(job)->priority : 0;
}

/* Also 0 for NULL. */
static inline int64_t job_digest(const moonq_job *job) {
    return job && job->has_options ? job_options(job)->digest : 0;
}

static inline int64_t job_scheduled_ns(const moonq_job *job) {
    return job->has_options ? job_options(job)->scheduled_ns : job->enqueued_ns;
}

/* The report, if it holds an error. */
static inline const struct job_result *job_failure(const moonq_job *job) {
    return job->report && job->report->kind != MOONQ_KIND_NONE ? job->report : NULL;
}

#endif
