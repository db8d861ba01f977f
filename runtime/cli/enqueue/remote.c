/* moonq enqueue, on a server. Each job is read here first, so that a mistake gets the message that it gets locally. */
#include "cli/client/remote.h"
#include "cli/client/fields.h"
#include "cli/enqueue/bulk.h"
#include "cli/enqueue/enqueue.h"
#include "cli/enqueue/job_json.h"
#include "cli/enqueue/report.h"
#include "cli/input/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/signals.h"
#include "cli/terminal/terminal.h"
#include "os/clock.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

struct sender {
    const struct arguments *arguments;
    struct remote *remote;
    moonq_request *request;
    int signals;
    struct lines lines;
    struct enqueue_report report;
    struct bulk bulk;
};

/* ---- --wait, for a job that outlasts the request that made it ---- */

/* The server may be restarting, so it may be away for a while. */
enum { PAUSE_MS = 100, LONGEST_ABSENCE_SECONDS = 30 };

static bool has_state(const char *record, moonq_state state) {
    char name[32];
    fields_copy_text(fields_get(moonq_json(record), "state"), name, sizeof name);
    return strcmp(name, moonq_state_name(state)) == 0;
}

static bool has_finished(const char *record) {
    return has_state(record, MOONQ_STATE_DONE) || has_state(record, MOONQ_STATE_FAILED) ||
           has_state(record, MOONQ_STATE_CANCELLED);
}

/* Prints the record in the form that a future gets when its runtime closes before the job has finished. */
static void print_as_closed(const char *record) {
    struct json_iter members = fields_open(moonq_json(record), '{');
    const char *separator = "{";
    moonq_value key;
    for (moonq_value value; fields_next(&members, &key, &value); separator = ",") {
        if (fields_key_is(key, "state")) {
            value = moonq_json("\"closed\"");
        } else if (fields_key_is(key, "error")) {
            value = moonq_json("{\"data\":null,\"kind\":\"closed\",\"message\":"
                               "\"the runtime was closed before the job had finished\",\"traceback\":null}");
        } else if (value.size == 0) {
            value = moonq_json("null");
        }
        if (!fields_key_is(key, "due_at")) {
            output_print("%s%.*s:%.*s", separator, (int)key.size, (const char *)key.data, (int)value.size,
                         (const char *)value.data);
        }
    }
    output_line(fields_get(moonq_json(record), "state").size > 0 ? "}" : ",\"state\":\"closed\"}");
}

/* Polls the job into `*latest` until it has finished, a signal comes, or the server fails for good. */
static moonq_code watch(struct remote *remote, const char *id, int signals, char **latest, moonq_error *error) {
    int64_t last_answer_ns = os_monotonic_ns();
    for (moonq_code code_before = MOONQ_OK;;) {
        char *record = NULL;
        moonq_code code = remote_call_about(remote, "jobs", id, NULL, &record, error);
        if (code) {
            free(record);
        } else {
            free(*latest);
            *latest = record;
            last_answer_ns = os_monotonic_ns();
        }
        bool may_return = (code == MOONQ_UNAVAILABLE || code == MOONQ_CLOSED) &&
                          os_monotonic_ns() - last_answer_ns < LONGEST_ABSENCE_SECONDS * MOONQ_SECOND;
        if (signals_count() > 0 || (code ? !may_return : has_finished(*latest))) {
            return code;
        }
        if (code && !code_before) {
            terminal_message("still waiting for job %s: %s", id, error->message);
        }
        code_before = code;
        poll(&(struct pollfd){signals, POLLIN}, 1, PAUSE_MS);
    }
}

/* Prints a job's record once it has finished, or as closed if the wait is cut short. `answer` is what the server
 * gave for the job: its record, or only its id. Blocks. */
static enum status follow_job(struct remote *remote, const char *answer, int signals) {
    char id[MOONQ_ID_SIZE];
    char *latest = NULL;
    moonq_error error;
    fields_copy_text(fields_get(moonq_json(answer), "id"), id, sizeof id);
    if (!has_finished(answer) && watch(remote, id, signals, &latest, &error)) {
        terminal_message("cannot tell how job %s has ended: %s", id, error.message);
    }
    const char *record = latest ? latest : answer;
    if (has_finished(record)) {
        output_line(record);
    } else {
        print_as_closed(record);
    }
    enum status status = has_state(record, MOONQ_STATE_DONE) ? STATUS_OK : STATUS_FAILED;
    free(latest);
    return status;
}

/* ---- One job ---- */

/* The server tells a job's id only when its wait is over, and an interrupted command must be able to print it. */
static enum status send_and_wait(struct sender *sender, const struct job_json *job) {
    struct buffer body = {0};
    job_json_write(job, &sender->bulk.names, &body);
    char *reply = NULL;
    moonq_error error;
    enum status status = STATUS_OK;
    if (buffer_text(&body) ? remote_call(sender->remote, "/v1/jobs?wait=1s", body.data, &reply, &error)
                           : error_no_memory(&error)) {
        bulk_report_refusal(&sender->bulk, 0, 0, reply, &error);
    } else {
        status = follow_job(sender->remote, reply, sender->signals);
    }
    free(reply);
    buffer_free(&body);
    return status;
}

static enum status send_operands(struct sender *sender) {
    const struct arguments *arguments = sender->arguments;
    if (arguments->wait && !remote_supports(sender->remote, "results")) {
        char store[64];
        return terminal_fail(
            STATUS_USAGE, "unsupported: the %s store cannot tell how a job has ended",
            fields_copy_text(fields_get(moonq_json(sender->remote->info), "store"), store, sizeof store));
    }
    enum status status = input_read_operands(sender->request, arguments);
    struct job_json *job = status ? NULL : job_json_new(arguments, NULL, sender->request);
    if (job && arguments->wait) {
        status = send_and_wait(sender, job);
        job_json_free(job);
    } else if (job) {
        bulk_add(&sender->bulk, 0, job, 0);
        bulk_send(&sender->bulk);
    } else if (!status) {
        report_reject(&sender->report, 0, MOONQ_NO_MEMORY, "out of memory");
    }
    return status;
}

/* ---- A file ---- */

static void do_nothing(void *user, moonq_context *context) {
    (void)user;
    (void)context;
}

/* The API cannot check a name without storing a job. A runtime with the same names can, and suggests the nearest. */
static moonq_code open_stub_runtime(const struct remote *remote, moonq_runtime **runtime, moonq_error *error) {
    struct json_iter tasks = fields_open(fields_get(moonq_json(remote->info), "tasks"), '[');
    moonq_config *config = moonq_config_new();
    moonq_code code = config ? moonq_config_set(config, "workers", "0", error) : error_no_memory(error);
    for (moonq_value task; !code && json_iter_next(&tasks, &task);) {
        char *name = fields_text(task);
        code = name ? moonq_config_add_task(config, name, do_nothing, NULL, error) : error_no_memory(error);
        free(name);
    }
    code = code ? code : moonq_open(config, runtime, error);
    moonq_config_free(config);
    return code;
}

static enum status check_task(const struct sender *sender) {
    moonq_runtime *runtime = NULL;
    moonq_error error;
    enum status status = open_stub_runtime(sender->remote, &runtime, &error)
                             ? report_failure(&error)
                             : input_check_task(sender->arguments, runtime);
    moonq_free(runtime);
    return status;
}

static void take_line(struct sender *sender, const struct line *line) {
    moonq_error error = {MOONQ_NO_MEMORY, "out of memory"};
    bool is_valid = !input_read_request(sender->request, sender->arguments, &sender->lines, line, &error);
    struct job_json *job = is_valid ? job_json_new(sender->arguments, line, sender->request) : NULL;
    if (job) {
        bulk_add(&sender->bulk, line->position, job, line->size);
    } else {
        report_reject(&sender->report, line->position, error.code, error.message);
    }
}

static enum status wait_for_input(struct sender *sender) {
    struct pollfd polled[] = {{sender->lines.descriptor, POLLIN}, {sender->signals, POLLIN}};
    return poll(polled, 2, -1) > 0 && polled[0].revents ? input_fill(&sender->lines) : STATUS_OK;
}

/* What is at hand is sent before each read, so that a slow producer's lines never wait for later ones. */
static enum status feed(struct sender *sender) {
    enum status status = STATUS_OK;
    while (!status && !sender->report.stopping && signals_count() == 0 && !ferror(output_stream())) {
        struct line line;
        if (lines_next(&sender->lines, &line)) {
            take_line(sender, &line);
            continue;
        }
        bulk_send(&sender->bulk);
        if (sender->lines.at_end || sender->report.stopping || ferror(output_stream())) {
            break;
        }
        status = wait_for_input(sender);
    }
    return status;
}

static enum status send_file(struct sender *sender) {
    sender->lines.descriptor = input_open(sender->arguments->file);
    if (sender->lines.descriptor < 0) {
        return STATUS_USAGE;
    }
    enum status status = sender->arguments->task ? check_task(sender) : STATUS_OK;
    if (status) {
        return status;
    }
    input_configure(&sender->lines, sender->arguments,
                    fields_count(fields_get(moonq_json(sender->remote->info), "payload_limit")));
    report_note_failure(&sender->report, feed(sender));
    uint64_t unsent_position = bulk_first_unsent_position(&sender->bulk);
    if (unsent_position == 0) {
        unsent_position = lines_unread_position(&sender->lines);
    }
    report_advise_resuming(&sender->report, unsent_position, sender->bulk.names.first_position);
    return STATUS_OK;
}

int enqueue_remotely(const struct arguments *arguments, struct remote *remote) {
    struct sender sender = {arguments,
                            remote,
                            moonq_request_new(),
                            terminal_watch_signals(),
                            .report = {arguments},
                            .bulk = {remote, &sender.report}};
    signals_stop_at_hangup();
    enum status status = STATUS_FAILED;
    if (!sender.request) {
        terminal_message("out of memory");
    } else if (sender.signals >= 0) {
        status = arguments->file ? send_file(&sender) : send_operands(&sender);
    }
    report_note_failure(&sender.report, status);
    bulk_close(&sender.bulk);
    lines_close(&sender.lines);
    moonq_request_free(sender.request);
    return report_exit_status(&sender.report);
}
