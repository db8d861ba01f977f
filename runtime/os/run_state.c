#include "os/run_state.h"

#include "moonq.h"
#include "os/clock.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PATH_SIZE = 64, TEXT_SIZE = 64 };

/* Reads the beginning of a file about a thread, and leaves `text` empty on failure. This allocates nothing, because a
 * stuck thread may hold the allocator's lock. */
static void read_thread_file(const char *threads, pid_t thread_id, const char *name, char text[TEXT_SIZE]) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/%d/%s", threads, (int)thread_id, name);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = descriptor < 0 ? 0 : read(descriptor, text, TEXT_SIZE - 1);
    text[size > 0 ? size : 0] = '\0';
    if (descriptor >= 0) {
        close(descriptor);
    }
}

/* The file begins "ID (NAME) STATE", and only numbers follow. The name has at most 15 bytes, which may be any. Returns
 * 0 if the letter cannot be read. */
static int read_state_letter(const char *threads, pid_t thread_id) {
    char text[TEXT_SIZE];
    read_thread_file(threads, thread_id, "stat", text);
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] == ' ' ? (unsigned char)name_end[2] : '\0';
}

static const char OWN_THREADS[] = "/proc/self/task";

/* The file begins with the number of the system call that the thread is in, or with "running". */
static enum run_state state_of_sleeper(pid_t thread_id) {
    char text[TEXT_SIZE];
    read_thread_file(OWN_THREADS, thread_id, "syscall", text);
    if (text[0] == 'r') {
        return RUN_STATE_RUNNABLE;
    }
    return text[0] == '\0' || strtol(text, NULL, 10) == SYS_futex ? RUN_STATE_LOCKED : RUN_STATE_BLOCKED;
}

enum run_state run_state_of_thread(pid_t thread_id) {
    switch (read_state_letter(OWN_THREADS, thread_id)) {
    case '\0':
        return RUN_STATE_UNKNOWN;
    case 'R':
        return RUN_STATE_RUNNABLE;
    case 'D':
        return RUN_STATE_LOCKED;
    case 'S':
        return state_of_sleeper(thread_id);
    default:
        return RUN_STATE_BLOCKED;
    }
}

bool process_is_zombie(pid_t process) {
    return read_state_letter("/proc", process) == 'Z';
}

/* Counts the runnable threads in a folder, apart from the caller. Returns -1 if no thread could be read. */
static int count_runnable(const char *threads) {
    DIR *folder = opendir(threads);
    if (!folder) {
        return -1;
    }
    pid_t caller = gettid();
    int count = 0;
    bool has_read = false;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        pid_t thread_id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread_id > 0 && thread_id != caller) {
            int letter = read_state_letter(threads, thread_id);
            has_read |= letter != '\0';
            count += letter == 'R';
        }
    }
    closedir(folder);
    return has_read ? count : -1;
}

enum run_state run_state_of_process(pid_t process) {
    char threads[PATH_SIZE / 2];
    snprintf(threads, sizeof threads, "/proc/%d/task", (int)process);
    int count = count_runnable(threads);
    if (count < 0) {
        return RUN_STATE_UNKNOWN;
    }
    return count > 0 ? RUN_STATE_RUNNABLE : RUN_STATE_BLOCKED;
}

unsigned count_other_runnable_threads(void) {
    return (unsigned)max_i64(count_runnable(OWN_THREADS), 0);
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
