#include "os/subprocess.h"

#include "base/text.h"
#include "base/units.h"
#include "os/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { OUTPUT_COUNT = 2, READ_SIZE = 16384 };

/* Indexes of the polled descriptors, after the two outputs. poll ignores a descriptor that is -1. */
enum { FD_END = OUTPUT_COUNT, FD_WAKEUP, FD_COUNT };

/* How often to check for the exit, on a system that has no descriptors for processes. */
static const int64_t POLL_INTERVAL_NS = 5 * MOONQ_MILLISECOND;

/* A filter that the program has put before its own output, such as tee, may pass on the last of it a little later. */
static const int64_t LATE_OUTPUT_NS = 100 * MOONQ_MILLISECOND;

static void close_all(int *descriptors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (descriptors[i] >= 0) {
            close(descriptors[i]);
        }
        descriptors[i] = -1;
    }
}

static moonq_code explain_failed_start(const struct subprocess *subprocess, int failure, moonq_error *error) {
    bool is_missing = failure == ENOENT || failure == ENOTDIR;
    bool is_invalid = failure == EACCES || failure == ENOEXEC || failure == E2BIG || failure == ENAMETOOLONG;
    moonq_code code = is_missing ? MOONQ_NOT_FOUND : is_invalid ? MOONQ_INVALID : MOONQ_UNAVAILABLE;
    int folder = subprocess->folder ? open(subprocess->folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (subprocess->folder && folder < 0) {
        return error_set(error, code, "cannot enter the folder %s: %s", quote(subprocess->folder).text,
                         strerrordesc_np(errno));
    }
    close_all(&folder, 1);
    const char *name = subprocess->arguments[0];
    const char *reason =
        is_missing && !strchr(name, '/') ? "it is in no folder of moonq's own PATH" : strerrordesc_np(failure);
    const char *advice = is_missing && strchr(name, ' ') ? "; there is no shell, so give each argument as an item" : "";
    return error_set(error, code, "cannot run %s: %s%s", quote(name).text, reason, advice);
}

moonq_code subprocess_start(struct subprocess *subprocess, moonq_error *error) {
    int child_ends[1 + OUTPUT_COUNT] = {process_open_input(subprocess->input), -1, -1};
    bool opened = child_ends[0] >= 0;
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        int ends[2] = {-1, -1};
        opened = opened && pipe2(ends, O_CLOEXEC) == 0;
        subprocess->pipes[i] = ends[0];
        child_ends[1 + i] = ends[1];
    }
    moonq_code code = opened ? MOONQ_OK : error_system(error, "open a descriptor for the program", errno);
    struct spawn_options options = {
        subprocess->arguments[0], subprocess->arguments, subprocess->environment, subprocess->folder, child_ends,
        1 + OUTPUT_COUNT};
    int failure = code ? 0 : spawn_process(&options, &subprocess->process);
    close_all(child_ends, 1 + OUTPUT_COUNT);
    if (failure) {
        code = explain_failed_start(subprocess, failure, error);
    }
    if (code) {
        close_all(subprocess->pipes, OUTPUT_COUNT);
    }
    return code;
}

/* Returns the number of bytes read. They are discarded if `output` is NULL. */
static size_t read_output(struct pollfd *entry, struct buffer *output, size_t most) {
    char bytes[READ_SIZE];
    ssize_t size = read(entry->fd, bytes, most < sizeof bytes ? most : sizeof bytes);
    if (size > 0 && output) {
        buffer_append(output, bytes, (size_t)size);
    } else if (size == 0 || (size < 0 && errno != EINTR)) {
        close_all(&entry->fd, 1);
    }
    return size > 0 ? (size_t)size : 0;
}

static bool has_open_output(const struct pollfd *fds) {
    return fds[0].fd >= 0 || fds[1].fd >= 0;
}

static size_t output_size(const struct subprocess *subprocess) {
    return subprocess->outputs[0]->size + subprocess->outputs[1]->size;
}

/* Waits for one event, and returns whether it was the wakeup descriptor or a signal. */
static bool poll_once(const struct subprocess *subprocess, struct pollfd *fds, int64_t until_ns, bool keeps_output) {
    until_ns = fds[FD_END].fd < 0 ? min_i64(until_ns, os_monotonic_ns() + POLL_INTERVAL_NS) : until_ns;
    if (poll(fds, FD_COUNT, milliseconds_until(until_ns)) < 0) {
        return true;
    }
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        if (fds[i].revents) {
            read_output(&fds[i], keeps_output ? subprocess->outputs[i] : NULL, READ_SIZE);
        }
    }
    if (fds[FD_END].revents) {
        fds[FD_END].fd = -1;
    }
    return fds[FD_WAKEUP].revents != 0;
}

static bool has_ended(const struct subprocess *subprocess, const struct pollfd *fds) {
    return fds[FD_END].fd < 0 && process_has_ended(&subprocess->process);
}

static moonq_code check_output(const struct subprocess *subprocess, moonq_error *error) {
    if (output_size(subprocess) > subprocess->output_limit) {
        return error_set(error, MOONQ_INVALID, "it wrote more than limits.output (%s)",
                         size_format(subprocess->output_limit).text);
    }
    return subprocess->outputs[0]->failed || subprocess->outputs[1]->failed ? error_no_memory(error) : MOONQ_OK;
}

/* Reads only what the pipe holds at this moment, because a background process may go on writing. */
static void read_pending(struct pollfd *entry, struct buffer *output) {
    int size = 0;
    size_t left = entry->fd >= 0 && ioctl(entry->fd, FIONREAD, &size) == 0 ? (size_t)size : 0;
    while (left > 0 && entry->fd >= 0) {
        left -= read_output(entry, output, left);
    }
}

/* Late output comes from other processes, so it is truncated at the limit and never fails the call. */
static void read_late_output(const struct subprocess *subprocess, struct pollfd *fds) {
    int64_t until_ns = os_monotonic_ns() + LATE_OUTPUT_NS;
    while (has_open_output(fds) && output_size(subprocess) < subprocess->output_limit && os_monotonic_ns() < until_ns) {
        int ready = poll(fds, OUTPUT_COUNT, milliseconds_until(until_ns));
        for (int i = 0; ready > 0 && i < OUTPUT_COUNT; i++) {
            if (fds[i].revents) {
                read_output(&fds[i], subprocess->outputs[i], subprocess->output_limit - output_size(subprocess));
            }
        }
    }
}

static moonq_code collect_output(const struct subprocess *subprocess, struct pollfd *fds,
                                 const struct wait_context *wait_context, moonq_error *error) {
    while (!has_ended(subprocess, fds)) {
        moonq_code code =
            wait_context_check(wait_context, poll_once(subprocess, fds, wait_context->until_ns, true), error);
        code = code ? code : check_output(subprocess, error);
        if (code) {
            return code;
        }
    }
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        read_pending(&fds[i], subprocess->outputs[i]);
    }
    read_late_output(subprocess, fds);
    return check_output(subprocess, error);
}

/* Output is still read during the grace period, so that a full pipe cannot block the program's cleanup. */
static void terminate_group(const struct subprocess *subprocess, struct pollfd *fds) {
    int64_t until_ns = time_after(os_monotonic_ns(), subprocess->grace_ns);
    process_ask_to_end(&subprocess->process);
    fds[FD_WAKEUP].fd = -1;
    while ((has_open_output(fds) || !has_ended(subprocess, fds)) && os_monotonic_ns() < until_ns) {
        poll_once(subprocess, fds, until_ns, false);
    }
    kill_pipe_signal(subprocess->process.kill_pipe, SIGKILL);
}

moonq_code subprocess_finish(struct subprocess *subprocess, const struct wait_context *wait_context,
                             struct process_exit *end, moonq_error *error) {
    struct pollfd fds[FD_COUNT] = {
        {subprocess->pipes[0], POLLIN},
        {subprocess->pipes[1], POLLIN},
        [FD_END] = {subprocess->process.watch, POLLIN},
        [FD_WAKEUP] = {wait_context->wakeup, POLLIN},
    };
    moonq_code code = collect_output(subprocess, fds, wait_context, error);
    if (code) {
        terminate_group(subprocess, fds);
        error_prefix(error, "%s was stopped: ", quote(subprocess->arguments[0]).text);
    }
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        close_all(&fds[i].fd, 1);
    }
    *end = process_reap(&subprocess->process);
    if (code) {
        kill_pipe_close(subprocess->process.kill_pipe);
        return code;
    }
    kill_pipe_release(subprocess->process.kill_pipe, subprocess->process.id);
    if (end->status < 0 && end->signal < 0) {
        return error_set(error, MOONQ_UNKNOWN, "%s has ended, but the host has taken its status",
                         quote(subprocess->arguments[0]).text);
    }
    return MOONQ_OK;
}
