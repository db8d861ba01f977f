#include "net/stamp.h"

#include "base/clock.h"
#include "base/text.h"

#include <stdlib.h>
#include <sys/stat.h>

/* A file's times advance in steps of up to 10 ms, so a second change this soon after the first may not show in them. */
static const int64_t RECENT_NS = 20 * MOONQ_MILLISECOND;

static int64_t nanoseconds_of(struct timespec time) {
    return time.tv_sec * MOONQ_SECOND + time.tv_nsec;
}

uint64_t file_stamp(const char *path) {
    struct stat status;
    if (!path || stat(path, &status) != 0) {
        return 0;
    }
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t changed_ns = nanoseconds_of(status.st_ctim);
    bool is_recent = llabs(nanoseconds_of(now) - changed_ns) < RECENT_NS;
    int64_t facts[] = {(int64_t)status.st_dev, (int64_t)status.st_ino, status.st_size, changed_ns,
                       is_recent ? nanoseconds_of(now) : 0};
    return text_hash((struct slice){(const char *)facts, sizeof facts});
}
