/* How much one call to a store may carry, and when a failed one may be made again. Times are real steady time. */
#ifndef MOONQ_STORE_BROKER_PACING_H
#define MOONQ_STORE_BROKER_PACING_H

#include "os/clock.h"

#include <stddef.h>

/* A call cannot be interrupted, and a lease's renewal may be waiting behind it. So calls are as large as the store has
 * lately managed in about `aim_ns`. */
struct chunk_size {
    size_t limit; /* a call takes no further message once their weights add up to this */
    int64_t aim_ns;
    int64_t longest_aim_ns;
    int64_t quickest_call_ns;
};

struct chunk_size chunk_size_start(int64_t lease_ns, int64_t timeout_ns);
/* 1 for a small message. */
size_t chunk_weight(size_t bytes);
/* After a call that has succeeded. Unless they must be short, calls may take up to a second. */
void chunk_size_adapt(struct chunk_size *size, size_t weight, int64_t duration_ns, bool must_be_short);

/* A zeroed one has seen no failure. */
struct backoff {
    unsigned failures; /* in a row */
    int64_t until_ns;
};

/* After each try. The pause after a failure grows to half a second, and is at least `least_ns`. */
void backoff_note(struct backoff *backoff, bool has_failed, int64_t least_ns);

#endif
