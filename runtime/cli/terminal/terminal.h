/* The exit status, and messages on standard error, which may end in a status line that every other message erases
 * first. Only terminal_log waits for long if standard error is not read. */
#ifndef MOONQ_CLI_TERMINAL_TERMINAL_H
#define MOONQ_CLI_TERMINAL_TERMINAL_H

#include "base/error.h"

/* The command's exit statuses. After a signal, the status is STATUS_SIGNAL plus the signal's number. */
enum status { STATUS_OK, STATUS_FAILED, STATUS_USAGE, STATUS_SIGNAL = 128 };

/* Writes "moonq: <message>" to standard error as one line, with control characters made harmless. */
void terminal_message(const char *format, ...) PRINTF_LIKE(1);
/* The same without the prefix, for a message that starts with a file's name. */
void terminal_plain_message(const char *message);
/* Writes a message and gives `result`, so that a function can report a failure and return in one statement. */
#define terminal_fail(result, ...) (terminal_message(__VA_ARGS__), (result))
/* Prints the error's message, and returns the exit status that goes with its code. */
enum status report_failure(const moonq_error *error);
/* signals_watch, with a message if it fails. */
int terminal_watch_signals(void);

/* The runtime's logger and nonblocking logger. */
void terminal_log(void *user, moonq_level level, const char *entry);
bool terminal_try_log(void *user, moonq_level level, const char *entry);

void terminal_show_status(const char *text);
void terminal_erase_status(void);

#endif
