/* A future gives one job's outcome to the host that submitted the job. Any thread may call any of this.
 *
 * The submitter and the worker meet in the future's atomic `flags`. They take the lock of the completions only to queue
 * a callback or to wait. future.c is the submitter's side, and completions.c resolves futures. */
#ifndef MOONQ_ENGINE_FUTURE_FUTURE_H
#define MOONQ_ENGINE_FUTURE_FUTURE_H

#include "core/job.h"

#include <stdlib.h>

struct job_callback {
    moonq_callback function;
    void *user;
};

enum future_flag {
    FUTURE_HELD = 1, /* the host has not released it */
    FUTURE_FINISHED = 2,
    FUTURE_AWAITED = 4,          /* a thread or a descriptor must be woken */
    FUTURE_CALLBACK_CLAIMED = 8, /* `callback` is being written, or is in use */
    FUTURE_CALLBACK_SET = 16,
    FUTURE_SENDING = 32, /* a shared store has yet to say whether it has taken the job */
};

/* It lives until its job has finished, its callback has run and the host has released it. */
struct moonq_future {
    struct id_entry entry;
    struct completions *completions;
    _Atomic unsigned flags;
    int wakeup;           /* an eventfd to signal, or -1; changed under the lock of the completions */
    const moonq_job *job; /* the outcome */
    struct job_callback callback;
    moonq_future *next_due; /* under the lock of the completions */

    /* For a shared store. */
    moonq_job *sent;                 /* the job as it was submitted, for an outcome that the store does not give */
    struct pending_enqueue *pending; /* under the send buffer's lock; NULL once the store has answered */
};

/* A future that the caller holds, or NULL without memory. */
moonq_future *future_new(struct completions *completions);
void future_release(moonq_future *future);

/* The first subscribes the future to its id. Until the second, the future stays alive for the send buffer. */
void future_begin_sending(moonq_future *future, struct pending_enqueue *pending, const moonq_job *job);
void future_end_sending(moonq_future *future);
/* Gives the reason if the store has rejected the job, and otherwise MOONQ_OK. */
moonq_code future_rejection(const moonq_future *future, moonq_error *error);

/* A unique job's id can change until a shared store has answered. */
struct job_id future_id(const moonq_future *future);
/* See moonq_future_on_finish and moonq_future_signal. */
moonq_code future_on_finish(moonq_future *future, struct job_callback callback, moonq_error *error);
void future_signal(moonq_future *future, int wakeup);

static inline bool future_is_finished(const moonq_future *future) {
    return atomic_load(&future->flags) & FUTURE_FINISHED;
}

/* Whether the host can still be shown the outcome. */
static inline bool future_is_wanted(const moonq_future *future) {
    return atomic_load(&future->flags) & (FUTURE_HELD | FUTURE_CALLBACK_CLAIMED);
}

/* Call it with the new flags after every change. The change that leaves nothing to happen frees the future. */
static inline void future_free_if_unused(moonq_future *future, unsigned flags) {
    if ((flags & ~(unsigned)FUTURE_AWAITED) == FUTURE_FINISHED) {
        job_release(future->job);
        job_release(future->sent);
        free(future);
    }
}

static inline void future_clear_flags(moonq_future *future, unsigned flags) {
    future_free_if_unused(future, atomic_fetch_and(&future->flags, ~flags) & ~flags);
}

#endif
