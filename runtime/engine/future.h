/* One job's outcome, for the host that submitted it. Any thread may call any of this.
 *
 * The submitter and the worker meet in one atomic word of the future's own, and take the tracker's lock only to queue
 * a callback or to wait. */
#ifndef MOONQ_ENGINE_FUTURE_H
#define MOONQ_ENGINE_FUTURE_H

#include "core/job.h"

struct engine;
struct parcel;

struct listener {
    moonq_callback callback;
    void *user;
};

/* It lives until its job has finished, its callback has run and the host has released it. */
struct moonq_future {
    struct id_entry entry;
    struct engine *engine;
    _Atomic unsigned flags;
    int wakeup; /* an eventfd to raise, or -1. It is changed under the tracker's lock. */
    const moonq_job *job;
    struct listener listener;
    moonq_future *next_due; /* under the tracker's lock */

    /* On a shared store. */
    moonq_job *sent;       /* the job as it was submitted, for an outcome that the store does not give */
    struct parcel *parcel; /* under the outbox's lock; NULL once the store has answered */
};

/* A future that the caller holds, or NULL without memory. */
moonq_future *future_new(struct engine *engine);
void future_release(moonq_future *future);
/* For a future whose job was refused, and which nothing else refers to. */
void future_discard(moonq_future *future);

/* Between these two it follows its id, and stays alive for the outbox. */
void future_begin_sending(moonq_future *future, struct parcel *parcel, const moonq_job *job);
void future_end_sending(moonq_future *future);
/* Leaves `outcome` alone unless the store has rejected the job. */
void future_describe_rejection(const moonq_future *future, moonq_error *outcome);

/* A unique job's can change until a shared store has answered. */
struct job_id future_id(const moonq_future *future);

bool future_is_finished(const moonq_future *future);
/* Whether a shared store has yet to say that it has taken the job. */
bool future_is_sending(const moonq_future *future);

/* Gives the future its outcome, once. Returns whether its callback is now due; if not, the caller must not touch it
 * again. `*awaited` says whether to wake those who wait. */
bool future_resolve(moonq_future *future, const moonq_job *job, bool *awaited);

/* Does the same if nobody waits and no callback is set, and otherwise returns false, having done nothing. */
bool future_resolve_quietly(moonq_future *future, const moonq_job *job);

/* Whether the host can still be shown the outcome. */
bool future_is_wanted(const moonq_future *future);

moonq_code future_on_finish(moonq_future *future, struct listener listener, moonq_error *error);
/* Runs the callback of a future that the tracker has taken off its list. */
void future_call_back(moonq_future *future);

void future_signal(moonq_future *future, int wakeup);
moonq_code future_wait(moonq_future *future, int64_t timeout_ns, const moonq_job **job, moonq_error *error);

#endif
