#include "os/file_stamp.h"

#include "moonq.h"

#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

/* A file's times advance in steps of up to 10 ms, so a second change this soon after the first may not show in them. */
static const int64_t RECENT_NS = 20 * MOONQ_MILLISECOND;
static const uint64_t LARGE_ODD_NUMBER = UINT64_C(0x9e3779b97f4a7c15);

static int64_t nanoseconds_of(struct timespec time) {
    return time.tv_sec * MOONQ_SECOND + time.tv_nsec;
}

static uint64_t mix(uint64_t stamp, uint64_t fact) {
    return stamp * LARGE_ODD_NUMBER + fact;
}

uint64_t file_stamp_of(const struct stat *status) {
    uint64_t identity = mix(status->st_dev, status->st_ino);
    return mix(mix(identity, (uint64_t)status->st_size), (uint64_t)nanoseconds_of(status->st_ctim));
}

uint64_t file_stamp(const char *path) {
    struct stat status;
    if (!path || stat(path, &status) != 0) {
        return 0;
    }
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    bool is_recent = llabs(nanoseconds_of(now) - nanoseconds_of(status.st_ctim)) < RECENT_NS;
    uint64_t stamp = file_stamp_of(&status);
    return is_recent ? mix(stamp, (uint64_t)nanoseconds_of(now)) : stamp;
}
