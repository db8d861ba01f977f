/* Sends lines to a server in bulk, as arrays, so that its store takes them in few commits. The server refuses an
 * array as a whole, so after a refusal the arrays are halved until the bad line is alone and can be reported by its
 * number. */
#ifndef MOONQ_CLI_ENQUEUE_BULK_H
#define MOONQ_CLI_ENQUEUE_BULK_H

#include "cli/client/remote.h"
#include "cli/enqueue/job_json.h"
#include "cli/enqueue/report.h"
#include "cli/input/input.h"

enum { MOST_BULK_JOBS = 512 };

/* Set the first two, and leave the rest zero. */
struct bulk {
    struct remote *remote;
    struct enqueue_report *report;
    struct bulk_line {
        uint64_t position;
        struct job_json *job;
    } lines[MOST_BULK_JOBS];
    size_t first; /* the index of the first line that has not been sent */
    size_t count;
    size_t size;        /* of their text */
    unsigned halvings;  /* how often the arrays have been halved */
    struct names names; /* of the stored lines; the server knows a name only within one array */
};

/* Takes the job, and sends the lines if that fills `bulk`. Add no more once the report is `stopping`. */
void bulk_add(struct bulk *bulk, uint64_t position, struct job_json *job, size_t size);
/* Sends every line, unless the report is `stopping` or a signal comes. Blocks. */
void bulk_send(struct bulk *bulk);
/* 0 if there is none. */
uint64_t bulk_first_unsent_position(const struct bulk *bulk);
void bulk_close(struct bulk *bulk);

/* Reports the job at `index` in a request that failed. `reply` is the error response, or NULL. */
void bulk_report_refusal(struct bulk *bulk, uint64_t position, size_t index, const char *reply,
                         const moonq_error *error);

#endif
