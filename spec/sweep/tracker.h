/* Tracks the jobs that a trial enqueues, and checks that none is lost or duplicated. */
#ifndef MOONQ_SPEC_SWEEP_TRACKER_H
#define MOONQ_SPEC_SWEEP_TRACKER_H

#include "moonq.h"

/* In both texts, single quotes stand for double ones. */
struct job_spec {
    const char *entry;
    const char *result; /* as JSON, where "..." matches any rest; NULL if the job is not meant to succeed */
};

enum method { BY_ENQUEUE, BY_ENQUEUE_ASYNC, BY_SUBMIT };

void tracker_begin(void);

/* Each returns the id of the first job, or NULL unless that job is known to be accepted. */
const char *tracker_enqueue(enum method method, struct job_spec spec);
const char *tracker_enqueue_many(const struct job_spec *specs, size_t count);
/* Submits the job and waits until it is stored. Call it while no faults are injected. */
const char *tracker_enqueue_stored(struct job_spec spec);

/* Counts the calls of moonq_on_finish for each job. */
void tracker_observe(void);
void tracker_poll(void);
/* Waits for the jobs to run. After a fault it waits only briefly, because the jobs may be blocked until the faults end.
 */
void tracker_await(void);

/* Every accepted job is in the store once, and no refused one is. */
void tracker_check_store(void);
/* The same, for a store that cannot list its jobs or take a batch in one step. */
void tracker_check_tags(int (*count_jobs)(const char *tag));
/* Like tracker_check_store, after waiting until all have finished, each with its right result if it is done. */
void tracker_check_outcomes(void);
/* Closes and frees the runtime. Every callback must have run as often as was promised. */
void tracker_close(int64_t grace_ns);

#endif
