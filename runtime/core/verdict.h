/* What follows an attempt. This is decided here alone, for every store and executor. */
#ifndef MOONQ_CORE_VERDICT_H
#define MOONQ_CORE_VERDICT_H

#include "core/job.h"

enum ending {
    ENDING_SUCCEEDED,
    ENDING_FAILED,
    ENDING_SNOOZED,
    ENDING_RETURNED, /* through no fault of the job: a shutdown, a lost lease, or a task that this worker lacks */
    ENDING_EXPIRED,  /* it was claimed only after its deadline, and not run */
    ENDING_CANCELLED
};

struct outcome {
    enum ending ending;
    moonq_kind kind;       /* of a failure */
    int64_t wait_ns;       /* until the next attempt, or UNSET to leave that to the policy */
    bool retry_refused;    /* by retry_if */
    struct report *report; /* owned; NULL if there is nothing to tell */
};

struct verdict {
    moonq_state state; /* final, or MOONQ_STATE_SCHEDULED */
    int64_t due_ns;    /* if scheduled */
    bool is_retry;
    bool is_snooze; /* the store forgets the records of the children that were enqueued outside steps */
    bool refunds_attempt;
    bool missed_deadline; /* it fails for that reason rather than its own */
    bool is_return;       /* the attempt never counted, so a store may give the job back its place in line */
};

static inline struct outcome outcome_of(enum ending ending) {
    return (struct outcome){.ending = ending, .wait_ns = UNSET};
}

static inline struct outcome outcome_failure(moonq_kind kind, struct report *report) {
    return (struct outcome){
        .ending = ENDING_FAILED, .kind = kind, .wait_ns = UNSET, .report = report_or_bare(report, kind)};
}

/* The wall time by which a job that has started must be over. */
static inline int64_t job_deadline_ns(const moonq_job *job, const struct policy *policy) {
    return time_after(job->started_ns, policy->deadline_ns);
}

/* Whether the outcome is a failure that only retry_if or the deadline could keep from being retried. */
bool outcome_may_retry(const struct outcome *outcome, const moonq_job *job, const struct policy *policy);

/* `draw` is uniform in [0, 1), for jitter. */
void verdict_decide(const struct outcome *outcome, const moonq_job *job, const struct policy *policy, int64_t wall_ns,
                    double draw, struct verdict *verdict);

#endif
