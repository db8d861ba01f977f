/* Arithmetic on times and counts. Times and durations are nanoseconds. */
#ifndef MOONQ_BASE_NUMBERS_H
#define MOONQ_BASE_NUMBERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* A time that never comes, or a duration without end. */
#define NEVER INT64_MAX

/* Adds a duration that is not negative, stopping at NEVER. */
static inline int64_t time_after(int64_t time_ns, int64_t duration_ns) {
    int64_t sum;
    return duration_ns == NEVER || __builtin_add_overflow(time_ns, duration_ns, &sum) ? NEVER : sum;
}

static inline int64_t min_i64(int64_t one, int64_t other) {
    return one < other ? one : other;
}

static inline int64_t max_i64(int64_t one, int64_t other) {
    return one > other ? one : other;
}

/* Atomically lowers `*shared` to `value`. Returns false if `*shared` was already that low. */
static inline bool atomic_min_i64(_Atomic int64_t *shared, int64_t value) {
    int64_t current = atomic_load(shared);
    while (value < current) {
        if (atomic_compare_exchange_weak(shared, &current, value)) {
            return true;
        }
    }
    return false;
}

static inline struct timespec time_to_timespec(int64_t time_ns) {
    return (struct timespec){.tv_sec = time_ns / 1000000000, .tv_nsec = time_ns % 1000000000};
}

#endif
