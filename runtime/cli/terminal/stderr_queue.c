#include "cli/terminal/stderr_queue.h"

#include "cli/terminal/signals.h"
#include "log/log_queue.h"
#include "os/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const int64_t CHECK_PERIOD_NS = 10 * MOONQ_MILLISECOND;
/* How long the reader may take nothing before the command goes on without it, and before it gives up on it. */
static const int64_t STALLED_AFTER_NS = MOONQ_SECOND;
static const int64_t GIVE_UP_AFTER_NS = 5 * MOONQ_SECOND;
/* A task waits with the lock of its stream, so this must be well below the time after which others count as stuck. */
static const int64_t TASK_GOES_ON_AFTER_NS = 250 * MOONQ_MILLISECOND;
static const int64_t SHORTEST_PAUSE_NS = 20000;

enum { FULL_BYTES = 4 << 20, LARGEST_TASK_MESSAGE = 64 << 10 };

struct message {
    struct message *next;
    size_t size;
    size_t written;
    char text[];
};

static struct {
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t has_progressed;
    struct message *first; /* the thread runs while there is one */
    struct message *last;
    size_t bytes;
    uint64_t pushed;
    uint64_t finished;
    uint64_t dropped;
    int64_t progressed_at_ns;
    bool blocks;
    bool flushes_at_exit;
    bool has_given_up;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_progressed = PTHREAD_COND_INITIALIZER, .blocks = true};

static int64_t stalled_for_ns(void) {
    return os_monotonic_ns() - queue.progressed_at_ns;
}

static size_t size_of(const struct iovec *parts, int count) {
    size_t size = 0;
    for (int i = 0; i < count; i++) {
        size += parts[i].iov_len;
    }
    return size;
}

/* Returns false without memory. */
static bool append(const struct iovec *parts, int count, size_t written) {
    struct message *message = malloc(sizeof *message + size_of(parts, count));
    if (!message) {
        return false;
    }
    *message = (struct message){.written = written};
    for (int i = 0; i < count; i++) {
        memcpy(message->text + message->size, parts[i].iov_base, parts[i].iov_len);
        message->size += parts[i].iov_len;
    }
    *(queue.first ? &queue.last->next : &queue.first) = message;
    queue.last = message;
    queue.bytes += sizeof *message + message->size;
    queue.pushed++;
    return true;
}

static void report_drops(void) {
    char text[128];
    if (queue.dropped == 0) {
        return;
    }
    snprintf(text, sizeof text, "moonq: dropped %" PRIu64 " messages, because standard error was not read in time\n",
             queue.dropped);
    if (append(&(struct iovec){text, strlen(text)}, 1, 0)) {
        queue.dropped = 0;
    }
}

static void remove_message(struct message **link) {
    struct message *message = *link;
    *link = message->next;
    queue.bytes -= sizeof *message + message->size;
    queue.finished++;
    free(message);
}

/* ---- The thread ---- */

/* Small pieces show that a slow reader is still reading. Returns the bytes written, or after an error `size`. */
static size_t write_piece(const char *text, size_t size) {
    for (;;) {
        ssize_t written = write(STDERR_FILENO, text, size < PIPE_BUF ? size : PIPE_BUF);
        if (written >= 0) {
            return (size_t)written;
        }
        if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return size;
        }
    }
}

/* The caller holds the lock, which is released during each write. */
static void write_all(void) {
    while (queue.first) {
        struct message *message = queue.first;
        pthread_mutex_unlock(&queue.lock);
        message->written += write_piece(message->text + message->written, message->size - message->written);
        pthread_mutex_lock(&queue.lock);
        queue.progressed_at_ns = os_monotonic_ns();
        if (message->written == message->size) {
            remove_message(&queue.first);
            pthread_cond_broadcast(&queue.has_progressed);
        }
        if (!queue.first) {
            report_drops();
        }
    }
}

static void *run(void *unused) {
    (void)unused;
    pthread_mutex_lock(&queue.lock);
    write_all();
    pthread_mutex_unlock(&queue.lock);
    return NULL;
}

static void start_writing(void) {
    pthread_t thread;
    queue.progressed_at_ns = os_monotonic_ns();
    queue.flushes_at_exit = queue.flushes_at_exit || atexit(stderr_queue_flush) == 0;
    if (pthread_create(&thread, NULL, run, NULL) == 0) {
        pthread_detach(thread);
    } else {
        /* The message may well be the one that says that the system has no threads left. */
        write_all();
    }
}

/* ---- Writers ---- */

static void push(const struct iovec *parts, int count, bool may_be_dropped) {
    bool was_idle = !queue.first;
    size_t written = was_idle ? stderr_write_without_waiting(parts, count) : 0;
    if (may_be_dropped && queue.bytes >= FULL_BYTES) {
        queue.dropped++;
    } else if (written < size_of(parts, count)) {
        if (!was_idle) {
            report_drops();
        }
        queue.dropped += !append(parts, count, written);
    }
    if (was_idle && queue.first) {
        start_writing();
    }
}

void stderr_queue_push(const struct iovec *parts, int count, bool may_be_dropped) {
    pthread_mutex_lock(&queue.lock);
    push(parts, count, may_be_dropped);
    pthread_mutex_unlock(&queue.lock);
}

bool stderr_queue_try_push(const struct iovec *parts, int count) {
    pthread_mutex_lock(&queue.lock);
    size_t written = queue.first ? 0 : stderr_write_without_waiting(parts, count);
    if (written > 0 && written < size_of(parts, count)) {
        queue.dropped += !append(parts, count, written);
        start_writing();
    }
    pthread_mutex_unlock(&queue.lock);
    return written > 0;
}

bool stderr_queue_is_empty(void) {
    pthread_mutex_lock(&queue.lock);
    bool is_empty = !queue.first;
    pthread_mutex_unlock(&queue.lock);
    return is_empty;
}

/* A signal cannot end the wait, so it is short. */
static void wait_a_little(void) {
    struct timespec until = time_to_timespec(os_monotonic_ns() + CHECK_PERIOD_NS);
    pthread_cond_clockwait(&queue.has_progressed, &queue.lock, CLOCK_MONOTONIC, &until);
}

static bool is_worth_waiting(int64_t began_ns) {
    bool is_interrupted = signals_count() > 0;
    if (queue.bytes >= FULL_BYTES && !is_interrupted) {
        return stalled_for_ns() < GIVE_UP_AFTER_NS;
    }
    int64_t allowed_ns = is_interrupted ? CHECK_PERIOD_NS : STALLED_AFTER_NS;
    return stalled_for_ns() < allowed_ns && os_monotonic_ns() - began_ns < allowed_ns;
}

void stderr_queue_wait_briefly(void) {
    int64_t began_ns = os_monotonic_ns();
    pthread_mutex_lock(&queue.lock);
    uint64_t own = queue.pushed;
    while (queue.finished < own && is_worth_waiting(began_ns)) {
        wait_a_little();
    }
    pthread_mutex_unlock(&queue.lock);
}

void stderr_queue_block(void) {
    pthread_mutex_lock(&queue.lock);
    uint64_t own = queue.pushed;
    while (queue.finished < own && queue.blocks) {
        pthread_cond_wait(&queue.has_progressed, &queue.lock);
    }
    pthread_mutex_unlock(&queue.lock);
}

void stderr_queue_stop_blocking(void) {
    pthread_mutex_lock(&queue.lock);
    queue.blocks = false;
    pthread_cond_broadcast(&queue.has_progressed);
    pthread_mutex_unlock(&queue.lock);
}

/* ---- Tasks ---- */

static _Thread_local int64_t stopping_until_ns;

static bool is_reader_gone(void) {
    return stalled_for_ns() >= (signals_count() > 0 ? STALLED_AFTER_NS : GIVE_UP_AFTER_NS);
}

static bool should_task_wait(uint64_t own) {
    return queue.finished < own &&
           (queue.bytes >= FULL_BYTES ? !is_reader_gone() : stalled_for_ns() < TASK_GOES_ON_AFTER_NS);
}

/* The watchdog stops a task by signal, and stops a compiled loop only if a signal arrives outside C. So after one
 * signal the task must not wait here again. */
static bool is_being_stopped(void) {
    return os_monotonic_ns() < stopping_until_ns;
}

/* It sleeps because a wait for a condition would hide the signal. */
static void wait_as_task(void) {
    uint64_t own = queue.pushed;
    struct timespec pause = {.tv_nsec = SHORTEST_PAUSE_NS};
    while (should_task_wait(own) && !is_being_stopped()) {
        pthread_mutex_unlock(&queue.lock);
        if (nanosleep(&pause, NULL) != 0) {
            stopping_until_ns = os_monotonic_ns() + TASK_GOES_ON_AFTER_NS;
        }
        pause.tv_nsec *= pause.tv_nsec < CHECK_PERIOD_NS ? 2 : 1;
        pthread_mutex_lock(&queue.lock);
    }
}

static ssize_t write_as_task(void *unused, const char *text, size_t size) {
    (void)unused;
    pthread_mutex_lock(&queue.lock);
    for (size_t done = 0; done < size; done += LARGEST_TASK_MESSAGE) {
        size_t rest = size - done;
        struct iovec part = {(char *)text + done, rest < LARGEST_TASK_MESSAGE ? rest : LARGEST_TASK_MESSAGE};
        push(&part, 1, is_being_stopped() || is_reader_gone());
        wait_as_task();
    }
    pthread_mutex_unlock(&queue.lock);
    return (ssize_t)size;
}

static bool has_stdout_same_reader(void) {
    struct stat output;
    struct stat errors;
    return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 && output.st_dev == errors.st_dev &&
           output.st_ino == errors.st_ino;
}

static FILE *replacement_for(FILE *original) {
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_as_task});
    if (!stream) {
        return original;
    }
    /* A C module may ask the stream for its descriptor, and glibc has no call to set it. */
    stream->_fileno = fileno(original);
    setvbuf(stream, NULL, _IOLBF, BUFSIZ);
    return stream;
}

void stderr_queue_capture_streams(void) {
    struct stat status;
    if (fstat(STDERR_FILENO, &status) != 0 || !(S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))) {
        return;
    }
    stderr = replacement_for(stderr);
    if (has_stdout_same_reader()) {
        stdout = replacement_for(stdout);
    }
}

/* ---- Flushing ---- */

/* The time that has passed since a signal counts against `longest_ns`. */
static void wait_until_empty(int64_t longest_ns) {
    int64_t counted_from_ns = os_monotonic_ns();
    while (queue.first && os_monotonic_ns() - counted_from_ns < longest_ns && !is_reader_gone()) {
        wait_a_little();
        counted_from_ns = signals_count() > 0 ? counted_from_ns : os_monotonic_ns();
    }
}

/* The thread is writing the first message. */
static void drop_all_but_first(void) {
    while (queue.first && queue.first->next) {
        remove_message(&queue.first->next);
        queue.dropped++;
    }
    queue.last = queue.first;
}

/* What tasks have left in the buffer of standard output would otherwise hold up the exit in the same way. */
static void discard_output_to_same_reader(void) {
    int nowhere = has_stdout_same_reader() ? open("/dev/null", O_WRONLY | O_CLOEXEC) : -1;
    if (nowhere >= 0) {
        dup2(nowhere, STDOUT_FILENO);
        close(nowhere);
    }
}

void stderr_queue_flush(void) {
    pthread_mutex_lock(&queue.lock);
    if (!queue.has_given_up) {
        wait_until_empty(GIVE_UP_AFTER_NS);
        /* A reader that is still moving is told how much it has missed. */
        drop_all_but_first();
        wait_until_empty(STALLED_AFTER_NS);
        queue.has_given_up = queue.first != NULL;
    }
    if (queue.has_given_up) {
        discard_output_to_same_reader();
    }
    pthread_mutex_unlock(&queue.lock);
}
