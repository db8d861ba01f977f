#include "engine/conclude.h"

#include "base/random.h"
#include "core/record.h"
#include "engine/engine.h"
#include "store/wait.h"

#include <inttypes.h>
#include <stdlib.h>

static struct job_result *report_limit(const struct engine *engine, const struct policy *policy, moonq_kind kind,
                                       const char *traceback) {
    if (kind == MOONQ_KIND_MEMORY) {
        return job_result_format(kind, traceback, "the task needed more than limits.memory (%s)",
                                 size_format((uint64_t)engine->settings->limits.memory).text);
    }
    if (kind == MOONQ_KIND_DEADLINE) {
        return job_result_format(kind, traceback, "the job ran past its deadline of %s",
                                 duration_format(policy->deadline_ns).text);
    }
    return job_result_format(kind, traceback, "the attempt ran past its timeout of %s",
                             duration_format(policy->timeout_ns).text);
}

void conclude_stopped(const struct engine *engine, const moonq_job *job, const struct policy *policy,
                      enum stop_reason reason, int64_t wall_ns, struct outcome *outcome) {
    if (reason == STOP_SHUTDOWN && outcome->status == ATTEMPT_SUCCEEDED) {
        return;
    }
    struct job_result *own = outcome->result;
    if (reason == STOP_SHUTDOWN || reason == STOP_CANCELLED || reason == STOP_LEASE) {
        *outcome = outcome_of(reason == STOP_CANCELLED ? ATTEMPT_CANCELLED : ATTEMPT_RETURNED);
    } else {
        moonq_kind out_of_time = wall_ns >= job_deadline_ns(job, policy) ? MOONQ_KIND_DEADLINE : MOONQ_KIND_TIMEOUT;
        moonq_kind kind = reason == STOP_MEMORY ? MOONQ_KIND_MEMORY : out_of_time;
        *outcome = outcome_failure(kind, report_limit(engine, policy, kind, own ? own->traceback.data : NULL));
    }
    job_result_free(own);
}

static struct job_result *report_missed_deadline(const struct policy *policy, struct job_result *last) {
    struct buffer message = {0};
    buffer_format(&message, "the next attempt would start past the deadline of %s",
                  duration_format(policy->deadline_ns).text);
    if (last && last->message.data) {
        buffer_append_text(&message, "; the last one failed: ");
        buffer_append(&message, last->message.data, last->message.size);
    }
    struct job_result *result =
        job_result_failure(MOONQ_KIND_DEADLINE, buffer_slice(&message), last ? last->traceback : slice_of(NULL),
                           last ? last->value : slice_of(NULL));
    buffer_free(&message);
    job_result_free(last);
    return job_result_or_fallback(result, MOONQ_KIND_DEADLINE);
}

/* A failure that the host will be shown is the host's to tell. */
static moonq_level level_of_failure(struct engine *engine, const moonq_job *job, const struct decision *decision) {
    if (decision->is_retry) {
        return MOONQ_LOG_WARN;
    }
    return tracker_follows(&engine->tracker, job) ? MOONQ_LOG_DEBUG : MOONQ_LOG_ERROR;
}

static void log_failure(struct engine *engine, const struct store_ack *settle, int64_t wall_ns) {
    const moonq_job *job = settle->claim->job;
    const struct job_result *failure = settle->result;
    moonq_level level = level_of_failure(engine, job, &settle->decision);
    if (!failure || !log_wants(&engine->log, level)) {
        return;
    }
    int64_t wait_ns = settle->decision.due_ns - wall_ns;
    struct unit_text wait = duration_format(wait_ns - wait_ns % MOONQ_MILLISECOND);
    msgpack_object_kv members[3];
    msgpack_object fields = value_map(members);
    value_put(&fields, "kind", value_text(KIND_NAMES[failure->kind]));
    value_put(&fields, "error", value_string(failure->message));
    if (settle->decision.is_retry) {
        value_put(&fields, "retry_in", value_text(wait.text));
    }
    const char *message = settle->decision.is_retry ? "attempt failed" : "job failed";
    struct log_entry entry = {level, slice_of(message), job, job->attempts, &fields, failure->traceback};
    log_write(&engine->log, &entry);
}

/* The handler has no on_failure of its own, or a default one would be called for ever. */
static moonq_job *make_handler_job(struct engine *engine, const moonq_job *failed, const char *handler) {
    moonq_request request = {0};
    request_reset(&request);
    request.options.policy.on_failure = "";
    buffer_append_text(&request.task, handler);
    moonq_job *made = NULL;
    moonq_error error;
    moonq_code code =
        failed ? record_write(failed, RECORD_FOR_LUA, 0, &request.payload, &error) : error_no_memory(&error);
    if (!code) {
        moonq_request child = request_for_child(&request, failed);
        struct job_init init = {engine_next_id(engine), failed->finished_ns, &engine->pool};
        code = request_build(&child, &engine->catalog, &init, &made, &error);
    }
    if (code) {
        log_format(&engine->log, MOONQ_LOG_ERROR, "cannot enqueue on_failure task %s: %s", handler, error.message);
    }
    request_close(&request);
    return made;
}

/* The store has yet to record the failure, so a copy stands in for the failed job. */
static moonq_job *make_handler_for_settle(struct engine *engine, const struct store_ack *settle, const char *handler,
                                          int64_t wall_ns) {
    const moonq_job *job = settle->claim->job;
    moonq_job *failed = job_copy_fresh(job);
    if (!failed) {
        return make_handler_job(engine, NULL, handler);
    }
    failed->state = MOONQ_STATE_FAILED;
    failed->attempts = job->attempts - settle->decision.refunds_attempt;
    failed->started_ns = job->started_ns;
    failed->finished_ns = wall_ns;
    failed->result = settle->result;
    moonq_job *made = make_handler_job(engine, failed, handler);
    failed->result = NULL;
    job_release(failed);
    return made;
}

moonq_job *conclude_failure_job(struct engine *engine, const moonq_job *failed) {
    struct generation *generation = engine_take_generation(engine);
    struct policy scratch;
    const char *handler =
        failed->queue->index == UNLISTED_QUEUE ? "" : generation_policy(generation, failed, &scratch)->on_failure;
    moonq_job *made = handler[0] ? make_handler_job(engine, failed, handler) : NULL;
    generation_release(generation);
    return made;
}

static void handle_failure(struct engine *engine, const struct policy *policy, int64_t wall_ns,
                           struct store_ack *settle) {
    if (settle->decision.missed_deadline) {
        settle->result = report_missed_deadline(policy, settle->result);
    }
    if (!atomic_load(&settle->claim->cancelled)) {
        log_failure(engine, settle, wall_ns);
    }
    if (settle->decision.state == MOONQ_STATE_FAILED && policy->on_failure[0] != '\0') {
        settle->failure_job = make_handler_for_settle(engine, settle, policy->on_failure, wall_ns);
    }
}

void conclude_settlement(struct engine *engine, const struct policy *policy, struct outcome *outcome, int64_t wall_ns,
                         uint64_t *random, struct store_ack *settle) {
    double draw = outcome->status == ATTEMPT_FAILED ? random_fraction(random) : 0;
    decide_after_attempt(outcome, settle->claim->job, policy, wall_ns, draw, &settle->decision);
    settle->result = outcome->result;
    settle->failure_job = NULL;
    outcome->result = NULL;
    if (settle->decision.state == MOONQ_STATE_FAILED || settle->decision.is_retry) {
        handle_failure(engine, policy, wall_ns, settle);
    }
}

static void log_estate(struct engine *engine, const moonq_job *job) {
    struct census census = crew_census(&engine->crew);
    int64_t bound = engine->settings->limits.stuck;
    const char *message = "a worker is stuck in C code or a finalizer, and has been given up";
    log_write(&engine->log, &(struct log_entry){MOONQ_LOG_ERROR, slice_of(message), job, job ? job->attempts : 0});
    if (census.stuck > (uint64_t)bound) {
        log_format(&engine->log, MOONQ_LOG_ERROR,
                   "the stuck workers number %zu, more than limits.stuck (%" PRId64
                   "), so none is replaced until one returns",
                   census.stuck, bound);
    }
}

void conclude_examine_estate(struct engine *engine, struct estate *estate) {
    const moonq_job *job = estate->claim ? estate->claim->job : NULL;
    log_estate(engine, job);
    if (job && !estate->has_outcome) {
        struct policy scratch;
        estate->outcome = outcome_failure(MOONQ_KIND_TIMEOUT, NULL);
        conclude_stopped(engine, job, generation_policy(estate->generation, job, &scratch), estate->reason,
                         clock_now(&engine->clock).wall_ns, &estate->outcome);
    }
}

void conclude_estate(struct engine *engine, struct estate *estate) {
    conclude_examine_estate(engine, estate);
    if (!estate->claim) {
        return;
    }
    struct instant now = clock_now(&engine->clock);
    struct policy scratch;
    const struct policy *policy = generation_policy(estate->generation, estate->claim->job, &scratch);
    uint64_t random = (uint64_t)now.monotonic_ns;
    struct store_ack settle = {estate->claim};
    struct meter *meter = engine_take_meter(engine);
    meter_count(meter, estate->claim->job, &estate->outcome);
    meters_give_back(&engine->meters, meter);
    conclude_settlement(engine, policy, &estate->outcome, now.wall_ns, &random, &settle);
    store_sync_and_wait(engine->store, &(struct store_sync){{now}, .acks = &settle, .ack_count = 1});
    free(estate->claim);
    generation_release(estate->generation);
}
