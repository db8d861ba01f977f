#include "exec/process/program.h"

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

/* The watches that a wait polls, of which the outputs come first. poll passes over one that is -1. */
enum { WATCH_END = OUTPUT_COUNT, WATCH_WAKEUP, WATCH_COUNT };

/* For a system that gives no descriptor for a process. */
static const int64_t BLIND_WAIT_NS = 5 * MOONQ_MILLISECOND;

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

static moonq_code explain_failed_start(const struct program *program, int failure, moonq_error *error) {
    bool is_missing = failure == ENOENT || failure == ENOTDIR;
    bool is_unfit = failure == EACCES || failure == ENOEXEC || failure == E2BIG || failure == ENAMETOOLONG;
    moonq_code code = is_missing ? MOONQ_NOT_FOUND : is_unfit ? MOONQ_INVALID : MOONQ_UNAVAILABLE;
    int folder = program->folder ? open(program->folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (program->folder && folder < 0) {
        return error_set(error, code, "cannot enter the folder %s: %s", quote(program->folder).text,
                         strerrordesc_np(errno));
    }
    close_all(&folder, 1);
    const char *name = program->arguments[0];
    const char *reason =
        is_missing && !strchr(name, '/') ? "it is in no folder of moonq's own PATH" : strerrordesc_np(failure);
    const char *advice = is_missing && strchr(name, ' ') ? "; there is no shell, so give each argument as an item" : "";
    return error_set(error, code, "cannot run %s: %s%s", quote(name).text, reason, advice);
}

moonq_code program_start(struct program *program, moonq_error *error) {
    int its_ends[1 + OUTPUT_COUNT] = {process_open_input(program->input), -1, -1};
    bool opened = its_ends[0] >= 0;
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        int ends[2] = {-1, -1};
        opened = opened && pipe2(ends, O_CLOEXEC) == 0;
        program->pipes[i] = ends[0];
        its_ends[1 + i] = ends[1];
    }
    moonq_code code = opened ? MOONQ_OK : error_system(error, "open a descriptor for the program", errno);
    struct launch launch = {program->arguments[0], program->arguments, program->environment,
                            program->folder,       its_ends,           1 + OUTPUT_COUNT};
    int failure = code ? 0 : spawn_process(&launch, &program->process);
    close_all(its_ends, 1 + OUTPUT_COUNT);
    if (failure) {
        code = explain_failed_start(program, failure, error);
    }
    if (code) {
        close_all(program->pipes, OUTPUT_COUNT);
    }
    return code;
}

/* Returns how many bytes it has read, which it drops if there is no `output`. */
static size_t read_output(struct pollfd *watch, struct buffer *output, size_t most) {
    char bytes[READ_SIZE];
    ssize_t size = read(watch->fd, bytes, most < sizeof bytes ? most : sizeof bytes);
    if (size > 0 && output) {
        buffer_append(output, bytes, (size_t)size);
    } else if (size == 0 || (size < 0 && errno != EINTR)) {
        close_all(&watch->fd, 1);
    }
    return size > 0 ? (size_t)size : 0;
}

static bool has_open_output(const struct pollfd *watches) {
    return watches[0].fd >= 0 || watches[1].fd >= 0;
}

static size_t output_size(const struct program *program) {
    return program->outputs[0]->size + program->outputs[1]->size;
}

/* Waits for one event, and returns whether that was the bell or a signal. */
static bool attend(const struct program *program, struct pollfd *watches, int64_t until_ns, bool keeps_output) {
    until_ns = watches[WATCH_END].fd < 0 ? min_i64(until_ns, os_monotonic_ns() + BLIND_WAIT_NS) : until_ns;
    if (poll(watches, WATCH_COUNT, milliseconds_until(until_ns)) < 0) {
        return true;
    }
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        if (watches[i].revents) {
            read_output(&watches[i], keeps_output ? program->outputs[i] : NULL, READ_SIZE);
        }
    }
    if (watches[WATCH_END].revents) {
        close_all(&watches[WATCH_END].fd, 1);
    }
    return watches[WATCH_WAKEUP].revents != 0;
}

static bool has_ended(const struct program *program, const struct pollfd *watches) {
    return watches[WATCH_END].fd < 0 && process_has_ended(program->process.id);
}

static moonq_code check_output(const struct program *program, moonq_error *error) {
    if (output_size(program) > program->output_limit) {
        return error_set(error, MOONQ_INVALID, "it wrote more than limits.output (%s)",
                         size_format(program->output_limit).text);
    }
    return program->outputs[0]->failed || program->outputs[1]->failed ? error_no_memory(error) : MOONQ_OK;
}

/* Reads only what the pipe holds at this moment, because a background process may go on writing. */
static void read_backlog(struct pollfd *watch, struct buffer *output) {
    int size = 0;
    size_t left = watch->fd >= 0 && ioctl(watch->fd, FIONREAD, &size) == 0 ? (size_t)size : 0;
    while (left > 0 && watch->fd >= 0) {
        left -= read_output(watch, output, left);
    }
}

/* This output is not the program's own, so it is cut at the limit and fails nothing. */
static void read_late_output(const struct program *program, struct pollfd *watches) {
    int64_t until_ns = os_monotonic_ns() + LATE_OUTPUT_NS;
    while (has_open_output(watches) && output_size(program) < program->output_limit && os_monotonic_ns() < until_ns) {
        int ready = poll(watches, OUTPUT_COUNT, milliseconds_until(until_ns));
        for (int i = 0; ready > 0 && i < OUTPUT_COUNT; i++) {
            if (watches[i].revents) {
                read_output(&watches[i], program->outputs[i], program->output_limit - output_size(program));
            }
        }
    }
}

static moonq_code collect_output(const struct program *program, struct pollfd *watches,
                                 const struct wait_context *wait_context, moonq_error *error) {
    while (!has_ended(program, watches)) {
        moonq_code code =
            wait_context_check(wait_context, attend(program, watches, wait_context->until_ns, true), error);
        code = code ? code : check_output(program, error);
        if (code) {
            return code;
        }
    }
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        read_backlog(&watches[i], program->outputs[i]);
    }
    read_late_output(program, watches);
    return check_output(program, error);
}

/* Its output is still read, so that it can say its last words. Until it is reaped, its id cannot name another group. */
static void end_group(const struct program *program, struct pollfd *watches) {
    int64_t until_ns = time_after(os_monotonic_ns(), program->grace_ns);
    kill(-program->process.id, SIGTERM);
    kill(-program->process.id, SIGCONT);
    watches[WATCH_WAKEUP].fd = -1;
    while ((has_open_output(watches) || !has_ended(program, watches)) && os_monotonic_ns() < until_ns) {
        attend(program, watches, until_ns, false);
    }
    kill(-program->process.id, SIGKILL);
}

moonq_code program_finish(struct program *program, const struct wait_context *wait_context, struct process_end *end,
                          moonq_error *error) {
    struct pollfd watches[WATCH_COUNT] = {
        {program->pipes[0], POLLIN},
        {program->pipes[1], POLLIN},
        [WATCH_END] = {process_open_watch(program->process.id), POLLIN},
        [WATCH_WAKEUP] = {wait_context->wakeup, POLLIN},
    };
    moonq_code code = collect_output(program, watches, wait_context, error);
    if (code) {
        end_group(program, watches);
        error_prefix(error, "%s was stopped: ", quote(program->arguments[0]).text);
    }
    for (int i = 0; i <= WATCH_END; i++) {
        close_all(&watches[i].fd, 1);
    }
    *end = process_reap(program->process.id);
    if (code) {
        kill_pipe_close(program->process.kill_pipe);
        return code;
    }
    kill_pipe_release(program->process.kill_pipe, program->process.id);
    if (end->status < 0 && end->signal < 0) {
        return error_set(error, MOONQ_UNKNOWN, "%s has ended, but the host ignores SIGCHLD or has taken its status",
                         quote(program->arguments[0]).text);
    }
    return MOONQ_OK;
}
