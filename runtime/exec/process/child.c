#include "exec/process/child.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* How long a forced stop may take by the stop timer, before the child is killed. By then nearly every loop has stopped
 * and sent its traceback. */
static const int64_t KILL_AFTER_NS = 100 * MOONQ_MILLISECOND;
/* The parent polls the child's memory. A resource limit would only make malloc fail, which a task could ignore, and the
 * task's subprocesses would inherit it. */
static const int64_t MEASUREMENT_PERIOD_NS = 10 * MOONQ_MILLISECOND;
/* Allowed for memory that is not the task's own, such as a resolver's stack and the allocators' overhead. */
static const uint64_t RESIDENT_OVERHEAD = 16 << 20;
/* Allowed for the stacks and malloc arenas of threads, which are mapped but hardly touched. */
static const int64_t MAPPED_OVERHEAD = INT64_C(4) << 30;

static uint64_t allowed_memory(const struct settings *settings) {
    return (uint64_t)(settings->limits.memory + settings->limits.memory / 4) + RESIDENT_OVERHEAD;
}

/* Returns false if the child is over its memory limit. */
static bool measure(struct child *child, int64_t now_ns, struct process_memory *growth) {
    struct process_memory memory = process_measure_memory(child->process.id);
    int64_t allowed = (int64_t)allowed_memory(child->setup.settings);
    *growth = (struct process_memory){memory.resident - child->baseline_memory.resident,
                                      memory.mapped - child->baseline_memory.mapped};
    child->next_measurement_ns = now_ns + MEASUREMENT_PERIOD_NS;
    if (growth->resident <= allowed && growth->mapped <= allowed + MAPPED_OVERHEAD) {
        return true;
    }
    attempt_exceed_memory(child->setup.attempt);
    return false;
}

bool child_check_memory(struct child *child) {
    struct process_memory growth;
    bool is_within = measure(child, os_monotonic_ns(), &growth);
    int64_t nearly_all = (int64_t)allowed_memory(child->setup.settings) / 8 * 7;
    child->instance.poisoned |= growth.resident > nearly_all || growth.mapped > nearly_all + MAPPED_OVERHEAD / 2;
    return is_within;
}

/* Returns false if the child is stuck. The watchdog sets the pace, since each of its signals wakes the worker. */
static bool forward_forced_stop(struct child *child, uint64_t serial, int64_t now_ns) {
    pid_t process = child->process.id;
    int64_t cpu_ns = cpu_time_of_process_ns(process);
    bool is_stuck = false;
    if (child->forced_serial != serial) {
        child->forced_serial = serial;
        atomic_store(&child->setup.attempt->awaited_process, process);
        stop_timer_start(&child->stop_timer, KILL_AFTER_NS, now_ns, cpu_ns);
    } else {
        is_stuck = stop_timer_update(&child->stop_timer, now_ns, cpu_ns, run_state_of_process(process)).is_stuck;
    }
    child->instance.poisoned = true;
    process_signal_thread(process, child->thread_id, CHILD_STOP_SIGNAL);
    return !is_stuck;
}

bool child_supervise(struct child *child) {
    int64_t now_ns = os_monotonic_ns();
    struct stop_state stop = attempt_stop_state(child->setup.attempt);
    if (stop.phase >= PHASE_FORCED && !forward_forced_stop(child, stop.serial, now_ns)) {
        return false;
    }
    struct process_memory growth;
    return now_ns < child->next_measurement_ns || measure(child, now_ns, &growth);
}

/* A process that the child has forked could keep the socket open after the child's own end. */
static bool keep_waiting(struct channel *channel, bool timed_out) {
    struct child *child = (struct child *)((char *)channel - offsetof(struct child, channel));
    return !(timed_out && process_has_ended(&child->process)) && child_supervise(child);
}

void child_start_metering(struct child *child) {
    child->baseline_memory = process_measure_memory(child->process.id);
    child->next_measurement_ns = 0;
}

/* Prefers a moonq command beside this library, which is the most likely to be of the same version. */
static const char *choose_executable(const struct settings *settings, struct buffer *beside) {
    if (settings->executable) {
        return settings->executable;
    }
    process_append_own_folder(beside);
    buffer_append_text(beside, "moonq");
    const char *path = buffer_text(beside);
    return path && access(path, X_OK) == 0 ? path : "moonq";
}

static moonq_code spawn_child(struct child *child, int socket, moonq_error *error) {
    int wakeup = attempt_wakeup(child->setup.attempt);
    int input = wakeup < 0 ? -1 : process_open_input(slice_of(NULL));
    if (input < 0) {
        return error_system(error, "open a descriptor for a child process", errno);
    }
    struct buffer beside = {0};
    const char *executable = choose_executable(child->setup.settings, &beside);
    char *arguments[] = {"moonq", MOONQ_CHILD_ARGUMENT, NULL};
    int descriptors[] = {input, -1, -1, [CHILD_CHANNEL] = socket, [CHILD_WAKEUP] = wakeup};
    int failure =
        spawn_process(&(struct spawn_options){executable, arguments, NULL, NULL, descriptors, CHILD_DESCRIPTOR_COUNT},
                      &child->process);
    moonq_code code = failure == ENOENT || failure == EACCES || failure == ENOEXEC ? MOONQ_INVALID : MOONQ_UNAVAILABLE;
    if (failure) {
        error_describe(error, code, "isolation: process cannot start %s: %s%s", quote(executable).text,
                       strerrordesc_np(failure), code == MOONQ_INVALID ? "; set executable to the moonq command" : "");
    }
    buffer_free(&beside);
    close(input);
    return failure ? code : MOONQ_OK;
}

/* The worker blocks in the socket calls, which is the quickest way to receive an outcome. The timeouts let it check on
 * the child meanwhile. */
static bool set_timeouts(int socket) {
    struct timeval period = {.tv_usec = MEASUREMENT_PERIOD_NS / 1000};
    return setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &period, sizeof period) == 0 &&
           setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &period, sizeof period) == 0;
}

moonq_code child_start(struct child *child, moonq_error *error) {
    int sockets[2];
    child->channel = (struct channel){-1, allowed_memory(child->setup.settings), keep_waiting};
    child->next_measurement_ns = NEVER;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0) {
        return error_system(error, "open a socket for a child process", errno);
    }
    child->channel.descriptor = sockets[0];
    moonq_code code = set_timeouts(sockets[0]) ? spawn_child(child, sockets[1], error)
                                               : error_system(error, "prepare a socket for a child process", errno);
    close(sockets[1]);
    return code;
}

void child_kill(struct child *child, enum channel_status cause) {
    child->instance.poisoned = true;
    if (child->process.id == 0) {
        return;
    }
    /* A process that is already exiting keeps its own status. Its subprocesses die when its kill pipes close. */
    kill_pipe_signal(child->process.kill_pipe, SIGKILL);
    kill_pipe_close(child->process.kill_pipe);
    attempt_note_program(child->setup.attempt, 0);
    atomic_store(&child->setup.attempt->awaited_process, child->process.id);
    child->end = process_reap(&child->process);
    atomic_store(&child->setup.attempt->awaited_process, 0);
    child->end_cause = cause;
    child->process.id = 0;
}

void child_free(struct child *child) {
    child_kill(child, CHANNEL_CLOSED);
    channel_close(&child->channel);
    free(child->instance.support);
    free(child);
}

moonq_code child_explain_end(const struct child *child, moonq_error *error) {
    if (child->end_cause == CHANNEL_NO_MEMORY) {
        return error_no_memory(error);
    }
    if (child->end_cause == CHANNEL_MALFORMED) {
        return error_set(error, MOONQ_INVALID, "the child process wrote rubbish to its channel, and was killed");
    }
    if (child->end.signal >= 0) {
        const char *name = sigabbrev_np(child->end.signal);
        /* The kernel sends SIGKILL when the machine is short of memory, which may pass. */
        moonq_code code = child->end.signal == SIGKILL ? MOONQ_UNAVAILABLE : MOONQ_INVALID;
        return error_set(error, code, "the child process was ended by signal %d (SIG%s)", child->end.signal,
                         name ? name : "RT");
    }
    if (child->end.status == CHILD_EXIT_NO_RESOURCES) {
        return error_set(error, MOONQ_UNAVAILABLE,
                         "the child process exited with status %d, as it does when it gets no memory or thread",
                         child->end.status);
    }
    if (child->end.status >= 0) {
        return error_set(error, MOONQ_INVALID, "the child process exited with status %d", child->end.status);
    }
    return error_set(error, MOONQ_INVALID, "the child process ended, and the host has taken its status");
}
