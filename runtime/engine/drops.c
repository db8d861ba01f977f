#include "engine/drops.h"

#include <inttypes.h>

void drops_flush(struct drops *drops, struct log *log) {
    uint64_t count = atomic_exchange(&drops->unlogged, 0);
    if (count > 0) {
        atomic_store(&drops->next_line_ns, os_monotonic_ns() + MOONQ_SECOND);
        log_format(log, MOONQ_LOG_WARN, "keep.failed has dropped %" PRIu64 " failed job%s, which cannot be retried now",
                   count, count == 1 ? "" : "s");
    }
}

void drops_log_if_due(struct drops *drops, struct log *log) {
    if (atomic_load_explicit(&drops->unlogged, memory_order_relaxed) > 0 &&
        os_monotonic_ns() >= atomic_load(&drops->next_line_ns)) {
        drops_flush(drops, log);
    }
}
