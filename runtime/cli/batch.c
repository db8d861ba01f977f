/* moonq batch: one thread reads lines, submits them and prints outcomes, and sleeps when it can do none of these. */
#include "cli/fields.h"
#include "cli/input.h"
#include "cli/position.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { LINES_PER_TURN = 1024 };

enum { SOURCE_SIGNALS, SOURCE_OUTCOMES, SOURCE_INPUT, SOURCE_COUNT };

struct batch {
    const struct arguments *arguments;
    moonq_runtime *runtime;
    struct pollfd sources[SOURCE_COUNT];
    struct lines lines;
    struct ledger ledger;
    struct progress progress;
    moonq_request *request;
    struct line held; /* the line in `request`, while its queue is full; position 0 otherwise */
    bool needs_input;
    bool stopping;
    int signals_obeyed;
    enum status trouble; /* with the batch itself, not with a job */
};

/* Returns false if the line must wait for room. */
static bool submit(struct batch *batch, struct line line) {
    moonq_error error;
    moonq_request_set_line(batch->request, position_line(line.position));
    moonq_request_leave_room(batch->request);
    moonq_code code = ledger_submit(&batch->ledger, batch->runtime, batch->request, line.position, line.size, &error);
    batch->held = code == MOONQ_FULL ? line : (struct line){0};
    if (code && code != MOONQ_FULL) {
        ledger_reject(&batch->ledger, line.position, &error);
    }
    return code != MOONQ_FULL;
}

/* The ledger knows a repeated id by the other line that its job has, which cannot tell one line's jobs apart. */
static moonq_code refuse_id_of_same_line(const struct batch *batch, const struct line *line, moonq_error *error) {
    if (position_place(line->position) == 1) {
        return MOONQ_OK;
    }
    char id[MOONQ_ID_SIZE];
    const moonq_job *job = NULL;
    fields_copy_text(fields_get((moonq_value){MOONQ_JSON, line->text, line->size}, "id"), id, sizeof id);
    if (id[0] == '\0' || moonq_read_job(batch->runtime, id, &job, NULL)) {
        return MOONQ_OK;
    }
    bool is_repeat = moonq_job_line(job) == position_line(line->position) && !moonq_job_unique(job);
    moonq_job_release(job);
    return is_repeat ? fail(error, MOONQ_CONFLICT, "an earlier job of this line has the same id") : MOONQ_OK;
}

/* Returns whether it could have gone on. */
static bool feed(struct batch *batch) {
    batch->needs_input = false;
    if (batch->held.position > 0 && !submit(batch, batch->held)) {
        return false;
    }
    for (int turn = 0; turn < LINES_PER_TURN; turn++) {
        struct line line;
        moonq_error error;
        if (!ledger_has_room(&batch->ledger)) {
            return false;
        }
        if (!lines_next(&batch->lines, &line)) {
            batch->needs_input = !batch->lines.at_end;
            return false;
        }
        if (line.position < batch->arguments->first_position) {
            continue;
        }
        if (input_read_request(batch->request, batch->arguments, &batch->lines, &line, &error) ||
            refuse_id_of_same_line(batch, &line, &error) || names_bind(&batch->ledger.names, batch->request, &error)) {
            ledger_reject(&batch->ledger, line.position, &error);
        } else if (!submit(batch, line)) {
            return false;
        }
    }
    return true;
}

static void stop(struct batch *batch, int64_t grace_ns) {
    uint64_t next_position = batch->held.position > 0 ? batch->held.position : batch->lines.next_position;
    uint64_t first_position = batch->arguments->first_position;
    ledger_resume_no_later_than(&batch->ledger, next_position > first_position ? next_position : first_position);
    batch->stopping = true;
    moonq_shutdown(batch->runtime, grace_ns, NULL);
}

static void obey_signals(struct batch *batch) {
    int count = signals_count();
    if (count == batch->signals_obeyed) {
        return;
    }
    batch->signals_obeyed = count;
    terminal_say("%s", count == 1 ? "interrupted; waiting for the running jobs, which Ctrl-C again stops"
                                  : "stopping the running jobs");
    ledger_interrupt(&batch->ledger, batch->runtime);
    stop(batch, count == 1 ? MOONQ_CONFIGURED : 0);
}

static void read_input(struct batch *batch) {
    batch->trouble = input_fill(&batch->lines);
    if (batch->trouble) {
        stop(batch, MOONQ_CONFIGURED);
    }
}

static void wait_for_something(struct batch *batch, bool can_go_on) {
    int timeout = progress_update(&batch->progress, &batch->ledger, &batch->lines);
    nfds_t count = batch->needs_input && !batch->stopping ? SOURCE_COUNT : SOURCE_INPUT;
    print_flush(&batch->ledger);
    if (batch->ledger.write_error && !batch->stopping) {
        stop(batch, 0);
    }
    if (poll(batch->sources, count, can_go_on ? 0 : timeout) <= 0) {
        return;
    }
    if (batch->sources[SOURCE_SIGNALS].revents) {
        signals_acknowledge();
    }
    if (count == SOURCE_COUNT && batch->sources[SOURCE_INPUT].revents && !batch->stopping) {
        read_input(batch);
    }
}

static void give_up(struct batch *batch, const moonq_error *error) {
    terminal_say("giving up: %s", error->message);
    batch->trouble = STATUS_FAILED;
    stop(batch, 0);
}

static bool has_ended(struct batch *batch) {
    moonq_error error;
    moonq_code health = moonq_status(batch->runtime, &error);
    if (health == MOONQ_UNAVAILABLE && !batch->trouble) {
        give_up(batch, &error);
    }
    if (batch->stopping || !lines_are_exhausted(&batch->lines) || batch->held.position > 0 ||
        batch->ledger.unfinished > 0) {
        return health == MOONQ_CLOSED;
    }
    /* What is left is the jobs that tasks have enqueued. A stuck worker would hold up moonq_drain. */
    moonq_stats *stats = NULL;
    if (moonq_read_stats(batch->runtime, &stats, &error)) {
        give_up(batch, &error);
        return false;
    }
    bool idle = moonq_stats_count(stats, MOONQ_COUNT_UNFINISHED) == 0;
    moonq_stats_free(stats);
    return idle;
}

/* A job whose end was missed may have failed. */
static void hear_outcomes(struct batch *batch) {
    moonq_error error;
    if (moonq_poll(batch->runtime, MOONQ_FOREVER, NULL, &error) == MOONQ_NO_MEMORY) {
        batch->trouble = explain_failure(&error);
    }
}

static void work(struct batch *batch) {
    for (;;) {
        obey_signals(batch);
        hear_outcomes(batch);
        bool can_go_on = !batch->stopping && feed(batch);
        if (has_ended(batch)) {
            break;
        }
        wait_for_something(batch, can_go_on);
    }
    moonq_error error;
    terminal_stop_blocking();
    if (moonq_close(batch->runtime, 0, &error)) {
        terminal_say("%s", error.message);
    }
    print_flush(&batch->ledger);
}

static int conclude(const struct batch *batch) {
    const struct ledger *ledger = &batch->ledger;
    /* Ctrl-C also ends the program that reads the output. */
    if (ledger->write_error == EPIPE && signals_count() == 0) {
        terminal_erase_status();
        return STATUS_SIGNAL + SIGPIPE;
    }
    progress_summarize(&batch->progress, ledger);
    if (ledger->write_error && ledger->write_error != EPIPE) {
        terminal_say("cannot write the output: %s", strerror(ledger->write_error));
        return STATUS_FAILED;
    }
    if (batch->stopping && batch->trouble != STATUS_USAGE) {
        terminal_say("to resume, run the same command with --from-line %s",
                     position_format(ledger->resume_position).text);
    }
    if (signals_count() > 0) {
        return STATUS_SIGNAL + signals_first();
    }
    if (batch->trouble) {
        return (int)batch->trouble;
    }
    return ledger->totals.failed + ledger->totals.cancelled + ledger->totals.rejected > 0 ? STATUS_FAILED : STATUS_OK;
}

static enum status check_tasks(struct batch *batch) {
    const char **tasks = NULL;
    bool any = !moonq_task_names(batch->runtime, &tasks, NULL) && tasks[0];
    free(tasks);
    if (!any) {
        terminal_say("no script defines a task; give --script FILE, or list scripts in the configuration");
        return STATUS_USAGE;
    }
    return input_prepare(&batch->lines, batch->arguments, batch->runtime);
}

static enum status prepare(struct batch *batch) {
    moonq_stats *stats = NULL;
    moonq_error error = {MOONQ_NO_MEMORY, "out of memory"};
    batch->request = moonq_request_new();
    if (!batch->request || moonq_read_stats(batch->runtime, &stats, &error) ||
        moonq_fd(batch->runtime, &batch->sources[SOURCE_OUTCOMES].fd, &error) ||
        moonq_on_finish(batch->runtime, ledger_observe, &batch->ledger, &error)) {
        moonq_stats_free(stats);
        terminal_say("%s", error.message);
        return STATUS_FAILED;
    }
    ledger_open(&batch->ledger, batch->arguments, moonq_stats_count(stats, MOONQ_COUNT_WORKERS));
    moonq_stats_free(stats);
    progress_start(&batch->progress, batch->lines.descriptor);
    return check_tasks(batch);
}

int command_batch(const struct arguments *arguments) {
    int input = input_open(arguments->operands[0]);
    if (input < 0) {
        return STATUS_USAGE;
    }
    struct batch batch = {
        .arguments = arguments,
        .sources = {{signals_watch(), POLLIN}, {-1, POLLIN}, {input, POLLIN}},
        .lines.descriptor = input,
    };
    signals_stop_at_hangup();
    int status = (int)(batch.sources[SOURCE_SIGNALS].fd < 0 ? STATUS_FAILED : setup_open(arguments, &batch.runtime));
    if (status) {
        return status;
    }
    status = (int)prepare(&batch);
    if (!status) {
        work(&batch);
        status = conclude(&batch);
    }
    ledger_close(&batch.ledger);
    lines_close(&batch.lines);
    moonq_request_free(batch.request);
    moonq_free(batch.runtime);
    return status;
}
