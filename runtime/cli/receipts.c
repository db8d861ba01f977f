#include "cli/receipts.h"

#include "cli/input.h"
#include "cli/output.h"
#include "cli/position.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <inttypes.h>

void receipts_note_failure(struct receipts *receipts, enum status status) {
    receipts->status = status > receipts->status ? status : receipts->status;
}

void receipts_reject(struct receipts *receipts, uint64_t position, moonq_code code, const char *message) {
    receipts_note_failure(receipts, position == 0 && code == MOONQ_INVALID ? STATUS_USAGE : STATUS_FAILED);
    if (position > 0) {
        terminal_say("line %s was rejected (%s): %s", position_format(position).text, moonq_code_name(code), message);
    } else {
        terminal_say("the job was rejected (%s): %s", moonq_code_name(code), message);
    }
    if (receipts->arguments->json) {
        input_print_rejection(position, code, message);
    }
}

void receipts_print_id(const struct receipts *receipts, uint64_t position, const char *id) {
    if (!receipts->arguments->json) {
        output_line(id);
    } else if (position == 0) {
        output_print("{\"id\":\"%s\"}\n", id);
    } else {
        output_print("{\"id\":\"%s\",\"line\":%" PRIu64 "}\n", id, position_line(position));
    }
}

/* The store came back in time for the lines behind these, so resuming cannot make up for them. */
static void report_lost_lines(const struct receipts *receipts) {
    if (receipts->first_lost_position > 0) {
        terminal_say("lines %s to %s were not stored, though later ones were; send them again by themselves",
                     position_format(receipts->first_lost_position).text,
                     position_format(receipts->last_lost_position).text);
    }
}

/* When the store itself is in trouble, one message speaks for a run of lines. */
static void lose(struct receipts *receipts, const struct receipt *receipt) {
    if (receipts->first_lost_position == 0 || receipt->position_before != receipts->last_lost_position) {
        report_lost_lines(receipts);
        receipts_reject(receipts, receipt->position, receipt->code, receipt->message);
        receipts->first_lost_position = receipt->position;
    }
    receipts->last_lost_position = receipt->position;
    receipts->stopping = true;
}

void receipts_report(struct receipts *receipts, struct receipt receipt) {
    if (receipt.code == MOONQ_UNAVAILABLE || receipt.code == MOONQ_CLOSED) {
        lose(receipts, &receipt);
    } else if (receipt.code) {
        receipts_reject(receipts, receipt.position, receipt.code, receipt.message);
    }
    if (receipt.code == MOONQ_UNKNOWN) {
        terminal_say("it may have been stored all the same; sending it again %s%s%s",
                     receipt.id ? "with the id " : "could run it twice", receipt.id ? receipt.id : "",
                     receipt.id ? " is harmless" : "");
        receipts->stopping = true;
    }
}

void receipts_advise_resuming(const struct receipts *receipts, uint64_t unsent_position, uint64_t named_position) {
    uint64_t first_position = receipts->arguments->first_position;
    bool has_lost_last =
        receipts->first_lost_position > 0 && receipts->last_lost_position == receipts->last_sent_position;
    uint64_t position = has_lost_last ? receipts->first_lost_position : unsent_position;
    if (!has_lost_last) {
        report_lost_lines(receipts);
    }
    if (position > 0 && receipts->status != STATUS_USAGE) {
        terminal_say("to resume, run the same command with --from-line %s",
                     position_format(position > first_position ? position : first_position).text);
        if (named_position > 0 && named_position < position) {
            terminal_say("where the remaining lines name an earlier one in after, put its id in place of the name");
        }
    }
}

int receipts_exit_status(const struct receipts *receipts) {
    return signals_count() > 0 ? STATUS_SIGNAL + signals_first() : (int)receipts->status;
}
