/* What `enqueue` tells of each job that it has sent, and of where to resume. See position.h. */
#ifndef MOONQ_CLI_RECEIPTS_H
#define MOONQ_CLI_RECEIPTS_H

#include "cli/cli.h"

/* Set the first, and leave the rest zero. */
struct receipts {
    const struct arguments *arguments;
    uint64_t last_sent_position;
    uint64_t first_lost_position; /* of the latest run of lines that found no store, or 0 */
    uint64_t last_lost_position;
    bool stopping; /* no more should be sent */
    enum status status;
};

struct receipt {
    uint64_t position;
    uint64_t position_before; /* that was sent */
    moonq_code code;
    const char *message;
    const char *id; /* with MOONQ_UNKNOWN, one that makes a repeat harmless, or NULL */
};

void receipts_note_failure(struct receipts *receipts, enum status status);
/* For a line that was never sent. */
void receipts_reject(struct receipts *receipts, uint64_t position, moonq_code code, const char *message);

void receipts_print_id(const struct receipts *receipts, uint64_t position, const char *id);
/* Tells of a job that was sent, unless it was stored. */
void receipts_report(struct receipts *receipts, struct receipt receipt);

/* `unsent_position` is the first that was not sent, or 0 if the input is done with. `named_position` is the first that
 * had a name, or 0. */
void receipts_advise_resuming(const struct receipts *receipts, uint64_t unsent_position, uint64_t named_position);

int receipts_exit_status(const struct receipts *receipts);

#endif
