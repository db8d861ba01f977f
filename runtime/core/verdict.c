#include "core/verdict.h"

bool outcome_may_retry(const struct outcome *outcome, const moonq_job *job, const struct policy *policy) {
    return outcome->ending == ENDING_FAILED && !kind_is_final(outcome->kind) && !outcome->retry_refused &&
           job->attempts <= policy->retry.count;
}

static struct verdict within_deadline(struct verdict verdict, const moonq_job *job, const struct policy *policy) {
    if (verdict.due_ns < job_deadline_ns(job, policy)) {
        return verdict;
    }
    return (struct verdict){.state = MOONQ_STATE_FAILED, .missed_deadline = true};
}

static struct verdict after_failure(const struct outcome *outcome, const moonq_job *job, const struct policy *policy,
                                    int64_t wall_ns, double draw) {
    if (!outcome_may_retry(outcome, job, policy)) {
        return (struct verdict){.state = MOONQ_STATE_FAILED};
    }
    int64_t wait_ns = outcome->wait_ns;
    if (wait_ns == UNSET) {
        wait_ns = backoff_wait_ns(&policy->retry, job->attempts - 1, draw);
    }
    struct verdict retry = {.state = MOONQ_STATE_SCHEDULED, .due_ns = time_after(wall_ns, wait_ns), .is_retry = true};
    return within_deadline(retry, job, policy);
}

static struct verdict put_back(const struct outcome *outcome, int64_t wall_ns) {
    int64_t wait_ns = outcome->wait_ns == UNSET ? 0 : outcome->wait_ns;
    return (struct verdict){
        .state = MOONQ_STATE_SCHEDULED, .due_ns = time_after(wall_ns, wait_ns), .refunds_attempt = true};
}

void verdict_decide(const struct outcome *outcome, const moonq_job *job, const struct policy *policy, int64_t wall_ns,
                    double draw, struct verdict *verdict) {
    if (outcome->ending == ENDING_SUCCEEDED) {
        *verdict = (struct verdict){.state = MOONQ_STATE_DONE};
    } else if (outcome->ending == ENDING_FAILED) {
        *verdict = after_failure(outcome, job, policy, wall_ns, draw);
    } else if (outcome->ending == ENDING_SNOOZED) {
        *verdict = within_deadline(put_back(outcome, wall_ns), job, policy);
        verdict->is_snooze = verdict->state == MOONQ_STATE_SCHEDULED;
    } else if (outcome->ending == ENDING_RETURNED) {
        *verdict = put_back(outcome, wall_ns);
        verdict->is_return = true;
    } else if (outcome->ending == ENDING_EXPIRED) {
        *verdict = (struct verdict){.state = MOONQ_STATE_FAILED, .refunds_attempt = true, .missed_deadline = true};
    } else {
        *verdict = (struct verdict){.state = MOONQ_STATE_CANCELLED};
    }
}
