/* The runtime's log: it formats entries as text or JSON, and passes them to log/log_queue.h. An entry is written
 * whole, and its text is escaped so that no part of it can be mistaken for another entry. */
#ifndef MOONQ_LOG_LOG_H
#define MOONQ_LOG_LOG_H

#include "core/job.h"
#include "core/settings.h"
#include "log/log_queue.h"
#include "os/clock.h"

enum { LEVEL_COUNT = MOONQ_LOG_ERROR + 1 };

extern const char *const LEVEL_NAMES[LEVEL_COUNT];

struct log {
    _Atomic moonq_level level;
    _Atomic bool json;
    moonq_logger logger; /* NULL: standard error */
    void *user;
    moonq_guard guard; /* may be NULL */
    struct clock *clock;
    struct log_queue *queue; /* NULL in a runtime without threads, which calls the logger itself */
    _Atomic bool muted;      /* after close, when the host's logger may be gone */
};

/* All but the level and message may be left zero. */
struct log_entry {
    moonq_level level;
    struct slice message;
    const moonq_job *job;
    uint32_t attempt;
    const msgpack_object *fields; /* a map */
    struct slice traceback;
    const struct log_waiter *waiter; /* set for a task's own entries, which may wait for a slow reader */
};

static inline bool log_wants(const struct log *log, moonq_level level) {
    return level >= atomic_load(&log->level) && !atomic_load(&log->muted);
}

static inline void log_configure(struct log *log, const struct log_settings *settings) {
    atomic_store(&log->level, settings->level);
    atomic_store(&log->json, settings->json);
}

/* Starts the log's thread, unless the host wants none. The log must stay where it is. */
moonq_code log_open(struct log *log, const struct host_settings *host, struct clock *clock, moonq_error *error);
/* See log_queue_close. */
bool log_close(struct log *log, int64_t grace_ns);
void log_free(struct log *log);

/* See log_queue_is_congested. */
static inline bool log_is_congested(const struct log *log) {
    return log->queue && log_queue_is_congested(log->queue);
}

/* These never wait for the reader, unless the entry has a waiter. */
void log_write(struct log *log, const struct log_entry *entry);
void log_format(struct log *log, moonq_level level, const char *format, ...) PRINTF_LIKE(3);

#endif
