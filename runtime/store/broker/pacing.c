#include "store/broker/pacing.h"

#include "moonq.h"

enum { FIRST_LIMIT = 8, HIGHEST_LIMIT = 1024, BYTES_A_WEIGHT = 16 << 10, MOST_DOUBLINGS = 6 };

static const int64_t USUAL_AIM_NS = 100 * MOONQ_MILLISECOND;
static const int64_t RELAXED_AIM_NS = MOONQ_SECOND;
static const int64_t FIRST_PAUSE_NS = 10 * MOONQ_MILLISECOND;
static const int64_t LONGEST_PAUSE_NS = MOONQ_SECOND / 2;

struct chunk_size chunk_size_start(int64_t lease_ns, int64_t timeout_ns) {
    int64_t longest_aim_ns = min_i64(lease_ns / 8, max_i64(timeout_ns / 4, USUAL_AIM_NS));
    return (struct chunk_size){FIRST_LIMIT, min_i64(USUAL_AIM_NS, longest_aim_ns), longest_aim_ns, NEVER};
}

size_t chunk_weight(size_t bytes) {
    return 1 + bytes / BYTES_A_WEIGHT;
}

/* A distant store is slow even with one message. Smaller calls would not help there, so the aim rises with that. */
void chunk_size_adapt(struct chunk_size *size, size_t weight, int64_t duration_ns, bool must_be_short) {
    int64_t usual_ns = must_be_short ? USUAL_AIM_NS : RELAXED_AIM_NS;
    size->quickest_call_ns = min_i64(size->quickest_call_ns, duration_ns);
    size->aim_ns = min_i64(max_i64(usual_ns, 2 * size->quickest_call_ns), size->longest_aim_ns);
    double fitting = (double)weight * (double)size->aim_ns / (double)(duration_ns + 1);
    if (duration_ns <= size->aim_ns && weight < size->limit) {
        return;
    }
    size_t highest = 2 * size->limit < HIGHEST_LIMIT ? 2 * size->limit : HIGHEST_LIMIT;
    size->limit = fitting < (double)highest ? (size_t)fitting + 1 : highest;
}

void backoff_note(struct backoff *backoff, bool has_failed, int64_t least_ns) {
    if (!has_failed) {
        *backoff = (struct backoff){0};
        return;
    }
    backoff->failures++;
    int64_t pause_ns = FIRST_PAUSE_NS << (backoff->failures < MOST_DOUBLINGS ? backoff->failures : MOST_DOUBLINGS);
    backoff->until_ns = os_monotonic_ns() + max_i64(min_i64(pause_ns, LONGEST_PAUSE_NS), least_ns);
}
