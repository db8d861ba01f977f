/* Writing for people. Standard error may end in a status line, which every other message erases first. Nothing
 * but terminal_log waits for long if standard error is not read. */
#ifndef MOONQ_CLI_TERMINAL_H
#define MOONQ_CLI_TERMINAL_H

#include "moonq.h"

#include <stdio.h>

/* Writes "moonq: <message>" to standard error as one line, with control characters made harmless. */
void terminal_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The same without the prefix, for a message that starts with a file's name. */
void terminal_say_plain(const char *message);
/* A moonq_logger. */
void terminal_log(void *user, moonq_level level, const char *entry);
/* Its nonblocking_logger. */
bool terminal_try_log(void *user, moonq_level level, const char *entry);
/* Makes terminal_log queue what is not read at once. Call it before closing the runtime, so that the rest of the log is
 * written at exit, where a signal can cut the wait short. */
void terminal_stop_blocking(void);

void terminal_show_status(const char *text);
void terminal_erase_status(void);

void terminal_write_printable(FILE *stream, const char *text);
/* Writes `text` as a JSON value. */
void terminal_write_json_string(FILE *stream, const char *text);

#endif
