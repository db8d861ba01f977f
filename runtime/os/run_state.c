#include "os/run_state.h"

#include "moonq.h"
#include "os/clock.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PATH_SIZE = 64 };

/* The file begins "ID (NAME) STATE", and only numbers follow. The name has at most 15 bytes, which may be any. This
 * allocates nothing, because a stuck thread may hold the allocator's lock. */
static enum run_state read_state(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        return RUN_STATE_UNKNOWN;
    }
    char text[64] = "";
    ssize_t size = read(descriptor, text, sizeof text - 1);
    close(descriptor);
    const char *name_end = size > 0 ? strrchr(text, ')') : NULL;
    if (!name_end || name_end[1] != ' ') {
        return RUN_STATE_UNKNOWN;
    }
    return name_end[2] == 'R' ? RUN_STATE_RUNNABLE : RUN_STATE_BLOCKED;
}

enum run_state run_state_of_thread(pid_t thread_id) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)thread_id);
    return read_state(path);
}

enum run_state run_state_of_process(pid_t process) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%d/task", (int)process);
    DIR *threads = opendir(path);
    if (!threads) {
        return RUN_STATE_UNKNOWN;
    }
    enum run_state state = RUN_STATE_UNKNOWN;
    for (const struct dirent *entry; state != RUN_STATE_RUNNABLE && (entry = readdir(threads));) {
        if (entry->d_name[0] != '.') {
            snprintf(path, sizeof path, "/proc/%d/task/%.16s/stat", (int)process, entry->d_name);
            enum run_state of_thread = read_state(path);
            state = of_thread == RUN_STATE_UNKNOWN ? state : of_thread;
        }
    }
    closedir(threads);
    return state;
}

static int64_t read_clock_ns(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) == 0 ? time.tv_sec * MOONQ_SECOND + time.tv_nsec : os_monotonic_ns();
}

int64_t cpu_time_of_thread_ns(pthread_t thread) {
    clockid_t clock;
    return pthread_getcpuclockid(thread, &clock) == 0 ? read_clock_ns(clock) : os_monotonic_ns();
}

int64_t cpu_time_of_process_ns(pid_t process) {
    clockid_t clock;
    return clock_getcpuclockid(process, &clock) == 0 ? read_clock_ns(clock) : os_monotonic_ns();
}
