#include "cli/output.h"

#include "cli/signals.h"
#include "cli/stderr_queue.h"
#include "cli/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static FILE *private_stream; /* NULL while the data goes to `stdout` */

static bool mixes_scripts_and_data(const struct arguments *arguments) {
    if (arguments->command == COMMAND_RUN) {
        return arguments->json;
    }
    return arguments->command >= COMMAND_CHECK && arguments->command <= COMMAND_ENQUEUE;
}

static bool take_standard_output(void) {
    int descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    private_stream = descriptor >= 0 ? fdopen(descriptor, "w") : NULL;
    /* A task's lines then appear as it writes them, and whole between those of the log. */
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    return private_stream && (dup2(STDERR_FILENO, STDOUT_FILENO) >= 0 || freopen("/dev/null", "w", stdout));
}

bool output_open(const struct arguments *arguments) {
    /* This thread prints all the data, and a task's setlocale must not change how. */
    uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
    if (mixes_scripts_and_data(arguments) && !take_standard_output()) {
        terminal_say("cannot write the output: %s", strerror(errno));
        return false;
    }
    if (arguments->command == COMMAND_BATCH || arguments->command == COMMAND_RUN) {
        stderr_queue_capture_streams();
    }
    if (arguments->command == COMMAND_ENQUEUE) {
        /* Whoever reads the ids gets each whole and at once, even if this process is killed. */
        setvbuf(output_stream(), NULL, _IOLBF, BUFSIZ);
    }
    return true;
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
    terminal_say("cannot write the output: %s", strerror(errno));
    return STATUS_FAILED;
}
