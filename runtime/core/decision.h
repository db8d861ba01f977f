/* What follows an attempt. This is decided here alone, for every store and executor. */
#ifndef MOONQ_CORE_DECISION_H
#define MOONQ_CORE_DECISION_H

#include "core/job.h"

enum attempt_status {
    ATTEMPT_SUCCEEDED,
    ATTEMPT_FAILED,
    ATTEMPT_SNOOZED,
    ATTEMPT_RETURNED, /* through no fault of the job: a shutdown, a lost lease, or a task that this worker lacks */
    ATTEMPT_EXPIRED,  /* it was claimed only after its deadline, and not run */
    ATTEMPT_CANCELLED
};

struct outcome {
    enum attempt_status ending;
    moonq_kind kind;           /* of a failure */
    int64_t wait_ns;           /* until the next attempt, or UNSET to leave that to the policy */
    bool retry_refused;        /* by retry_if */
    struct job_result *report; /* owned; NULL if there is nothing to tell */
};

struct decision {
    moonq_state state; /* final, or MOONQ_STATE_SCHEDULED */
    int64_t due_ns;    /* if scheduled */
    bool is_retry;
    bool is_snooze; /* the store forgets the records of the children that were enqueued outside steps */
    bool refunds_attempt;
    bool missed_deadline; /* it fails for that reason rather than its own */
    bool is_return;       /* the attempt never counted, so a store may give the job back its place in line */
};

static inline struct outcome outcome_of(enum attempt_status ending) {
    return (struct outcome){.ending = ending, .wait_ns = UNSET};
}

static inline struct outcome outcome_failure(moonq_kind kind, struct job_result *report) {
    return (struct outcome){
        .ending = ATTEMPT_FAILED, .kind = kind, .wait_ns = UNSET, .report = job_result_or_bare(report, kind)};
}

/* The wall time by which a job that has started must be over. */
static inline int64_t job_deadline_ns(const moonq_job *job, const struct policy *policy) {
    return time_after(job->started_ns, policy->deadline_ns);
}

/* Whether the outcome is a failure that only retry_if or the deadline could keep from being retried. */
bool outcome_may_retry(const struct outcome *outcome, const moonq_job *job, const struct policy *policy);

/* `draw` is uniform in [0, 1), for jitter. */
void decide_after_attempt(const struct outcome *outcome, const moonq_job *job, const struct policy *policy,
                          int64_t wall_ns, double draw, struct decision *decision);

#endif
