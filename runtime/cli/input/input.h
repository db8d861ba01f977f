/* From a file of jobs to requests. `batch` and `enqueue` share it. */
#ifndef MOONQ_CLI_INPUT_INPUT_H
#define MOONQ_CLI_INPUT_INPUT_H

#include "cli/input/lines.h"
#include "cli/options/arguments.h"
#include "cli/terminal/status.h"

/* Returns a descriptor, or prints a message and returns -1. NULL and "-" are standard input. */
int input_open(const char *path);

/* Sets the format, the limit and the first position. */
void input_configure(struct lines *lines, const struct arguments *arguments, size_t payload_limit);
/* Checks the flag --task, if it is given. */
enum status input_check_task(const struct arguments *arguments, moonq_runtime *runtime);
/* input_configure with the payload limit of `runtime`, and then input_check_task. */
enum status input_prepare(struct lines *lines, const struct arguments *arguments, moonq_runtime *runtime);

/* Reads once. On failure, prints a message and returns the exit status. */
enum status input_fill(struct lines *lines);

/* Fills the request from the flags and the operands. On failure, prints a message and returns the exit status. */
enum status input_read_operands(moonq_request *request, const struct arguments *arguments);
/* Fills the request from the flags and the line. */
moonq_code input_read_request(moonq_request *request, const struct arguments *arguments, const struct lines *lines,
                              const struct line *line, moonq_error *error);

/* Prints the JSON record of a line that has become no job. */
void input_print_rejection(uint64_t position, moonq_code code, const char *message);

#endif
