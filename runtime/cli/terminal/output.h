/* The command's standard output. Tasks share this process's `stdout` and descriptor 1, and their programs inherit the
 * descriptor, so the command writes its data through a stream of its own. */
#ifndef MOONQ_CLI_TERMINAL_OUTPUT_H
#define MOONQ_CLI_TERMINAL_OUTPUT_H

#include "base/error.h"

#include <stdio.h>

/* Keeps standard output for the data, and points descriptor 1 at standard error. Call it before anything else opens
 * a descriptor or starts a thread. Returns false with errno on failure. */
bool output_take_stdout(void);

/* Where the command prints its data. */
FILE *output_stream(void);

void output_print(const char *format, ...) PRINTF_LIKE(1);
/* Prints the text and a newline. */
void output_line(const char *text);
/* Prints the text with its control characters escaped. */
void output_printable(const char *text);
void output_json_string(const char *text);

/* Flushes the stream and returns `status`, or the status for a failed write. */
int output_finish(int status);

#endif
