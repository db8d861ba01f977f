#include "cli/terminal/terminal.h"

#include "base/text.h"
#include "cli/terminal/signals.h"
#include "cli/terminal/stderr_queue.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_MESSAGE = 4096 };

static pthread_mutex_t status_lock = PTHREAD_MUTEX_INITIALIZER;
static bool status_shown; /* under `status_lock` */

static struct iovec part(const char *text) {
    return (struct iovec){(void *)text, strlen(text)};
}

/* Returns whether there was a status line to erase. The caller holds the lock. */
static bool push_erasure(void) {
    bool was_shown = status_shown;
    if (was_shown) {
        struct iovec erasure = part("\r\033[K");
        stderr_queue_push(&erasure, 1, false);
    }
    status_shown = false;
    return was_shown;
}

void terminal_erase_status(void) {
    pthread_mutex_lock(&status_lock);
    bool was_shown = push_erasure();
    pthread_mutex_unlock(&status_lock);
    if (was_shown) {
        stderr_queue_wait_briefly();
    }
}

/* A status that had to wait would be out of date. */
void terminal_show_status(const char *text) {
    pthread_mutex_lock(&status_lock);
    if (stderr_queue_is_empty()) {
        stderr_queue_push((struct iovec[]){part("\r"), part(text), part("\033[K")}, 3, false);
        status_shown = true;
    }
    pthread_mutex_unlock(&status_lock);
}

static void push_line(const char *prefix, const char *text, bool may_be_dropped) {
    pthread_mutex_lock(&status_lock);
    push_erasure();
    stderr_queue_push((struct iovec[]){part(prefix), part(text), part("\n")}, 3, may_be_dropped);
    pthread_mutex_unlock(&status_lock);
}

static bool is_printable_ascii(const char *text) {
    while (*text >= ' ' && *text <= '~') {
        text++;
    }
    return *text == '\0';
}

/* A message that needs no escapes needs no memory either, so it is written even when memory has run out. */
static void write_message(const char *prefix, const char *message) {
    struct buffer printable = {0};
    if (!is_printable_ascii(message)) {
        text_append_printable(&printable, slice_of(message));
        message = buffer_text(&printable) ? printable.data : "out of memory";
    }
    push_line(prefix, message, true);
    buffer_free(&printable);
    stderr_queue_wait_briefly();
}

void terminal_message(const char *format, ...) {
    char message[LONGEST_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    write_message("moonq: ", message);
}

void terminal_plain_message(const char *message) {
    write_message("", message);
}

/* The runtime calls it on a thread of the log's own, and holds back or drops further entries while it blocks. */
void terminal_log(void *user, moonq_level level, const char *entry) {
    (void)user;
    (void)level;
    push_line("", entry, false);
    stderr_queue_block();
}

bool terminal_try_log(void *user, moonq_level level, const char *entry) {
    (void)user;
    (void)level;
    pthread_mutex_lock(&status_lock);
    bool is_taken = !status_shown && stderr_queue_try_push((struct iovec[]){part(entry), part("\n")}, 2);
    pthread_mutex_unlock(&status_lock);
    return is_taken;
}

enum status report_failure(const moonq_error *error) {
    terminal_message("%s", error->message);
    return error->code == MOONQ_INVALID || error->code == MOONQ_UNSUPPORTED ? STATUS_USAGE : STATUS_FAILED;
}

int terminal_watch_signals(void) {
    int descriptor = signals_watch();
    if (descriptor < 0) {
        terminal_message("cannot watch for signals: %s", strerror(errno));
    }
    return descriptor;
}
