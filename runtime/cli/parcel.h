/* The lines on their way to a server. They go as arrays, so that its store takes them in few commits. It refuses an
 * array whole, so then they go in ever smaller ones, until a bad line is alone and can be rejected by its number. */
#ifndef MOONQ_CLI_PARCEL_H
#define MOONQ_CLI_PARCEL_H

#include "cli/receipts.h"
#include "cli/remote.h"

#include <jansson.h>

enum { MOST_PARCEL_LINES = 512 };

/* Set the first two, and leave the rest zero. */
struct parcel {
    struct remote *remote;
    struct receipts *receipts;
    struct parcel_line {
        uint64_t position;
        json_t *entry;
    } lines[MOST_PARCEL_LINES];
    size_t first; /* that has not been sent */
    size_t count;
    size_t size;        /* of their text */
    unsigned shrinkage; /* how often the arrays have been halved */
    json_t *names;      /* of the stored lines, each with its position and id */
    uint64_t first_named_position;
};

/* Takes the entry, and sends the parcel if that fills it. Add no more once the receipts are stopping. */
void parcel_add(struct parcel *parcel, uint64_t position, json_t *entry, size_t size);
/* Sends every line, unless the receipts stop it or a signal comes. Blocks. */
void parcel_send(struct parcel *parcel);
/* 0 if there is none. */
uint64_t parcel_first_unsent_position(const struct parcel *parcel);
void parcel_close(struct parcel *parcel);

/* Tells of the job at `index` in a request that failed. `reply` is the refusal, or NULL. */
void parcel_report_refusal(struct parcel *parcel, uint64_t position, size_t index, const char *reply,
                           const moonq_error *error);

#endif
