/* The input lines that have a `name`, which a later line can give in `after`. */
#ifndef MOONQ_CLI_INPUT_NAMES_H
#define MOONQ_CLI_INPUT_NAMES_H

#include "core/name_table.h"

/* Lines that were submitted to a runtime have a future, and those that were sent to a server have an id. */
struct named_line {
    uint64_t position;
    moonq_future *future;
    char id[MOONQ_ID_SIZE];
    char name[];
};

/* A zeroed one is empty. */
struct names {
    struct name_table lines;
    uint64_t first_position; /* 0 while there is no named line */
};

/* NULL if `name` is NULL or unknown. */
const struct named_line *names_find(const struct names *names, const char *name);

/* Refuses a name that an earlier line has. `name` may be NULL. */
moonq_code names_check_unused(const struct names *names, const char *name, moonq_error *error);

/* Checks the request's own name, and binds its `after` to the futures of the lines that it names. */
moonq_code names_bind(const struct names *names, moonq_request *request, moonq_error *error);

/* Adds a line and takes its future, which may be NULL. Returns NULL if `name` is NULL or there is no memory. */
struct named_line *names_add(struct names *names, const char *name, uint64_t position, moonq_future *future);

void names_close(struct names *names);

#endif
