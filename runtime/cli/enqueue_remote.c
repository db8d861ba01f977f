/* moonq enqueue, on a server. Each job is read here first, so that a mistake gets the message that it gets locally. */
#include "cli/entry.h"
#include "cli/fields.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/parcel.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <poll.h>
#include <stdlib.h>

struct sender {
    const struct arguments *arguments;
    struct remote *remote;
    moonq_request *request;
    int signals;
    struct lines lines;
    struct receipts receipts;
    struct parcel parcel;
};

/* ---- One job ---- */

/* The server tells a job's id only when its wait is over, and an interrupted command must be able to print it. */
static enum status send_and_wait(struct sender *sender, json_t *entry) {
    char *body = entry_to_text(entry);
    char *reply = NULL;
    moonq_error error;
    enum status status = STATUS_OK;
    if (body ? remote_call(sender->remote, "/v1/jobs?wait=1s", body, &reply, &error) : fail_for_memory(&error)) {
        parcel_report_refusal(&sender->parcel, 0, 0, reply, &error);
    } else {
        status = follow_job(sender->remote, reply, sender->signals);
    }
    free(reply);
    free(body);
    return status;
}

static enum status send_operands(struct sender *sender) {
    const struct arguments *arguments = sender->arguments;
    if (arguments->wait && !remote_supports(sender->remote, "results")) {
        char store[64];
        terminal_say("unsupported: the %s store cannot tell how a job has ended",
                     fields_copy_text(fields_get(moonq_json(sender->remote->info), "store"), store, sizeof store));
        return STATUS_USAGE;
    }
    enum status status = input_read_operands(sender->request, arguments);
    json_t *entry = status ? NULL : entry_make(arguments, NULL, sender->request);
    if (entry && arguments->wait) {
        status = send_and_wait(sender, entry);
        json_decref(entry);
    } else if (entry) {
        parcel_add(&sender->parcel, 0, entry, 0);
        parcel_send(&sender->parcel);
    } else if (!status) {
        receipts_reject(&sender->receipts, 0, MOONQ_NO_MEMORY, "out of memory");
    }
    return status;
}

/* ---- A file ---- */

static void do_nothing(void *user, moonq_context *context) {
    (void)user;
    (void)context;
}

/* The API cannot check a name without storing a job. A runtime with the same names can, and suggests the nearest. */
static moonq_code open_likeness(const struct remote *remote, moonq_runtime **runtime, moonq_error *error) {
    struct items tasks = fields_open(fields_get(moonq_json(remote->info), "tasks"), '[');
    moonq_config *config = moonq_config_new();
    moonq_code code = config ? moonq_config_set(config, "workers", "0", error) : fail_for_memory(error);
    for (moonq_value task; !code && items_next(&tasks, &task);) {
        char *name = fields_text(task);
        code = name ? moonq_config_add_task(config, name, do_nothing, NULL, error) : fail_for_memory(error);
        free(name);
    }
    code = code ? code : moonq_open(config, runtime, error);
    moonq_config_free(config);
    return code;
}

static enum status check_task(const struct sender *sender) {
    moonq_runtime *runtime = NULL;
    moonq_error error;
    enum status status = open_likeness(sender->remote, &runtime, &error) ? explain_failure(&error)
                                                                         : input_check_task(sender->arguments, runtime);
    moonq_free(runtime);
    return status;
}

static void take_line(struct sender *sender, const struct line *line) {
    moonq_error error = {MOONQ_NO_MEMORY, "out of memory"};
    bool is_valid = !input_read_request(sender->request, sender->arguments, &sender->lines, line, &error);
    json_t *entry = is_valid ? entry_make(sender->arguments, line, sender->request) : NULL;
    if (entry) {
        parcel_add(&sender->parcel, line->position, entry, line->size);
    } else {
        receipts_reject(&sender->receipts, line->position, error.code, error.message);
    }
}

static enum status wait_for_input(struct sender *sender) {
    struct pollfd sources[] = {{sender->lines.descriptor, POLLIN}, {sender->signals, POLLIN}};
    return poll(sources, 2, -1) > 0 && sources[0].revents ? input_fill(&sender->lines) : STATUS_OK;
}

/* What is at hand is sent before each read, so that a slow producer's lines never wait for later ones. */
static enum status feed(struct sender *sender) {
    enum status status = STATUS_OK;
    while (!status && !sender->receipts.stopping && signals_count() == 0 && !ferror(output_stream())) {
        struct line line;
        if (lines_next(&sender->lines, &line)) {
            if (line.position >= sender->arguments->first_position) {
                take_line(sender, &line);
            }
            continue;
        }
        parcel_send(&sender->parcel);
        if (sender->lines.at_end || sender->receipts.stopping || ferror(output_stream())) {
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
    receipts_note_failure(&sender->receipts, feed(sender));
    uint64_t unsent_position = parcel_first_unsent_position(&sender->parcel);
    if (unsent_position == 0) {
        unsent_position = lines_unread_position(&sender->lines);
    }
    receipts_advise_resuming(&sender->receipts, unsent_position, sender->parcel.first_named_position);
    return STATUS_OK;
}

int enqueue_remotely(const struct arguments *arguments, struct remote *remote) {
    struct sender sender = {arguments,
                            remote,
                            moonq_request_new(),
                            signals_watch(),
                            .receipts = {arguments},
                            .parcel = {remote, &sender.receipts}};
    signals_stop_at_hangup();
    enum status status = STATUS_FAILED;
    if (!sender.request) {
        terminal_say("out of memory");
    } else if (sender.signals >= 0) {
        status = arguments->file ? send_file(&sender) : send_operands(&sender);
    }
    receipts_note_failure(&sender.receipts, status);
    parcel_close(&sender.parcel);
    lines_close(&sender.lines);
    moonq_request_free(sender.request);
    return receipts_exit_status(&sender.receipts);
}
