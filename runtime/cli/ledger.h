/* The lines of a batch between reading and printing: how many more may be read, what to print when, and from which
 * line an interrupted batch must resume. */
#ifndef MOONQ_CLI_LEDGER_H
#define MOONQ_CLI_LEDGER_H

#include "cli/cli.h"
#include "cli/names.h"

struct ledger;

struct entry {
    struct ledger *ledger;
    struct entry *previous, *next;
    uint64_t position;
    size_t weight;        /* the bytes that it holds */
    moonq_future *future; /* until it has finished */
    const moonq_job *job; /* once it has, while --ordered holds it back */
    char *rejection;      /* likewise, in place of a job */
    moonq_code rejection_code;
    bool is_named; /* then the names own its future */
};

struct totals {
    uint64_t done;
    uint64_t failed;
    uint64_t cancelled;
    uint64_t rejected;
    uint64_t lines_finished;
};

struct ledger {
    const struct arguments *arguments;
    size_t workers;
    struct entry *first, *last;
    size_t entry_count;
    size_t unfinished;
    size_t weight;
    size_t heaviest_result;
    struct names names;
    struct totals totals;
    uint64_t resume_position;    /* the first whose work was cut short, or UINT64_MAX */
    uint64_t unflushed_position; /* the first whose output may still be in a buffer, or UINT64_MAX */
    bool interrupted;
    bool output_is_terminal;
    int write_error; /* an errno */
};

void ledger_open(struct ledger *ledger, const struct arguments *arguments, size_t workers);
void ledger_close(struct ledger *ledger);

bool ledger_has_room(const struct ledger *ledger);

/* Submits a line's job. After a failure the ledger is as it was. */
moonq_code ledger_submit(struct ledger *ledger, moonq_runtime *runtime, const moonq_request *request, uint64_t position,
                         size_t size, moonq_error *error);
void ledger_reject(struct ledger *ledger, uint64_t position, const moonq_error *error);

/* A moonq_callback for every job, which prints the ones that tasks have enqueued. */
void ledger_observe(void *ledger, const moonq_job *job);

/* Cancels the lines that are not running. They are left to the resumed batch, and not printed. */
void ledger_interrupt(struct ledger *ledger, moonq_runtime *runtime);

void ledger_resume_no_later_than(struct ledger *ledger, uint64_t position);

/* ---- print.c ---- */

/* `position` is that of the line that stands for the job, or 0 for a child. */
void print_job(struct ledger *ledger, const moonq_job *job, uint64_t position);
void print_rejection(struct ledger *ledger, uint64_t position, moonq_code code, const char *message);
void print_flush(struct ledger *ledger);

#endif
