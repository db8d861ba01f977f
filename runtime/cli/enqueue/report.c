#include "cli/enqueue/report.h"

#include "cli/input/input.h"
#include "cli/options/position.h"
#include "cli/terminal/output.h"
#include "cli/terminal/signals.h"

#include <inttypes.h>

void report_note_failure(struct enqueue_report *report, enum status status) {
    report->status = status > report->status ? status : report->status;
}

void report_reject(struct enqueue_report *report, uint64_t position, moonq_code code, const char *message) {
    report_note_failure(report, position == 0 && code == MOONQ_INVALID ? STATUS_USAGE : STATUS_FAILED);
    if (position > 0) {
        terminal_message("line %s was rejected (%s): %s", position_format(position).text, moonq_code_name(code),
                         message);
    } else {
        terminal_message("the job was rejected (%s): %s", moonq_code_name(code), message);
    }
    if (report->arguments->json) {
        input_print_rejection(position, code, message);
    }
}

void report_print_id(const struct enqueue_report *report, uint64_t position, const char *id) {
    if (!report->arguments->json) {
        output_line(id);
    } else if (position == 0) {
        output_print("{\"id\":\"%s\"}\n", id);
    } else {
        output_print("{\"id\":\"%s\",\"line\":%" PRIu64 "}\n", id, position_line(position));
    }
}

/* The store came back in time for the lines behind these, so resuming cannot make up for them. */
static void report_lost_lines(const struct enqueue_report *report) {
    if (report->first_lost_position > 0) {
        terminal_message("lines %s to %s were not stored, though later ones were; send them again by themselves",
                         position_format(report->first_lost_position).text,
                         position_format(report->last_lost_position).text);
    }
}

/* When the store is unavailable, one message covers a whole run of lines. */
static void note_lost_line(struct enqueue_report *report, const struct enqueue_result *result) {
    if (report->first_lost_position == 0 || result->position_before != report->last_lost_position) {
        report_lost_lines(report);
        report_reject(report, result->position, result->code, result->message);
        report->first_lost_position = result->position;
    }
    report->last_lost_position = result->position;
    report->stopping = true;
}

void report_result(struct enqueue_report *report, struct enqueue_result result) {
    if (result.code == MOONQ_UNAVAILABLE || result.code == MOONQ_CLOSED) {
        note_lost_line(report, &result);
    } else if (result.code) {
        report_reject(report, result.position, result.code, result.message);
    }
    if (result.code == MOONQ_UNKNOWN) {
        terminal_message("it may have been stored all the same; sending it again %s%s%s",
                         result.id ? "with the id " : "could run it twice", result.id ? result.id : "",
                         result.id ? " is harmless" : "");
        report->stopping = true;
    }
}

void report_advise_resuming(const struct enqueue_report *report, uint64_t unsent_position, uint64_t named_position) {
    uint64_t first_position = report->arguments->first_position;
    bool has_lost_last = report->first_lost_position > 0 && report->last_lost_position == report->last_sent_position;
    uint64_t position = has_lost_last ? report->first_lost_position : unsent_position;
    if (!has_lost_last) {
        report_lost_lines(report);
    }
    if (position > 0 && report->status != STATUS_USAGE) {
        terminal_message("to resume, run the same command with --from-line %s",
                         position_format(position > first_position ? position : first_position).text);
        if (named_position > 0 && named_position < position) {
            terminal_message("where the remaining lines name an earlier one in after, put its id in place of the name");
        }
    }
}

int report_exit_status(const struct enqueue_report *report) {
    return signals_count() > 0 ? STATUS_SIGNAL + signals_first() : (int)report->status;
}
