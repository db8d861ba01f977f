/* What this process's attempts have come to. Each worker counts on a meter of its own, so that a job costs no lock and
 * no atomic addition. A meter outlives its worker and passes to a later one, so no count ever falls. */
#ifndef MOONQ_ENGINE_METERS_H
#define MOONQ_ENGINE_METERS_H

#include "core/decision.h"
#include "os/sync.h"

/* The outcomes that are failures have the numbers of their kinds. */
enum {
    OUTCOME_DONE = MOONQ_KIND_NONE,
    OUTCOME_SNOOZED = KIND_COUNT,
    OUTCOME_RETURNED,
    OUTCOME_CANCELLED,
    OUTCOME_COUNT
};
const char *outcome_name(size_t outcome);

/* The longest time in each. The last has no bound. */
enum { BUCKET_COUNT = 19 };
extern const int64_t BUCKET_BOUNDS_NS[BUCKET_COUNT];

struct histogram {
    _Atomic uint64_t counts[BUCKET_COUNT];
    _Atomic double sum_ns;
};

/* For one task in one queue. */
struct reading {
    const struct task *task;
    const struct queue *queue;
    _Atomic uint64_t outcomes[OUTCOME_COUNT];
    struct histogram wait;
    struct histogram run;
};

struct meter;

/* Ready for use when zeroed. */
struct meters {
    struct lock lock;
    struct meter *first; /* under `lock` */
    _Atomic uint64_t forced_stops;
    _Atomic uint64_t store_errors;
};

/* A meter for one thread until it gives that back. Without memory it is NULL, which the next three accept. */
struct meter *meters_take(struct meters *meters);
void meters_give_back(struct meters *meters, struct meter *meter);
void meter_time(struct meter *meter, const moonq_job *job, int64_t wait_ns, int64_t run_ns);
void meter_count(struct meter *meter, const moonq_job *job, const struct outcome *outcome);

/* Counts the code if it means that the store has let a request down, and returns whether it does. */
bool meters_note_answer(struct meters *meters, moonq_code code);

/* The sums over all meters, in order of queue and task, for free(). NULL without memory. */
struct reading *meters_read(struct meters *meters, size_t *count);
void reading_add(struct reading *sum, const struct reading *reading);

void meters_close(struct meters *meters);

#endif
