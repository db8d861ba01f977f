/* moonq enqueue, on a runtime. Many jobs are on their way at once, so that the store can take them in few commits. */
#include "cli/input.h"
#include "cli/names.h"
#include "cli/output.h"
#include "cli/position.h"
#include "cli/receipts.h"
#include "cli/signals.h"

#include <poll.h>
#include <stdlib.h>

enum { MOST_PENDING = 4096, MOST_PENDING_BYTES = 32 << 20 };

enum { SOURCE_SIGNALS, SOURCE_OUTCOMES, SOURCE_INPUT, SOURCE_COUNT };

struct feeder {
    const struct arguments *arguments;
    moonq_runtime *runtime;
    moonq_request *request;
    struct pollfd sources[SOURCE_COUNT];
    struct lines lines;
    struct line held; /* the line in `request`, while the outbox is full; position 0 otherwise */
    size_t pending;
    size_t pending_bytes;
    struct names names;
    struct receipts receipts;
};

/* A job that has been sent. Position 0 stands for the command line. */
struct ticket {
    struct feeder *feeder;
    uint64_t position;
    uint64_t position_before; /* that was sent */
    size_t size;
    moonq_future *future; /* if its line has a name */
};

static void hand_in(struct ticket *ticket, const char *id, moonq_code code, const char *message) {
    bool can_repeat = code == MOONQ_UNKNOWN && moonq_store_supports(ticket->feeder->runtime, "id", NULL) == MOONQ_OK;
    receipts_report(&ticket->feeder->receipts,
                    (struct receipt){ticket->position, ticket->position_before, code, message, can_repeat ? id : NULL});
    ticket->feeder->pending--;
    ticket->feeder->pending_bytes -= ticket->size;
    free(ticket);
}

static void on_stored(void *user, const char *id, moonq_code code, const char *message) {
    struct ticket *ticket = user;
    if (!code) {
        receipts_print_id(&ticket->feeder->receipts, ticket->position, id);
    }
    hand_in(ticket, id, code, message);
}

static void on_named_stored(void *ticket, moonq_code code, const char *message) {
    char id[MOONQ_ID_SIZE];
    moonq_future_id(((struct ticket *)ticket)->future, id);
    on_stored(ticket, id, code, message);
}

static void on_finished(void *user, const moonq_job *job) {
    struct ticket *ticket = user;
    bool is_rejected = moonq_job_state(job) == MOONQ_STATE_REJECTED;
    char id[MOONQ_ID_SIZE];
    char *record = NULL;
    moonq_job_id(job, id);
    if (!is_rejected && !moonq_job_json_for_line(job, position_line(ticket->position), &record, NULL)) {
        output_line(record);
    }
    if (!record || moonq_job_state(job) != MOONQ_STATE_DONE) {
        receipts_note_failure(&ticket->feeder->receipts, STATUS_FAILED);
    }
    free(record);
    hand_in(ticket, id, is_rejected ? moonq_job_refusal(job) : MOONQ_OK, moonq_job_error_message(job));
}

/* A line that has a name needs a future, for those that follow it. */
static moonq_code send_ticket(struct ticket *ticket, moonq_error *error) {
    struct feeder *feeder = ticket->feeder;
    bool waits = feeder->arguments->wait;
    bool is_named = moonq_request_name(feeder->request);
    moonq_request_reject_when_unavailable(feeder->request);
    if (!waits && !is_named) {
        return moonq_enqueue_async(feeder->runtime, feeder->request, on_stored, ticket, error);
    }
    moonq_code code = moonq_submit(feeder->runtime, feeder->request, waits ? on_finished : NULL, ticket,
                                   is_named ? &ticket->future : NULL, error);
    if (code || !is_named) {
        return code;
    }
    if (!names_add(&feeder->names, feeder->request, ticket->position, ticket->future) && !waits) {
        moonq_future_release(ticket->future);
        *error = (moonq_error){MOONQ_NO_MEMORY, "out of memory"};
        return error->code;
    }
    return waits ? MOONQ_OK : moonq_future_on_stored(ticket->future, on_named_stored, ticket, error);
}

/* Returns false if the line must wait for room in the outbox. */
static bool send_job(struct feeder *feeder, struct line line) {
    moonq_error error = {MOONQ_NO_MEMORY, "out of memory"};
    struct ticket *ticket = malloc(sizeof *ticket);
    if (ticket) {
        *ticket = (struct ticket){feeder, line.position, feeder->receipts.last_sent_position, line.size};
    }
    moonq_code code = ticket ? send_ticket(ticket, &error) : error.code;
    feeder->held = code == MOONQ_FULL ? line : (struct line){0};
    if (code && code != MOONQ_FULL) {
        receipts_reject(&feeder->receipts, line.position, code, error.message);
    }
    if (code) {
        free(ticket);
        return code != MOONQ_FULL;
    }
    feeder->receipts.last_sent_position = line.position;
    feeder->pending++;
    feeder->pending_bytes += line.size;
    return true;
}

/* Returns whether it needs more input. */
static bool feed(struct feeder *feeder) {
    bool has_room = feeder->held.position == 0 || send_job(feeder, feeder->held);
    while (has_room && !feeder->receipts.stopping && feeder->pending < MOST_PENDING &&
           feeder->pending_bytes < MOST_PENDING_BYTES) {
        struct line line;
        moonq_error error;
        if (!lines_next(&feeder->lines, &line)) {
            return !feeder->lines.at_end;
        }
        if (line.position < feeder->arguments->first_position) {
            continue;
        }
        if (input_read_request(feeder->request, feeder->arguments, &feeder->lines, &line, &error) ||
            names_bind(&feeder->names, feeder->request, &error)) {
            receipts_reject(&feeder->receipts, line.position, error.code, error.message);
        } else {
            has_room = send_job(feeder, line);
        }
    }
    return false;
}

static void advise_resuming(const struct feeder *feeder) {
    uint64_t unread_position = lines_unread_position(&feeder->lines);
    receipts_advise_resuming(&feeder->receipts, feeder->held.position > 0 ? feeder->held.position : unread_position,
                             feeder->names.first_position);
}

/* Room in the outbox comes without a callback when the jobs are being waited for. */
static void wait_for_something(struct feeder *feeder, bool needs_input) {
    enum { OUTBOX_PAUSE_MS = 2 };
    poll(feeder->sources, needs_input ? SOURCE_COUNT : SOURCE_INPUT, feeder->held.position > 0 ? OUTBOX_PAUSE_MS : -1);
    enum status status = needs_input && feeder->sources[SOURCE_INPUT].revents ? input_fill(&feeder->lines) : STATUS_OK;
    if (status) {
        receipts_note_failure(&feeder->receipts, status);
        feeder->receipts.stopping = true;
    }
    moonq_poll(feeder->runtime, MOONQ_FOREVER, NULL, NULL);
}

static void work(struct feeder *feeder) {
    while (signals_count() == 0 && !ferror(output_stream())) {
        bool needs_input = !feeder->receipts.stopping && feed(feeder);
        if (!needs_input && feeder->pending == 0 && (feeder->held.position == 0 || feeder->receipts.stopping)) {
            break;
        }
        wait_for_something(feeder, needs_input);
    }
    moonq_close(feeder->runtime, 0, NULL);
    advise_resuming(feeder);
}

static enum status send_operands(struct feeder *feeder) {
    feeder->lines.at_end = true;
    enum status status = input_read_operands(feeder->request, feeder->arguments);
    if (!status) {
        send_job(feeder, (struct line){0});
    }
    return status;
}

static enum status prepare(struct feeder *feeder) {
    moonq_error error = {MOONQ_NO_MEMORY, "out of memory"};
    if (!feeder->request || moonq_fd(feeder->runtime, &feeder->sources[SOURCE_OUTCOMES].fd, &error)) {
        return explain_failure(&error);
    }
    if (feeder->sources[SOURCE_SIGNALS].fd < 0) {
        return STATUS_FAILED;
    }
    if (!feeder->arguments->file) {
        return send_operands(feeder);
    }
    feeder->lines.descriptor = input_open(feeder->arguments->file);
    feeder->sources[SOURCE_INPUT].fd = feeder->lines.descriptor;
    return feeder->lines.descriptor < 0 ? STATUS_USAGE
                                        : input_prepare(&feeder->lines, feeder->arguments, feeder->runtime);
}

int enqueue_locally(const struct arguments *arguments, moonq_runtime *runtime) {
    struct feeder feeder = {arguments, runtime, moonq_request_new(),
                            .sources = {{signals_watch(), POLLIN}, {-1, POLLIN}, {-1, POLLIN}},
                            .receipts = {arguments}};
    signals_stop_at_hangup();
    enum status status = prepare(&feeder);
    if (!status) {
        work(&feeder);
    }
    receipts_note_failure(&feeder.receipts, status);
    names_close(&feeder.names);
    lines_close(&feeder.lines);
    moonq_request_free(feeder.request);
    return receipts_exit_status(&feeder.receipts);
}
