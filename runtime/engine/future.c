#include "engine/future.h"

#include "engine/engine.h"
#include "engine/runner.h"

#include <stdlib.h>

enum flag {
    HELD = 1,
    FINISHED = 2,
    AWAITED = 4,
    LISTENER_CLAIMED = 8, /* `listener` is being written, or is in use */
    LISTENER_SET = 16,
    SENDING = 32,
};

/* Whoever makes the change that leaves nothing else to happen frees the future. */
static void free_if_spent(moonq_future *future, unsigned flags) {
    if ((flags & ~(unsigned)AWAITED) == FINISHED) {
        job_release(future->job);
        job_release(future->sent);
        free(future);
    }
}

static void clear_flags(moonq_future *future, unsigned flags) {
    free_if_spent(future, atomic_fetch_and(&future->flags, ~flags) & ~flags);
}

moonq_future *future_new(struct engine *engine) {
    moonq_future *future = malloc(sizeof *future);
    if (future) {
        *future = (moonq_future){.engine = engine, .flags = HELD, .wakeup = -1};
        engine_hold_names(engine);
    }
    return future;
}

/* A job on a shared store may never end, so a future that nobody can see any more stops following it. */
static void let_go(moonq_future *future, unsigned flag) {
    if (future->sent && (atomic_load(&future->flags) & ~(unsigned)AWAITED) == flag &&
        tracker_unfollow_id(&future->engine->tracker, future)) {
        atomic_fetch_or(&future->flags, FINISHED);
    }
    clear_flags(future, flag);
}

void future_release(moonq_future *future) {
    struct engine *engine = future->engine;
    if (future->wakeup >= 0) {
        future_signal(future, -1);
    }
    let_go(future, HELD);
    engine_release_names(engine);
}

void future_begin_sending(moonq_future *future, struct parcel *parcel, const moonq_job *job) {
    future->sent = job_retain(job);
    future->parcel = parcel;
    atomic_fetch_or(&future->flags, SENDING);
    tracker_follow_id(&future->engine->tracker, future);
}

void future_end_sending(moonq_future *future) {
    let_go(future, SENDING);
}

struct job_id future_id(const moonq_future *future) {
    struct lock *lock = &future->engine->tracker.lock;
    if (!future->sent || engine_is_inherited(future->engine)) {
        return future->entry.id;
    }
    lock_acquire(lock);
    struct job_id id = future->entry.id;
    lock_release(lock);
    return id;
}

bool future_is_finished(const moonq_future *future) {
    return atomic_load(&future->flags) & FINISHED;
}

bool future_is_sending(const moonq_future *future) {
    return atomic_load(&future->flags) & SENDING;
}

void future_describe_rejection(const moonq_future *future, moonq_error *outcome) {
    if (future_is_finished(future) && future->job->state == MOONQ_STATE_REJECTED) {
        const struct job_result *result = future->job->result;
        error_describe(outcome, result ? result->refusal : MOONQ_NO_MEMORY, "%s",
                       result ? result->message.data : "rejected");
    }
}

void future_discard(moonq_future *future) {
    atomic_fetch_or(&future->flags, FINISHED);
    future_release(future);
}

bool future_resolve(moonq_future *future, const moonq_job *job, bool *awaited) {
    future->job = job_retain(job);
    unsigned flags = atomic_fetch_add(&future->flags, FINISHED) + FINISHED;
    *awaited = flags & AWAITED;
    free_if_spent(future, flags);
    return flags & LISTENER_SET;
}

bool future_resolve_quietly(moonq_future *future, const moonq_job *job) {
    future->job = job_retain(job);
    unsigned flags = atomic_load(&future->flags);
    while ((flags & ~(unsigned)HELD) == 0) {
        if (atomic_compare_exchange_weak(&future->flags, &flags, flags | FINISHED)) {
            free_if_spent(future, flags | FINISHED);
            return true;
        }
    }
    job_release(job);
    return false;
}

bool future_is_wanted(const moonq_future *future) {
    return atomic_load(&future->flags) & (HELD | LISTENER_CLAIMED);
}

moonq_code future_on_finish(moonq_future *future, struct listener listener, moonq_error *error) {
    if (atomic_fetch_or(&future->flags, LISTENER_CLAIMED) & LISTENER_CLAIMED) {
        return error_set(error, MOONQ_CONFLICT, "the future has a callback already");
    }
    future->listener = listener;
    if (atomic_fetch_add(&future->flags, LISTENER_SET) & FINISHED) {
        tracker_queue_callback(&future->engine->tracker, future);
    }
    return MOONQ_OK;
}

/* The flags go first, so that the callback can give the future another. */
void future_call_back(moonq_future *future) {
    struct listener listener = future->listener;
    const moonq_job *job = job_retain(future->job);
    clear_flags(future, LISTENER_CLAIMED | LISTENER_SET);
    listener.callback(listener.user, job);
    job_release(job);
}

/* An awaited future is resolved under the lock. */
void future_signal(moonq_future *future, int wakeup) {
    struct lock *lock = &future->engine->tracker.lock;
    lock_acquire(lock);
    future->wakeup = wakeup;
    if (wakeup >= 0 && (atomic_fetch_or(&future->flags, AWAITED) & FINISHED)) {
        platform_wakeup_signal(wakeup);
    }
    lock_release(lock);
}

static bool is_finished(const void *future) {
    return future_is_finished(future);
}

moonq_code future_wait(moonq_future *future, int64_t timeout_ns, const moonq_job **job, moonq_error *error) {
    moonq_code code = MOONQ_TIMEOUT;
    if (future->engine->runner) {
        code = runner_run(future->engine, is_finished, future, timeout_ns, error);
        if (code && code != MOONQ_TIMEOUT) {
            return code;
        }
    } else if (timeout_ns > 0 && !is_finished(future)) {
        atomic_fetch_or(&future->flags, AWAITED);
        code = tracker_wait_until(&future->engine->tracker, is_finished, future,
                                  time_after(os_monotonic_ns(), timeout_ns));
    }
    if (is_finished(future) && future->job->state == MOONQ_STATE_CLOSED) {
        const struct job_result *reason = future->job->result;
        return reason ? error_set(error, reason->refusal, "%s", reason->message.data) : error_no_memory(error);
    }
    if (is_finished(future)) {
        *job = future->job;
        return MOONQ_OK;
    }
    return code == MOONQ_TIMEOUT ? error_set(error, MOONQ_TIMEOUT, "the job has not finished")
                                 : tracker_refuse_endless_wait(error);
}
