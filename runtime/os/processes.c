#include "os/processes.h"

#include "os/clock.h"
#include "os/platform.h"
#include "os/run_state.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* kill() counts zombies too, and process 1 may take long to reap those of a shell that has died. */
static bool is_group_running(pid_t group) {
    if (kill(-group, 0) != 0) {
        return false;
    }
    DIR *processes = opendir("/proc");
    bool has_zombie = false;
    bool has_other = false;
    for (const struct dirent *entry; processes && !has_other && (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (process > 0 && getpgid(process) == group) {
            has_other = !process_is_zombie(process);
            has_zombie |= !has_other;
        }
    }
    if (processes) {
        closedir(processes);
    }
    return has_other || !has_zombie;
}

/* The kernel has no event for this. */
void process_await_group(pid_t group, int64_t until_ns) {
    static const int64_t LONGEST_PAUSE_NS = 16 * MOONQ_MILLISECOND;
    for (int64_t pause_ns = MOONQ_MILLISECOND / 2; os_monotonic_ns() < until_ns && is_group_running(group);) {
        platform_sleep(max_i64(0, min_i64(pause_ns, until_ns - os_monotonic_ns())));
        pause_ns = min_i64(2 * pause_ns, LONGEST_PAUSE_NS);
    }
}

struct process_memory process_measure_memory(pid_t process) {
    enum { RESIDENT = 1, SHARED, DATA = 5, COLUMN_COUNT };
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/statm", (int)process);
    struct buffer text = {0};
    char *rest = buffer_read_file(&text, path, 256, NULL) ? NULL : (char *)buffer_text(&text);
    int64_t sizes[COLUMN_COUNT] = {0};
    for (int column = 0; rest && column < COLUMN_COUNT; column++) {
        sizes[column] = strtoll(rest, &rest, 10) * sysconf(_SC_PAGESIZE);
    }
    buffer_free(&text);
    return (struct process_memory){sizes[RESIDENT] - sizes[SHARED], sizes[DATA]};
}

int64_t process_own_page_faults(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
}

void process_signal_thread(pid_t process, pid_t thread_id, int signal_number) {
    (void)tgkill(process, thread_id, signal_number);
}

void process_die_with_parent(void) {
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
}

int process_open_input(struct slice bytes) {
    if (bytes.size == 0) {
        return open("/dev/null", O_RDONLY | O_CLOEXEC);
    }
    int descriptor = memfd_create("input", MFD_CLOEXEC);
    for (size_t offset = 0; descriptor >= 0 && offset < bytes.size;) {
        ssize_t written = pwrite(descriptor, bytes.data + offset, bytes.size - offset, (off_t)offset);
        if (written < 0 && errno != EINTR) {
            int reason = errno;
            close(descriptor);
            errno = reason;
            return -1;
        }
        offset += written > 0 ? (size_t)written : 0;
    }
    return descriptor;
}

void process_append_own_folder(struct buffer *path) {
    static const char anchor;
    Dl_info place;
    char *file = dladdr(&anchor, &place) && strchr(place.dli_fname, '/') ? realpath(place.dli_fname, NULL) : NULL;
    if (file) {
        buffer_append(path, file, (size_t)(strrchr(file, '/') - file) + 1);
    }
    free(file);
}
