/* What `enqueue` prints about each job that it has sent, and about where to resume. Positions are as in
 * cli/options/position.h. */
#ifndef MOONQ_CLI_ENQUEUE_REPORT_H
#define MOONQ_CLI_ENQUEUE_REPORT_H

#include "cli/options/arguments.h"
#include "cli/terminal/terminal.h"

/* Set the first, and leave the rest zero. */
struct enqueue_report {
    const struct arguments *arguments;
    uint64_t last_sent_position;
    uint64_t first_lost_position; /* of the latest run of lines for which the store was unavailable, or 0 */
    uint64_t last_lost_position;
    bool stopping; /* no more should be sent */
    enum status status;
};

struct enqueue_result {
    uint64_t position;
    uint64_t position_before; /* of the line that was sent before this one */
    moonq_code code;
    const char *message;
    const char *id; /* with MOONQ_UNKNOWN, the id that makes a repeat harmless, or NULL */
};

void report_note_failure(struct enqueue_report *report, enum status status);
/* For a line that was never sent. */
void report_reject(struct enqueue_report *report, uint64_t position, moonq_code code, const char *message);

void report_print_id(const struct enqueue_report *report, uint64_t position, const char *id);
/* Prints why a job that was sent has not been stored. Does nothing for MOONQ_OK. */
void report_result(struct enqueue_report *report, struct enqueue_result result);

/* `unsent_position` is the first that was not sent, or 0 if the input is done with. `named_position` is the first that
 * had a name, or 0. */
void report_advise_resuming(const struct enqueue_report *report, uint64_t unsent_position, uint64_t named_position);

int report_exit_status(const struct enqueue_report *report);

#endif
