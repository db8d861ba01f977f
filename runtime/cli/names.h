/* The lines of an input that have a name, for later lines to follow. Each keeps its job's outcome to the end. */
#ifndef MOONQ_CLI_NAMES_H
#define MOONQ_CLI_NAMES_H

#include "core/name_table.h"
#include "moonq.h"

/* A zeroed one is empty. */
struct names {
    struct name_table lines;
    uint64_t first_position; /* 0 while there is none */
};

/* Ties the request's `after` to the lines that it names, and refuses a name of its own that is taken. */
moonq_code names_bind(const struct names *names, moonq_request *request, moonq_error *error);

/* Takes the future and returns true, unless the request has no name or there is no memory. */
bool names_add(struct names *names, const moonq_request *request, uint64_t position, moonq_future *future);

void names_close(struct names *names);

#endif
