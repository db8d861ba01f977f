#include "cli/terminal/output.h"

#include "base/text.h"
#include "cli/terminal/signals.h"
#include "cli/terminal/stderr_queue.h"
#include "cli/terminal/terminal.h"
#include "value/json.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static FILE *private_stream; /* NULL while the data goes to `stdout` */

bool output_take_stdout(void) {
    int descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    private_stream = descriptor >= 0 ? fdopen(descriptor, "w") : NULL;
    /* A task's lines then appear as it writes them, and whole between those of the log. */
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    return private_stream && (dup2(STDERR_FILENO, STDOUT_FILENO) >= 0 || freopen("/dev/null", "w", stdout));
}

FILE *output_stream(void) {
    return private_stream ? private_stream : stdout;
}

void output_print(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(output_stream(), format, arguments);
    va_end(arguments);
}

void output_line(const char *text) {
    output_print("%s\n", text);
}

/* Without memory it prints `fallback`. */
static void print_and_free(struct buffer *text, const char *fallback) {
    fputs(buffer_text(text) ? text->data : fallback, output_stream());
    buffer_free(text);
}

void output_printable(const char *text) {
    struct buffer printable = {0};
    text_append_printable(&printable, slice_of(text));
    print_and_free(&printable, "?");
}

void output_json_string(const char *text) {
    struct buffer json = {0};
    json_append(&json, value_text(text));
    print_and_free(&json, "null");
}

int output_finish(int status) {
    /* After a signal, output that shares an unread standard error must not hold up the exit. */
    if (signals_count() > 0) {
        stderr_queue_flush();
    }
    if (fflush(output_stream()) == 0 && !ferror(output_stream())) {
        return status;
    }
    if (errno == EPIPE) {
        return STATUS_SIGNAL + SIGPIPE;
    }
    return terminal_fail(STATUS_FAILED, "cannot write the output: %s", strerror(errno));
}
