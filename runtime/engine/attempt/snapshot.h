/* What an attempt publishes about its job, for the dashboard and the metrics. Other threads cannot read the job itself,
 * which may be freed at any moment. */
#ifndef MOONQ_ENGINE_ATTEMPT_SNAPSHOT_H
#define MOONQ_ENGINE_ATTEMPT_SNAPSHOT_H

#include "core/job.h"
#include "os/sync.h"

enum { LONGEST_PUBLISHED_NOTE = 200 };

struct published_progress {
    uint64_t serial; /* of the attempt's stop state, or 0 if there is no progress */
    double fraction;
    bool has_note;
    char note[LONGEST_PUBLISHED_NOTE + 1];
};

/* The atomic fields are written only while the attempt is idle, so a reader has a consistent set if the serial of the
 * stop state has not changed meanwhile. */
struct published_job {
    _Atomic uint64_t origin;
    _Atomic uint64_t sequence;
    const struct task *_Atomic task;
    const struct queue *_Atomic queue;
    _Atomic int64_t started_ns;
    _Atomic uint32_t number;
    struct lock lock;
    struct published_progress progress; /* under `lock` */
};

/* A copy of what one worker had published. */
struct job_snapshot {
    bool is_stuck;
    const struct task *task; /* NULL without a job, and then the rest is unset */
    const struct queue *queue;
    struct job_id id;
    int64_t started_ns;
    uint32_t number;
    struct published_progress progress;
};

/* Call it just before the attempt is armed. */
static inline void publish_job(struct published_job *published, const moonq_job *job, int64_t wall_ns) {
    atomic_store_explicit(&published->origin, job->entry.id.origin, memory_order_release);
    atomic_store_explicit(&published->sequence, job->entry.id.sequence, memory_order_release);
    atomic_store_explicit(&published->task, job->task, memory_order_release);
    atomic_store_explicit(&published->queue, job->queue, memory_order_release);
    atomic_store_explicit(&published->started_ns, wall_ns, memory_order_release);
    atomic_store_explicit(&published->number, job->attempts, memory_order_release);
}

#endif
