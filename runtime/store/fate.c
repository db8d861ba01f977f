#include "store/fate.h"

struct fate fate_of(const struct store_settle *settle, int64_t wall_ns) {
    const struct decision *decision = &settle->decision;
    const struct store_claim *claim = settle->claim;
    const moonq_job *job = claim->job;
    bool cancelled = atomic_load(&claim->cancelled);
    bool gives_way = settle->is_superseded && decision->state == MOONQ_STATE_SCHEDULED;
    struct fate fate = {
        .state = cancelled || gives_way ? MOONQ_STATE_CANCELLED : decision->state,
        .attempts = job->attempts - (decision->refunds_attempt && (!cancelled || decision->is_return)),
        .started_ns = decision->is_return && claim->is_first_start ? 0 : job->started_ns,
        .takes_report = !cancelled && (settle->report || decision->state == MOONQ_STATE_DONE),
    };
    fate.time_ns = state_is_final(fate.state) ? finishing_time_ns(job, wall_ns) : decision->due_ns;
    if (fate.state == MOONQ_STATE_SCHEDULED && decision->is_return && decision->due_ns <= wall_ns) {
        fate.state = MOONQ_STATE_READY;
        fate.time_ns = job->due_ns;
    }
    return fate;
}

static void conclude_settle(struct claims *claims, const struct store_listener *listener, struct store_settle *settle,
                            int64_t wall_ns) {
    struct fate fate = settle->refused ? (struct fate){0} : fate_of(settle, wall_ns);
    moonq_job *job = settle->claim->job ? claims_remove(claims, settle->claim) : NULL;
    if (job && fate.takes_report) {
        job->report = job_result_supersede(job->report, settle->report);
    } else {
        job_result_free(settle->report);
    }
    if (job && state_is_final(fate.state)) {
        job->state = (uint8_t)fate.state;
        job->attempts = fate.attempts;
        job->started_ns = fate.started_ns;
        job->finished_ns = fate.time_ns;
        listener->finished(listener->context, job);
    }
    job_release(settle->failure_job);
    job_release(job);
}

void fates_conclude(struct claims *claims, const struct store_listener *listener, struct store_batch *batch) {
    for (size_t i = 0; batch->holdings && i < batch->holdings->running_count; i++) {
        struct store_claim *claim = batch->holdings->running[i];
        claim->reserved &= claim->was_not_renewed;
    }
    for (size_t i = 0; i < batch->progress_count; i++) {
        claims_take_progress(claims, &batch->progress[i]);
    }
    for (size_t i = 0; i < batch->settle_count; i++) {
        if (!batch->settles[i].is_postponed) {
            conclude_settle(claims, listener, &batch->settles[i], batch->now.wall_ns);
        }
    }
}
