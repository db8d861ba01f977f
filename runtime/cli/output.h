/* The command's standard output. Tasks share this process's `stdout` and descriptor 1, and their programs inherit the
 * descriptor, so the command writes its data through a stream of its own. */
#ifndef MOONQ_CLI_OUTPUT_H
#define MOONQ_CLI_OUTPUT_H

#include "cli/cli.h"

/* Call it before anything else opens a descriptor or starts a thread. If the command both runs scripts and prints data,
 * descriptor 1 leads to standard error from then on. Says why not and returns false on failure. */
bool output_open(const struct arguments *arguments);

/* Where the command prints its data. */
FILE *output_stream(void);

void output_print(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Prints the text and a newline. */
void output_line(const char *text);

/* Flushes the stream and returns `status`, or the status for a failed write. */
int output_finish(int status);

#endif
