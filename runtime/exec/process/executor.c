#include "exec/process/executor.h"

#include "base/text.h"
#include "exec/process/child.h"

static moonq_code open_instance(const struct instance_setup *setup, struct instance **instance, moonq_error *error) {
    struct child *child = platform_allocate_aligned(sizeof *child);
    if (!child) {
        return error_no_memory(error);
    }
    child->setup = *setup;
    moonq_code code = child_start(child, error);
    if (code) {
        child_free(child);
        return code;
    }
    *instance = &child->instance;
    return MOONQ_OK;
}

/* ---- Orders. Each of these returns false if the child is no more. ---- */

static bool passes(struct child *child, enum passage passage) {
    if (passage != PASSAGE_OK) {
        child_end(child, passage);
    }
    return passage == PASSAGE_OK;
}

static bool send_order(struct child *child) {
    child->has_called = false;
    return child->process != 0 && passes(child, channel_send(&child->channel));
}

/* Serves the child's calls until it is done. */
static bool await_reply(struct child *child, struct message *reply) {
    while (passes(child, channel_receive(&child->channel, reply)) &&
           passes(child, child_may_go_on(child) ? PASSAGE_OK : PASSAGE_CLOSED)) {
        if (reply->type == DONE) {
            child->instance.poisoned |= message_number(reply) != 0;
            child->instance.needs_gc = message_number(reply) != 0;
            child->instance.size = (size_t)message_number_within(reply, 0, (int64_t)child->channel.limit * 2);
            bool has_grown = message_number(reply) != 0;
            return passes(child, !has_grown || child_review_memory(child) ? PASSAGE_OK : PASSAGE_CLOSED);
        }
        child->has_called = true;
        if (!passes(child, calls_serve(child, reply))) {
            break;
        }
    }
    return false;
}

/* For a reply that has been read to its end. */
static bool accept_reply(struct child *child, const struct message *reply) {
    bool is_sound = !reply->garbled && reply->rest.size == 0 && !channel_has_backlog(&child->channel);
    channel_shrink(&child->channel);
    return passes(child, is_sound ? PASSAGE_OK : PASSAGE_GARBLED);
}

/* ---- Chores ---- */

/* Sends the order that has been written. `take_more` may be NULL, and reads what follows a status of success. */
static moonq_code run_chore(struct child *child, moonq_code (*take_more)(struct child *, struct message *, void *),
                            void *data, moonq_error *error) {
    struct message reply;
    if (!send_order(child) || !await_reply(child, &reply)) {
        return child_explain_end(child, error);
    }
    moonq_code code = message_status(&reply, error);
    if (!code && take_more && (code = take_more(child, &reply, data))) {
        return code;
    }
    return accept_reply(child, &reply) ? code : child_explain_end(child, error);
}

static moonq_code await_greeting(struct child *child, moonq_error *error) {
    struct message greeting = {0};
    enum passage passage = channel_receive(&child->channel, &greeting);
    struct slice version = message_bytes(&greeting);
    child->thread_id = (pid_t)message_number_within(&greeting, 1, INT32_MAX);
    if (!passes(child,
                passage == PASSAGE_OK && (greeting.type != GREETING || greeting.garbled) ? PASSAGE_GARBLED : passage)) {
        moonq_code code = child_explain_end(child, error);
        if (code == MOONQ_INVALID) {
            error_suffix(error, "; executable must be the moonq command, of version " MOONQ_VERSION);
        }
        return code;
    }
    if (!slice_equals(version, MOONQ_VERSION)) {
        child_end(child, PASSAGE_CLOSED);
        return error_set(error, MOONQ_INVALID, "executable is moonq %s, and must be of version " MOONQ_VERSION,
                         text_quote(version).text);
    }
    return MOONQ_OK;
}

static moonq_code take_tasks(struct child *child, struct message *reply, void *error) {
    moonq_code code = MOONQ_OK;
    while (!code && message_has_more(reply)) {
        struct slice name = message_bytes(reply);
        int64_t support = message_number_within(reply, TASK_PRESENT, TASK_PRESENT_WITH_RETRY_IF);
        struct task *task;
        if (!reply->garbled) {
            code = instance_declare(&child->instance, &child->setup, name, (enum task_support)support, &task, error);
        }
    }
    return code;
}

/* The commonest reason why a script loads in a thread and not here is a function of the host's. */
static moonq_code blame_child(const struct child *child, moonq_code code, moonq_error *error) {
    const char *subject = atomic_load(&child->setup.attempt->subject);
    if (code && child->process == 0 && subject && attempt_stop_state(child->setup.attempt).reason == STOP_NONE) {
        error_prefix(error, "%s: ", subject);
    }
    if (code && child->setup.settings->host.set_up_state) {
        error_suffix(error, " (in a child process, where the functions that the host registers are absent)");
    }
    return code;
}

static moonq_code load(struct instance *instance, moonq_error *error) {
    struct child *child = (struct child *)instance;
    moonq_code code = await_greeting(child, error);
    if (code) {
        return code;
    }
    child_start_metering(child);
    channel_begin(&child->channel, ORDER_LOAD);
    channel_put_number(&child->channel, child->setup.seed);
    channel_put_bytes(&child->channel, buffer_slice(&child->setup.generation->recalled_modules));
    protocol_put_settings(&child->channel, child->setup.settings);
    return blame_child(child, run_chore(child, take_tasks, error, error), error);
}

static moonq_code start(struct instance *instance, moonq_error *error) {
    struct child *child = (struct child *)instance;
    channel_begin(&child->channel, ORDER_START);
    return blame_child(child, run_chore(child, NULL, NULL, error), error);
}

static moonq_code collect_garbage(struct instance *instance, moonq_error *error) {
    struct child *child = (struct child *)instance;
    channel_begin(&child->channel, ORDER_TIDY);
    return run_chore(child, NULL, NULL, error);
}

static moonq_code take_answer(struct child *child, struct message *reply, void *wanted) {
    (void)child;
    *(bool *)wanted = message_number(reply) != 0;
    return MOONQ_OK;
}

static moonq_code wants_retry(struct instance *instance, const struct task *task, const struct job_result *failure,
                              uint32_t attempt, bool *wanted, moonq_error *error) {
    struct child *child = (struct child *)instance;
    channel_begin(&child->channel, ORDER_WANTS_RETRY);
    channel_put_text(&child->channel, task->name);
    channel_put_number(&child->channel, attempt);
    protocol_put_report(&child->channel, failure);
    return run_chore(child, take_answer, wanted, error);
}

/* A child that has died has no last words, and its job has told of that already. */
static moonq_code stop(struct instance *instance, moonq_error *error) {
    struct child *child = (struct child *)instance;
    channel_begin(&child->channel, ORDER_STOP);
    moonq_code code = child->process == 0 ? MOONQ_OK : run_chore(child, NULL, NULL, error);
    if (code && child->process == 0) {
        error_prefix(error, "on_stop has not finished: ");
    }
    return code;
}

static void close_instance(struct instance *instance) {
    struct child *child = (struct child *)instance;
    struct message reply;
    channel_begin(&child->channel, ORDER_CLOSE);
    if (child->thread_id != 0 && send_order(child)) {
        await_reply(child, &reply);
    }
    child_free(child);
}

/* ---- Jobs ---- */

static struct outcome outcome_of_crash(const struct child *child) {
    moonq_error error;
    if (child_explain_end(child, &error) == MOONQ_NO_MEMORY) {
        return outcome_failure(MOONQ_KIND_MEMORY, NULL);
    }
    bool was_signalled = child->end.signal >= 0;
    struct buffer data = {0};
    if (child->last_passage == PASSAGE_CLOSED && (was_signalled || child->end.status >= 0)) {
        msgpack_object_kv member;
        msgpack_object map = value_map(&member);
        value_put(&map, was_signalled ? "signal" : "status",
                  value_integer(was_signalled ? child->end.signal : child->end.status));
        value_pack_tree(&data, &map);
    }
    struct slice value = data.failed ? slice_of(NULL) : buffer_slice(&data);
    struct job_result *report = job_result_failure(MOONQ_KIND_CRASH, slice_of(error.message), slice_of(NULL), value);
    buffer_free(&data);
    return outcome_failure(MOONQ_KIND_CRASH, report);
}

/* The child died between two jobs, so this one is not to blame and has not begun. */
static struct outcome outcome_of_absence(const struct child *child) {
    moonq_error error;
    child_explain_end(child, &error);
    error_suffix(&error, " before the job began, so the job is put back");
    attempt_log(child->setup.attempt, (struct log_entry){MOONQ_LOG_WARN, slice_of(error.message)});
    struct outcome outcome = outcome_of(ATTEMPT_RETURNED);
    outcome.wait_ns = 0;
    return outcome;
}

static void put_job(struct channel *channel, const struct attempt *attempt) {
    const moonq_job *job = attempt->job;
    channel_begin(channel, ORDER_RUN);
    channel_put_number(channel, attempt->number);
    protocol_put_id(channel, job->entry.id);
    channel_put_number(channel, job_scheduled_ns(job));
    channel_put_bytes(channel, (struct slice){job->task->name, job->task->length});
    channel_put_text(channel, job->queue->name);
    channel_put_text(channel, job_tag(job));
    channel_put_bytes(channel, job_payload(job));
}

/* If the engine has stopped the task, it replaces the crash that killing the child looks like. */
static void run(struct instance *instance, struct outcome *outcome) {
    struct child *child = (struct child *)instance;
    struct message reply;
    put_job(&child->channel, child->setup.attempt);
    if (!send_order(child)) {
        *outcome = child->last_passage == PASSAGE_CLOSED ? outcome_of_absence(child) : outcome_of_crash(child);
        return;
    }
    if (await_reply(child, &reply)) {
        *outcome = protocol_take_outcome(&reply);
        reply.garbled |= outcome->report && outcome->report->value.size > (size_t)child->setup.settings->limits.payload;
        if (accept_reply(child, &reply)) {
            return;
        }
        job_result_free(outcome->report);
    }
    bool was_never_read = child->channel.was_left_unread && !child->has_called;
    *outcome = was_never_read ? outcome_of_absence(child) : outcome_of_crash(child);
}

const struct executor PROCESS_EXECUTOR = {
    .open = open_instance,
    .load = load,
    .start = start,
    .run = run,
    .collect_garbage = collect_garbage,
    .wants_retry = wants_retry,
    .stop = stop,
    .close = close_instance,
};
