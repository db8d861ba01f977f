#include "cli/terminal/terminal.h"

#include "base/text.h"
#include "cli/terminal/signals.h"
#include "cli/terminal/stderr_queue.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_MESSAGE = 4096, ESCAPE_SIZE = sizeof "\\u0080" };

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

/* Writes the next character or its escape, and returns what follows it. Outside UTF-8, some bytes above 127 are
 * control characters too. */
static const char *escape_next(const char *text, bool in_utf8, char escape[ESCAPE_SIZE]) {
    const unsigned char *byte = (const unsigned char *)text;
    if (byte[0] == 0xC2 && byte[1] >= 0x80 && byte[1] < 0xA0) {
        snprintf(escape, ESCAPE_SIZE, "\\u%04x", byte[1]);
        return text + 2;
    }
    if (*byte == '\n' || *byte == '\t') {
        snprintf(escape, ESCAPE_SIZE, "\\%c", *byte == '\n' ? 'n' : 't');
    } else if (*byte < ' ' || *byte == 0x7F || (*byte > '~' && !in_utf8)) {
        snprintf(escape, ESCAPE_SIZE, "\\x%02x", *byte);
    } else {
        escape[0] = *text;
        escape[1] = '\0';
    }
    return text + 1;
}

void terminal_append_printable(struct buffer *buffer, const char *text) {
    bool in_utf8 = text_is_utf8(slice_of(text));
    while (*text) {
        char escape[ESCAPE_SIZE];
        text = escape_next(text, in_utf8, escape);
        buffer_append_text(buffer, escape);
    }
}

/* It allocates nothing, since the message may be "out of memory". */
static void write_message(const char *prefix, const char *message) {
    char printable[LONGEST_MESSAGE * sizeof "\\x00"] = "";
    bool in_utf8 = text_is_utf8(slice_of(message));
    for (size_t size = 0; *message && size + ESCAPE_SIZE <= sizeof printable; size += strlen(printable + size)) {
        message = escape_next(message, in_utf8, printable + size);
    }
    push_line(prefix, printable, true);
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
