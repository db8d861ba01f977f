/* What a worker shows other threads of the job that it runs. They cannot read the job itself, which may be gone at any
 * moment. */
#ifndef MOONQ_ENGINE_EXHIBIT_H
#define MOONQ_ENGINE_EXHIBIT_H

#include "core/job.h"
#include "os/sync.h"

struct attempt;

enum { LONGEST_SHOWN_NOTE = 200 };

struct shown_progress {
    uint64_t serial; /* of the attempt's watch, or 0 for none */
    double fraction;
    bool has_note;
    char note[LONGEST_SHOWN_NOTE + 1];
};

/* The first six are written only while the attempt is idle, so they hold together if its watch has not changed. */
struct exhibit {
    _Atomic uint64_t origin;
    _Atomic uint64_t sequence;
    const struct task *_Atomic task;
    const struct queue *_Atomic queue;
    _Atomic int64_t started_ns;
    _Atomic uint32_t number;
    struct lock lock;
    struct shown_progress progress; /* under `lock` */
};

/* One look at a worker. */
struct sighting {
    bool is_stuck;
    const struct task *task; /* NULL without a job, and then the rest is unset */
    const struct queue *queue;
    struct job_id id;
    int64_t started_ns;
    uint32_t number;
    struct shown_progress progress;
};

/* Just before the attempt is armed. */
static inline void exhibit_job(struct exhibit *exhibit, const moonq_job *job, int64_t wall_ns) {
    atomic_store_explicit(&exhibit->origin, job->entry.id.origin, memory_order_release);
    atomic_store_explicit(&exhibit->sequence, job->entry.id.sequence, memory_order_release);
    atomic_store_explicit(&exhibit->task, job->task, memory_order_release);
    atomic_store_explicit(&exhibit->queue, job->queue, memory_order_release);
    atomic_store_explicit(&exhibit->started_ns, wall_ns, memory_order_release);
    atomic_store_explicit(&exhibit->number, job->attempts, memory_order_release);
}

void exhibit_progress(struct attempt *attempt, const struct progress *progress);

/* From any thread, while the attempt cannot be freed. */
struct sighting exhibit_look(struct attempt *attempt);

#endif
