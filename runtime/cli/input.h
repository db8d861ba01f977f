/* From a file of jobs to requests. `batch` and `enqueue` share it. */
#ifndef MOONQ_CLI_INPUT_H
#define MOONQ_CLI_INPUT_H

#include "cli/cli.h"
#include "cli/lines.h"

/* NULL and "-" are standard input. Says why not and returns -1, unless it can be read. */
int input_open(const char *path);

/* Sets the format and the limit. */
void input_configure(struct lines *lines, const struct arguments *arguments, size_t payload_limit);
/* Checks the flag --task, if it is given. */
enum status input_check_task(const struct arguments *arguments, moonq_runtime *runtime);
/* Does both, for a runtime's own input. */
enum status input_prepare(struct lines *lines, const struct arguments *arguments, moonq_runtime *runtime);

/* Reads once, or says why not and returns a status. */
enum status input_fill(struct lines *lines);

/* Fills the request from the flags and the operands, or says why not and returns a status. */
enum status input_read_operands(moonq_request *request, const struct arguments *arguments);
/* Fills the request from the flags and the line. */
moonq_code input_read_request(moonq_request *request, const struct arguments *arguments, const struct lines *lines,
                              const struct line *line, moonq_error *error);

/* Prints the JSON record of a line that has become no job. */
void input_print_rejection(uint64_t position, moonq_code code, const char *message);

#endif
