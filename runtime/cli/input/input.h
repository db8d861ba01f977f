/* From a file of jobs to requests. `batch` and `enqueue` share it. */
#ifndef MOONQ_CLI_INPUT_INPUT_H
#define MOONQ_CLI_INPUT_INPUT_H

#include "cli/input/lines.h"
#include "cli/options/arguments.h"
#include "cli/terminal/terminal.h"
#include "core/name_table.h"

/* Returns a descriptor, or prints a message and returns -1. NULL and "-" are standard input. */
int input_open(const char *path);

/* Sets the format, the limit and the first position, and checks --task. Without that flag, `runtime` may be NULL. */
enum status input_prepare(struct lines *lines, const struct arguments *arguments, moonq_runtime *runtime,
                          size_t payload_limit);

/* Fills the request from the flags and the operands. On failure, prints a message and returns the exit status. */
enum status input_read_operands(moonq_request *request, const struct arguments *arguments);
/* Fills the request from the flags and the line. */
moonq_code input_read_request(moonq_request *request, const struct arguments *arguments, const struct lines *lines,
                              const struct line *line, moonq_error *error);

/* Prints the JSON record of a line that has become no job. */
void input_print_rejection(uint64_t position, moonq_code code, const char *message);

/* ---- The lines that have a `name`, which a later line can give in `after` ---- */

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
