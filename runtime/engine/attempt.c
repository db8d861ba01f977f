#include "engine/attempt.h"

#include "base/text.h"
#include "engine/engine.h"
#include "store/wait.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

const char *const STOP_REASON_NAMES[] = {NULL, "timeout", "cancelled", "shutdown", "memory", "lease"};

int64_t attempt_remaining_ns(struct attempt *attempt) {
    int64_t deadline_ns = atomic_load(&attempt->deadline_ns);
    if (deadline_ns == NEVER) {
        return NEVER;
    }
    int64_t remaining_ns = deadline_ns - clock_now(&attempt->engine->clock).monotonic_ns;
    return remaining_ns > 0 ? remaining_ns : 0;
}

enum stop_reason attempt_stop_reason(struct attempt *attempt) {
    enum stop_reason reason = attempt_stop_state(attempt).reason;
    struct depot *depot = attempt->engine->depot;
    /* A process that was frozen goes on with all its threads at once, and this one may be the first. */
    if (reason == STOP_NONE && depot && attempt->job && depot_has_lapsed(depot, attempt->token)) {
        attempt->saw_lapse = true;
        return STOP_LEASE;
    }
    return reason == STOP_NONE && attempt_remaining_ns(attempt) == 0 ? STOP_TIMEOUT : reason;
}

enum stop_reason attempt_stop_warning(struct attempt *attempt) {
    enum stop_reason reason = attempt_stop_reason(attempt);
    if (reason != STOP_NONE || !atomic_load(&attempt->engine->shutdown.noticed)) {
        return reason;
    }
    attempt->saw_shutdown = true;
    return STOP_SHUTDOWN;
}

enum stop_reason attempt_sleep(struct attempt *attempt, int64_t duration_ns) {
    struct clock *clock = &attempt->engine->clock;
    int64_t until_ns = time_after(clock_now(clock).monotonic_ns, duration_ns);
    if (attempt->engine->runner) {
        int64_t slept_ns = min_i64(duration_ns, attempt_remaining_ns(attempt));
        if (slept_ns == NEVER) {
            return STOP_TIMEOUT;
        }
        clock_advance(clock, slept_ns);
    }
    enum stop_reason reason;
    while ((reason = attempt_stop_reason(attempt)) == STOP_NONE && clock_now(clock).monotonic_ns < until_ns) {
        event_wait(&attempt->wake, clock_os_deadline(clock, until_ns));
    }
    return reason;
}

int attempt_wakeup(struct attempt *attempt) {
    if (atomic_load(&attempt->wakeup) < 0) {
        atomic_store(&attempt->wakeup, platform_wakeup_open());
    }
    return atomic_load(&attempt->wakeup);
}

void attempt_close(struct attempt *attempt) {
    if (atomic_load(&attempt->wakeup) >= 0) {
        close(atomic_exchange(&attempt->wakeup, -1));
    }
}

void attempt_note_program(struct attempt *attempt, pid_t program) {
    atomic_store(&attempt->runs_program, program != 0);
    /* The watchdog may be sleeping through a grace that is no longer needed. */
    if (program == 0 && attempt_stop_state(attempt).phase == PHASE_ASKED) {
        watchdog_wake(&attempt->engine->watchdog);
    }
}

void attempt_exceed_memory(struct attempt *attempt) {
    struct stop_state watch;
    struct stop_state hooked;
    do {
        watch = attempt_stop_state(attempt);
        if (watch.phase == PHASE_IDLE || watch.phase >= PHASE_HOOKED) {
            return;
        }
        hooked = watch;
        hooked.phase = PHASE_HOOKED;
        hooked.reason = watch.reason == STOP_NONE ? STOP_MEMORY : watch.reason;
    } while (!attempt_change(attempt, watch, hooked));
    watchdog_wake(&attempt->engine->watchdog);
}

static int64_t time_left_to_log(void *attempt) {
    return attempt_stop_state(attempt).reason == STOP_NONE ? attempt_remaining_ns(attempt) : 0;
}

void attempt_log(struct attempt *attempt, struct log_entry entry) {
    entry.waiter = &(struct log_waiter){time_left_to_log, attempt};
    entry.job = attempt->job;
    entry.attempt = attempt->number;
    log_write(&attempt->engine->log, &entry);
}

void attempt_report_progress(struct attempt *attempt, double fraction, struct slice note) {
    struct engine *engine = attempt->engine;
    struct store_progress update = {attempt->token, progress_new(fmin(fmax(fraction, 0), 1), note)};
    struct store_sync sync = {{clock_now(&engine->clock)}, .progress = &update, .progress_count = 1};
    if (update.progress) {
        exhibit_progress(attempt, update.progress);
        store_sync_and_wait(engine->store, &sync);
    }
}

static struct blob *find_loan(const struct attempt *attempt, const char *name) {
    for (size_t i = attempt->shared_blobs.count; i > 0; i--) {
        struct blob *block = ring_at(&attempt->shared_blobs, i - 1);
        if (strcmp(block->name, name) == 0) {
            return block;
        }
    }
    return NULL;
}

moonq_code attempt_get_shared_blob(struct attempt *attempt, const char *name, const struct blob **borrowed,
                                   moonq_error *error) {
    struct blob *block = find_loan(attempt, name);
    if (!block) {
        if (!ring_reserve(&attempt->shared_blobs, 1)) {
            return error_no_memory(error);
        }
        block = blob_map_acquire(&attempt->engine->shared, name);
        if (!block) {
            return error_set(error, MOONQ_NOT_FOUND, "the host shares nothing named %s", quote(name).text);
        }
        ring_push(&attempt->shared_blobs, block);
    }
    *borrowed = block;
    return MOONQ_OK;
}

moonq_code attempt_get_shared(struct attempt *attempt, const char *name, struct slice *bytes, moonq_error *error) {
    const struct blob *block;
    moonq_code code = attempt_get_shared_blob(attempt, name, &block, error);
    if (!code) {
        *bytes = (struct slice){block->bytes, block->size};
    }
    return code;
}

void attempt_release_shared(struct attempt *attempt) {
    while (attempt->shared_blobs.count > 0) {
        blob_release(ring_pop(&attempt->shared_blobs));
    }
    attempt->shared_releases++;
}
