#include "engine/worker.h"

#include "engine/conclude.h"
#include "engine/engine.h"
#include "engine/interrupt.h"
#include "engine/replay.h"
#include "store/wait.h"

#include <inttypes.h>

static const int64_t UNKNOWN_TASK_WAIT_NS = 5 * MOONQ_SECOND;

/* How a worker that cannot load its scripts again keeps trying, and when it starts to count as failing. */
static const struct retry_policy LOAD_BACKOFF = {
    .delay_ns = NEVER, .min_ns = 100 * MOONQ_MILLISECOND, .max_ns = 10 * MOONQ_SECOND, .factor = 2};
enum { LOADS_BEFORE_FAILING = 5 };

/* A worker that takes each job the moment it is enqueued fights the producer for the same cache lines, and slows it
 * by more than half. So in a stream of jobs it lets a few gather, unless it is their producer itself. */
static const int64_t GATHERING_NS = 8000;
enum { JOBS_THAT_MAKE_A_STREAM = 2 };

static void let_jobs_gather(struct worker *worker) {
    int64_t until_ns = os_monotonic_ns() + GATHERING_NS;
    while (os_monotonic_ns() < until_ns) {
        platform_relax();
    }
    worker->now = clock_now(&worker->engine->clock);
}

/* Settles the last job and, if it `claims`, takes the next in the same call. Returns whether there is a next. */
static bool exchange(struct worker *worker, bool claims) {
    struct engine *engine = worker->engine;
    if (claims && worker->no_job_left && worker->jobs_since_rest >= JOBS_THAT_MAKE_A_STREAM &&
        !worker->attempt.has_children) {
        let_jobs_gather(worker);
    }
    struct store_sync sync = {
        .request.now = worker->now,
        .acks = &worker->settle,
        .ack_count = worker->settle_due,
        .claims = &worker->claim,
        .claims_wanted = claims,
    };
    store_sync_and_wait(engine->store, &sync);
    if (worker->settle_due) {
        drops_log_if_due(&engine->drops, &engine->log);
    }
    worker->settle_due = false;
    worker->now = sync.request.now;
    worker->no_job_left = sync.no_job_left;
    worker->jobs_since_rest = sync.claim_count > 0 ? worker->jobs_since_rest + 1 : 0;
    if (claims && sync.more_ready) {
        crew_offer_work(&engine->crew);
    }
    if (claims) {
        watchdog_expect_work(&engine->watchdog, sync.next_due_ns);
    }
    return sync.claim_count > 0;
}

static int64_t attempt_deadline_ns(const moonq_job *job, const struct policy *policy, struct instant now) {
    int64_t deadline_ns = job_deadline_ns(job, policy);
    int64_t allowed_ns = deadline_ns == NEVER ? NEVER : deadline_ns - now.wall_ns;
    return time_after(now.monotonic_ns, min_i64(policy->timeout_ns, allowed_ns));
}

static void begin_attempt(struct worker *worker, int64_t deadline_ns) {
    struct engine *engine = worker->engine;
    struct store_claim *claim = worker->claim;
    worker->attempt.job = claim->job;
    worker->attempt.number = claim->job->attempts;
    worker->attempt.token = claim->token;
    worker->attempt.saw_shutdown = false;
    worker->attempt.saw_lapse = false;
    worker->attempt.has_children = false;
    exhibit_job(&worker->attempt.exhibit, claim->job, worker->now.wall_ns);
    /* The watchdog may hear of a cancel or a halt while the slot is still idle. Once it is armed, the claim can be
     * taken from this thread, so a later cancel shows only in the count. */
    uint32_t cancels = atomic_load(&engine->watchdog.cancels);
    bool revoked = atomic_load(&claim->cancelled) || atomic_load(&claim->lost);
    instance_arm(worker, deadline_ns, true);
    if (revoked || atomic_load(&engine->watchdog.cancels) != cancels || atomic_load(&engine->shutdown.halted)) {
        watchdog_wake(&engine->watchdog);
    }
}

static struct instance *instance_for(const struct worker *worker, const moonq_job *job) {
    return worker->instances[job->queue->isolation];
}

/* Another process, which could not know better, may have put a native task into an isolated queue. */
static __attribute__((cold)) struct outcome outcome_of_isolated_native(const moonq_job *job) {
    moonq_error error;
    refuse_isolated_native(job->task->name, job->queue->name, &error);
    return outcome_failure(MOONQ_KIND_FATAL, job_result_format(MOONQ_KIND_FATAL, NULL, "%s", error.message));
}

static void run_task(struct worker *worker, const moonq_job *job, struct outcome *outcome) {
    const struct native_task *native = policy_table_native(&worker->generation->policy_table, job->task);
    if (!native) {
        struct instance *instance = instance_for(worker, job);
        instance->executor->run(instance, outcome);
    } else if (job->queue->isolation == ISOLATION_THREAD) {
        native->run(native->user, &(moonq_context){&worker->attempt, outcome});
    } else {
        *outcome = outcome_of_isolated_native(job);
    }
}

/* Brings the worker's time from the attempt's start to its end. */
static void time_attempt(struct worker *worker, const moonq_job *job) {
    struct instant began = worker->now;
    worker->now = clock_now(&worker->engine->clock);
    meter_time(worker->meter, job, began.wall_ns - max_i64(job->due_ns, job->enqueued_ns),
               worker->now.monotonic_ns - began.monotonic_ns);
}

static void run_attempt(struct worker *worker, const struct policy *policy) {
    struct engine *engine = worker->engine;
    const moonq_job *job = worker->claim->job;
    int64_t deadline_ns = attempt_deadline_ns(job, policy, worker->now);
    struct outcome outcome = outcome_of(ATTEMPT_SUCCEEDED);
    begin_attempt(worker, deadline_ns);
    run_task(worker, job, &outcome);
    enum stop_reason reason = instance_disarm(worker).reason;
    worker->attempt.job = NULL;
    if (worker->attempt.replay) {
        replay_end(&worker->attempt, &outcome);
    }
    if (worker->attempt.shared_blobs.count > 0) {
        attempt_release_shared(&worker->attempt);
    }
    if (worker->abandoned) {
        job_result_free(outcome.result);
        return;
    }
    time_attempt(worker, job);
    if (reason == STOP_NONE && worker->attempt.saw_lapse) {
        reason = STOP_LEASE;
    }
    if (reason == STOP_NONE && worker->now.monotonic_ns >= deadline_ns) {
        reason = STOP_TIMEOUT;
    }
    if (reason == STOP_NONE && worker->attempt.saw_shutdown) {
        reason = STOP_SHUTDOWN;
    }
    if (reason == STOP_LEASE) {
        const char *message = "the job's lease was lost, so its script was stopped";
        log_write(&engine->log, &(struct log_entry){MOONQ_LOG_WARN, slice_of(message), job, job->attempts});
    }
    if (reason != STOP_NONE) {
        conclude_stopped(engine, job, policy, reason, worker->now.wall_ns, &outcome);
    }
    worker->outcome = outcome;
}

static struct outcome outcome_of_unfit(const struct store_claim *claim) {
    if (claim->corrupt_field) {
        return outcome_failure(
            MOONQ_KIND_FATAL,
            job_result_format(MOONQ_KIND_FATAL, NULL, "the stored job is damaged in its %s", claim->corrupt_field));
    }
    return outcome_failure(MOONQ_KIND_CRASH, job_result_format(MOONQ_KIND_CRASH, NULL,
                                                               "the process that ran the job died %" PRIu32
                                                               " time%s, which is limits.crashes",
                                                               claim->crash_count, claim->crash_count == 1 ? "" : "s"));
}

static void perform(struct worker *worker, const struct policy *policy) {
    const moonq_job *job = worker->claim->job;
    if (worker->claim->corrupt_field || worker->claim->crash_count >= worker->engine->settings->limits.crashes) {
        worker->outcome = outcome_of_unfit(worker->claim);
    } else if (instance_support(instance_for(worker, job), job->task) == TASK_ABSENT &&
               !policy_table_native(&worker->generation->policy_table, job->task)) {
        const char *message = "no script here defines this task, so the job is put back";
        log_write(&worker->engine->log, &(struct log_entry){MOONQ_LOG_WARN, slice_of(message), job, job->attempts});
        worker->outcome = outcome_of(ATTEMPT_RETURNED);
        worker->outcome.wait_ns = UNKNOWN_TASK_WAIT_NS;
    } else if (worker->now.wall_ns >= job_deadline_ns(job, policy)) {
        worker->outcome = outcome_of(ATTEMPT_EXPIRED);
    } else {
        run_attempt(worker, policy);
    }
}

/* The state that ran the job may be gone, and then its successor answers. */
static void consult_retry_if(struct worker *worker) {
    const moonq_job *job = worker->claim->job;
    moonq_error error;
    if (!worker->equipped && instances_open(worker, &error)) {
        return;
    }
    struct instance *instance = instance_for(worker, job);
    if (instance_support(instance, job->task) == TASK_PRESENT_WITH_RETRY_IF &&
        !instance_wants_retry(worker, instance)) {
        worker->outcome.retry_refused = true;
    }
}

/* A spoiled state is closed before its job is settled, so that a retry or a drain finds its files and locks let go. */
static void clean_up_instance(struct worker *worker, enum isolation isolation) {
    const struct instance *instance = worker->abandoned ? NULL : worker->instances[isolation];
    if (instance && (instance->poisoned || instance->needs_gc)) {
        instance_clean_up(worker, isolation);
        worker->now = clock_now(&worker->engine->clock);
    }
}

static void conclude(struct worker *worker, const struct policy *policy, bool may_consult) {
    bool consults = may_consult && outcome_may_retry(&worker->outcome, worker->claim->job, policy);
    enum isolation isolation = worker->claim->job->queue->isolation;
    worker->has_outcome = true;
    clean_up_instance(worker, isolation);
    if (consults && !worker->abandoned) {
        consult_retry_if(worker);
        clean_up_instance(worker, isolation);
        worker->now = clock_now(&worker->engine->clock);
    }
    if (!worker->abandoned) {
        worker->settle.claim = worker->claim;
        meter_count(worker->meter, worker->claim->job, &worker->outcome);
        conclude_settlement(worker->engine, policy, &worker->outcome, worker->now.wall_ns, &worker->random,
                            &worker->settle);
        worker->settle_due = true;
        worker->has_outcome = false;
    }
}

static bool is_outdated(const struct worker *worker) {
    return worker->generation != atomic_load(&worker->engine->generation);
}

moonq_code worker_prepare(struct worker *worker, moonq_error *error) {
    if (is_outdated(worker)) {
        instances_close(worker);
        generation_release(worker->generation);
        worker->generation = engine_take_generation(worker->engine);
        worker->load_failures = 0;
    }
    return worker->equipped || worker->abandoned ? MOONQ_OK : instances_open(worker, error);
}

/* A job that starts after a reload runs the new code, or is put back if that will not load here. */
static bool catch_up_with_reload(struct worker *worker) {
    worker->outcome = outcome_of(ATTEMPT_RETURNED);
    worker->has_outcome = true;
    moonq_error error;
    bool ready = !worker_prepare(worker, &error) && !worker->abandoned;
    if (ready) {
        worker->has_outcome = false;
    }
    worker->now = clock_now(&worker->engine->clock);
    return ready;
}

static void handle_claim(struct worker *worker) {
    const moonq_job *job = worker->claim->job;
    bool ready = !is_outdated(worker) || catch_up_with_reload(worker);
    if (worker->abandoned) {
        return;
    }
    struct policy scratch;
    const struct policy *policy = generation_policy(worker->generation, job, &scratch);
    bool has_retry_if = ready && instance_support(instance_for(worker, job), job->task) == TASK_PRESENT_WITH_RETRY_IF;
    if (ready) {
        perform(worker, policy);
    }
    if (!worker->abandoned) {
        conclude(worker, policy, has_retry_if);
    }
}

bool worker_run_one(struct worker *worker) {
    worker->now = clock_now(&worker->engine->clock);
    if (!exchange(worker, true)) {
        return false;
    }
    handle_claim(worker);
    exchange(worker, false);
    return true;
}

static void settle_inheritance(struct worker *worker) {
    struct estate *estate = &worker->inherited;
    conclude_examine_estate(worker->engine, estate);
    if (estate->claim) {
        struct policy scratch;
        worker->outcome = estate->outcome;
        conclude(worker, generation_policy(worker->generation, worker->claim->job, &scratch), !estate->has_outcome);
    }
}

static void prepare_or_back_off(struct worker *worker) {
    moonq_error error;
    if (!worker_prepare(worker, &error) || worker->abandoned) {
        worker->load_failures = 0;
        crew_set_failing(worker, false);
        return;
    }
    log_format(&worker->engine->log, MOONQ_LOG_ERROR, "a worker cannot load its scripts, and will try again: %s",
               error.message);
    int64_t wait_ns = backoff_wait_ns(&LOAD_BACKOFF, worker->load_failures++, 0);
    crew_set_failing(worker, worker->load_failures >= LOADS_BEFORE_FAILING);
    crew_rest(worker, wait_ns);
}

static void idle(struct worker *worker) {
    struct crew *crew = &worker->engine->crew;
    uint32_t round = event_round(&crew->work);
    if (!worker->equipped || is_outdated(worker)) {
        prepare_or_back_off(worker);
    } else if (!atomic_load(&crew->overstaffed)) {
        event_wait_in_round(&crew->work, round);
    }
    worker->now = clock_now(&worker->engine->clock);
}

static void serve(struct worker *worker) {
    struct crew *crew = &worker->engine->crew;
    worker->now = clock_now(&worker->engine->clock);
    if (worker->inherited.unsettled) {
        settle_inheritance(worker);
    }
    while (!worker->abandoned) {
        bool leaves = atomic_load(&crew->overstaffed) && crew_release(worker);
        bool log_is_behind = log_is_congested(&worker->engine->log);
        /* A job that waited here for new scripts to load could start long after a pause. */
        if (exchange(worker, worker->equipped && !is_outdated(worker) && !leaves && !log_is_behind)) {
            handle_claim(worker);
        } else if (leaves || atomic_load(&crew->dismissed)) {
            return;
        } else if (log_is_behind) {
            log_queue_wait_while_congested(worker->engine->log.queue);
            worker->now = clock_now(&worker->engine->clock);
        } else {
            idle(worker);
        }
    }
}

void worker_let_go(struct worker *worker) {
    meters_give_back(&worker->engine->meters, worker->meter);
    ring_free(&worker->attempt.shared_blobs);
    generation_release(worker->generation);
}

void *worker_main(void *argument) {
    struct worker *worker = argument;
    bool goes_on = true;
    interrupt_adopt(worker);
    worker->meter = engine_take_meter(worker->engine);
    if (crew_check_in(worker)) {
        moonq_error error;
        goes_on = crew_report_opened(worker, instances_open(worker, &error), &error);
    }
    if (worker->role == ROLE_SCOUT) {
        reload_serve(worker);
    } else if (goes_on) {
        serve(worker);
    }
    instances_close(worker);
    worker_let_go(worker);
    interrupt_adopt(NULL);
    crew_check_out(worker);
    return NULL;
}
