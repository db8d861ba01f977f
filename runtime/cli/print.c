/* A batch's standard output. */
#include "cli/input.h"
#include "cli/ledger.h"
#include "cli/output.h"
#include "cli/position.h"
#include "cli/terminal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void note_write_error(struct ledger *ledger) {
    if (!ledger->write_error && ferror(output_stream())) {
        ledger->write_error = errno ? errno : EIO;
    }
    if (ledger->write_error) {
        ledger_resume_no_later_than(ledger, ledger->unflushed_position);
    }
}

static void note_unflushed(struct ledger *ledger, uint64_t position) {
    ledger->unflushed_position = position < ledger->unflushed_position ? position : ledger->unflushed_position;
}

static void write_line(struct ledger *ledger, const char *text, size_t size) {
    if (ledger->write_error) {
        return;
    }
    if (ledger->output_is_terminal) {
        terminal_erase_status();
    }
    fwrite(text, 1, size, output_stream());
    putc('\n', output_stream());
    note_write_error(ledger);
}

void print_flush(struct ledger *ledger) {
    if (!ledger->write_error) {
        fflush(output_stream());
    }
    note_write_error(ledger);
    ledger->unflushed_position = UINT64_MAX;
}

static moonq_code print_result(struct ledger *ledger, moonq_value result) {
    char *text = NULL;
    size_t size = 0;
    bool raw = !ledger->arguments->json && moonq_convert(result, MOONQ_BYTES, &text, &size, NULL) == MOONQ_OK;
    moonq_code code = raw ? MOONQ_OK : moonq_convert(result, MOONQ_JSON, &text, &size, NULL);
    if (!code) {
        write_line(ledger, text, size);
    }
    free(text);
    return code;
}

static moonq_code print_result_or_failure(struct ledger *ledger, const moonq_job *job, uint64_t own_position) {
    const char *relation = own_position > 0 ? "line" : "a job from line";
    uint64_t position = own_position > 0 ? own_position : position_of_line(moonq_job_line(job));
    const char *message = moonq_job_error_message(job);
    if (moonq_job_state(job) == MOONQ_STATE_FAILED) {
        terminal_say("%s %s: %s failed (%s): %s", relation, position_format(position).text, moonq_job_task(job),
                     moonq_kind_name(moonq_job_error_kind(job)), message ? message : "");
    } else if (moonq_job_state(job) == MOONQ_STATE_CANCELLED && !ledger->write_error) {
        terminal_say("%s %s: %s was cancelled", relation, position_format(position).text, moonq_job_task(job));
    }
    bool has_result =
        moonq_job_result(job).size > 0 || (ledger->arguments->json && moonq_job_state(job) == MOONQ_STATE_DONE);
    return has_result ? print_result(ledger, moonq_job_result(job)) : MOONQ_OK;
}

static moonq_code print_record(struct ledger *ledger, const moonq_job *job, uint64_t position) {
    char *text = NULL;
    moonq_code code = moonq_job_json_for_line(job, position_line(position), &text, NULL);
    if (!code) {
        write_line(ledger, text, strlen(text));
    }
    free(text);
    return code;
}

void print_job(struct ledger *ledger, const moonq_job *job, uint64_t position) {
    note_unflushed(ledger, position > 0 ? position : position_of_line(moonq_job_line(job)));
    if ((ledger->arguments->results ? print_result_or_failure : print_record)(ledger, job, position) &&
        !ledger->write_error) {
        ledger->write_error = ENOMEM;
    }
}

void print_rejection(struct ledger *ledger, uint64_t position, moonq_code code, const char *message) {
    note_unflushed(ledger, position);
    if (ledger->arguments->results) {
        terminal_say("line %s was rejected: %s", position_format(position).text, message);
        return;
    }
    if (ledger->output_is_terminal) {
        terminal_erase_status();
    }
    input_print_rejection(position, code, message);
    note_write_error(ledger);
}
