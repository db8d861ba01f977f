#include "os/processes.h"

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
