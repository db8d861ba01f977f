/* Delivers the outcomes of jobs to all who wait for them: futures, drains, and the callbacks that moonq_poll runs.
 * While nobody waits, a finished job costs one read. Any thread may call any of this. Times are OS time. */
#ifndef MOONQ_ENGINE_FUTURE_COMPLETIONS_H
#define MOONQ_ENGINE_FUTURE_COMPLETIONS_H

#include "base/ring.h"
#include "engine/env/env.h"
#include "engine/future/future.h"

/* A callback that reports something other than a job's outcome: that a job was stored, or how a reload went. */
struct status_callback {
    struct status_callback *next;
    moonq_status_callback function;
    moonq_enqueue_callback function_with_id; /* in place of `function` */
    void *user;
    char id[MOONQ_ID_SIZE];
    moonq_error status;
};

/* First in, first out. A zeroed list is empty. */
struct callback_list {
    struct status_callback *first;
    struct status_callback *last;
};

/* One wait for matching jobs to finish. The caller sets `filter`, and the rest is under the lock. */
struct drain {
    const moonq_filter *filter;
    struct drain *next;
    size_t finished;
    size_t awaited;
    bool workers_changed;
};

struct completions {
    struct engine_env *env;
    _Atomic bool listening;               /* whether `subscribed`, `drains` or `observer` is in use */
    alignas(CACHE_LINE) struct lock lock; /* guards all below */
    struct condition changed;
    struct id_table subscribed; /* by id: the futures that their job's record does not point to */
    moonq_future *first_due;    /* the futures whose callbacks the next poll runs */
    moonq_future *last_due;
    struct callback_list statuses;
    size_t due_count;             /* of futures and statuses */
    struct job_callback observer; /* see moonq_on_finish */
    struct ring observed;         /* the jobs that the observer has yet to see */
    _Atomic size_t unobserved;    /* how many were left out for lack of memory, which the next poll reports */
    bool observer_is_next;
    struct drain *drains;
    bool ends_waits; /* no worker can run a job, and none is expected to */
    int descriptor;  /* see moonq_fd; -1 until the host asks for it */
    bool raised;     /* the descriptor is readable */
};

void completions_close(struct completions *completions);

/* For free(), or NULL without memory. */
struct status_callback *status_callback_new(moonq_status_callback function, void *user);
/* Empties `from` onto the end of `to`. */
void callback_list_move(struct callback_list *from, struct callback_list *to);

/* ---- For the store and the workers ---- */

/* Tells all who wait for a job that has just finished. */
void completions_job_finished(struct completions *completions, const moonq_job *job);
/* Whether the host will be shown the outcome of this unfinished job. */
bool completions_is_watched(struct completions *completions, const moonq_job *job);
/* Makes drains count again, and wakes the host. */
void completions_workers_changed(struct completions *completions, bool ends_waits);
/* Makes the descriptor readable, so that the host looks at the runtime's health. */
void completions_wake_host(struct completions *completions);
/* Takes the callbacks, and has the next polls give them `status`. */
void completions_post(struct completions *completions, struct callback_list *callbacks, const moonq_error *status);

/* ---- For the host ---- */

void completions_observe(struct completions *completions, struct job_callback observer);
/* Returns the number of callbacks that it ran. It runs none that came due after it began. */
size_t completions_poll(struct completions *completions, int64_t budget_ns);
moonq_code completions_descriptor(struct completions *completions, int *descriptor, moonq_error *error);
void completions_close_descriptor(struct completions *completions);

void completions_add_drain(struct completions *completions, struct drain *drain);
void completions_remove_drain(struct completions *completions, struct drain *drain);
/* Waits until `count` matching jobs have finished since the last call, or the workers have changed. Gives MOONQ_TIMEOUT
 * at `until_ns`. If that is NEVER, it gives MOONQ_UNAVAILABLE while `ends_waits` is set. */
moonq_code completions_wait_for_drain(struct completions *completions, struct drain *drain, size_t count,
                                      int64_t until_ns);
/* Waits until the future has finished, and fails in the same ways. */
moonq_code completions_wait_for_future(struct completions *completions, moonq_future *future, int64_t until_ns);

/* ---- For futures that are subscribed to an id ---- */

/* Resolves the future when a job with its id finishes. */
void completions_subscribe(struct completions *completions, moonq_future *future);
/* Returns false if the future has been resolved already. */
bool completions_unsubscribe(struct completions *completions, moonq_future *future);
/* Subscribes the future to another id instead. */
void completions_redirect(struct completions *completions, moonq_future *future, struct job_id id);
/* Resolves the subscribers of a job that finished earlier. */
void completions_resolve_id(struct completions *completions, const moonq_job *job);
/* Appends the struct job_id of each subscribed future whose job the store has taken. */
void completions_list_stored(struct completions *completions, struct buffer *ids);
/* For a future that had finished before it got its callback. */
void completions_queue_callback(struct completions *completions, moonq_future *future);

/* The rest resolve futures for which the store will give no outcome. Each such future must have `sent`. */

/* `state` is rejected or closed. */
void completions_end(struct completions *completions, moonq_future *future, moonq_state state,
                     const moonq_error *reason);
/* As closed, because the future repeats a request whose job `keep` has dropped. */
void completions_end_dropped(struct completions *completions, moonq_future *future);
/* As closed: the subscribers of this id whose job the store had taken. */
void completions_end_stored(struct completions *completions, struct job_id id, const moonq_error *reason);
/* As closed: all that are left. */
void completions_end_all(struct completions *completions, const moonq_error *reason);

#endif
