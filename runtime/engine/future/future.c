#include "engine/future/future.h"

#include "engine/future/completions.h"

moonq_future *future_new(struct completions *completions) {
    moonq_future *future = malloc(sizeof *future);
    if (future) {
        *future = (moonq_future){.completions = completions, .flags = FUTURE_HELD, .wakeup = -1};
        atomic_fetch_add(&completions->env->catalog_references, 1);
    }
    return future;
}

/* A job on a shared store may never end, so a future that nobody can see any more is unsubscribed. */
static void drop_flag(moonq_future *future, unsigned flag) {
    if (future->sent && (atomic_load(&future->flags) & ~(unsigned)FUTURE_AWAITED) == flag &&
        completions_unsubscribe(future->completions, future)) {
        atomic_fetch_or(&future->flags, FUTURE_FINISHED);
    }
    future_clear_flags(future, flag);
}

void future_release(moonq_future *future) {
    struct engine_env *env = future->completions->env;
    if (future->wakeup >= 0) {
        future_signal(future, -1);
    }
    drop_flag(future, FUTURE_HELD);
    env_release_catalog(env);
}

void future_begin_sending(moonq_future *future, struct pending_enqueue *pending, const moonq_job *job) {
    future->sent = job_retain(job);
    future->pending = pending;
    atomic_fetch_or(&future->flags, FUTURE_SENDING);
    completions_subscribe(future->completions, future);
}

void future_end_sending(moonq_future *future) {
    drop_flag(future, FUTURE_SENDING);
}

struct job_id future_id(const moonq_future *future) {
    struct lock *lock = &future->completions->lock;
    if (!future->sent || env_is_inherited(future->completions->env)) {
        return future->entry.id;
    }
    lock_acquire(lock);
    struct job_id id = future->entry.id;
    lock_release(lock);
    return id;
}

moonq_code future_rejection(const moonq_future *future, moonq_error *error) {
    if (!future_is_finished(future) || future->job->state != MOONQ_STATE_REJECTED) {
        return MOONQ_OK;
    }
    const struct job_result *result = future->job->result;
    return error_set(error, result ? result->refusal : MOONQ_NO_MEMORY, "%s",
                     result ? result->message.data : "rejected");
}

moonq_code future_on_finish(moonq_future *future, struct job_callback callback, moonq_error *error) {
    if (atomic_fetch_or(&future->flags, FUTURE_CALLBACK_CLAIMED) & FUTURE_CALLBACK_CLAIMED) {
        return error_set(error, MOONQ_CONFLICT, "the future has a callback already");
    }
    future->callback = callback;
    if (atomic_fetch_add(&future->flags, FUTURE_CALLBACK_SET) & FUTURE_FINISHED) {
        completions_queue_callback(future->completions, future);
    }
    return MOONQ_OK;
}

/* An awaited future is resolved under the lock, so the wakeup cannot be missed. */
void future_signal(moonq_future *future, int wakeup) {
    struct lock *lock = &future->completions->lock;
    lock_acquire(lock);
    future->wakeup = wakeup;
    if (wakeup >= 0 && (atomic_fetch_or(&future->flags, FUTURE_AWAITED) & FUTURE_FINISHED)) {
        platform_wakeup_signal(wakeup);
    }
    lock_release(lock);
}
