/* Carries outcomes to those who wait for them: futures, drains, and the callbacks that a poll runs. While nobody
 * waits, a finished job costs one read. Any thread may call any of this. Times are real steady time. */
#ifndef MOONQ_ENGINE_TRACKER_H
#define MOONQ_ENGINE_TRACKER_H

#include "base/ring.h"
#include "core/filter.h"
#include "engine/future.h"
#include "engine/notice.h"
#include "os/sync.h"

#include <stdalign.h>

/* One wait for jobs to finish. The caller sets `filter`; the rest is under the tracker's lock. */
struct drain {
    const moonq_filter *filter;
    struct drain *next;
    size_t finished;
    size_t awaited;
    bool nudged;
};

struct tracker {
    _Atomic bool listening;               /* whether `following`, `drains` or `observer` is in use */
    alignas(CACHE_LINE) struct lock lock; /* guards all below */
    struct condition changed;
    struct id_table following; /* futures that their job's record does not point to */
    moonq_future *first_due;
    moonq_future *last_due;
    struct notices notices;
    size_t due_count; /* of futures and notices */
    struct listener observer;
    struct ring observed;      /* of jobs that the observer has yet to see */
    _Atomic size_t unobserved; /* how many found no room there, which the next poll tells */
    bool observer_is_next;
    struct drain *drains;
    bool stalled;
    int descriptor; /* -1 until someone asks for it */
    bool raised;
};

/* A zeroed tracker can be closed too. */
moonq_code tracker_open(struct tracker *tracker, moonq_error *error);
void tracker_close(struct tracker *tracker);

/* ---- From the store and the crew ---- */

/* Tells all who wait for a job that has just finished. */
void tracker_announce(struct tracker *tracker, const moonq_job *job);
/* Whether the host will be shown the outcome of this unfinished job. */
bool tracker_follows(struct tracker *tracker, const moonq_job *job);
/* Makes drains look again and raises the descriptor. While `stalled`, no worker can run a job. */
void tracker_nudge(struct tracker *tracker, bool stalled);

/* Raises the descriptor, so that the host looks at the runtime's health. */
void tracker_wake_host(struct tracker *tracker);

/* Takes the notices, and has the next polls deliver `outcome` to them. */
void tracker_post(struct tracker *tracker, struct notices *notices, const moonq_error *outcome);

/* ---- For the host ---- */

void tracker_observe(struct tracker *tracker, struct listener observer);
/* Returns the number of callbacks that it ran. It runs none that came due after it began. */
size_t tracker_poll(struct tracker *tracker, int64_t budget_ns);
moonq_code tracker_descriptor(struct tracker *tracker, int *descriptor, moonq_error *error);
void tracker_close_descriptor(struct tracker *tracker);

void tracker_add_drain(struct tracker *tracker, struct drain *drain);
void tracker_remove_drain(struct tracker *tracker, struct drain *drain);
/* Waits for a nudge, or until `count` matching jobs have finished since the last call. Gives MOONQ_TIMEOUT, or
 * MOONQ_UNAVAILABLE in place of a wait without limit while the workers are stalled. */
moonq_code tracker_await(struct tracker *tracker, struct drain *drain, size_t count, int64_t until_ns);
moonq_code tracker_refuse_endless_wait(moonq_error *error);

/* ---- For futures ---- */

/* Resolves the future when a job with its id finishes. */
void tracker_follow_id(struct tracker *tracker, moonq_future *future);
/* Undoes that, and returns false if it has happened already. */
bool tracker_unfollow_id(struct tracker *tracker, moonq_future *future);
/* Has it follow another id instead. */
void tracker_redirect(struct tracker *tracker, moonq_future *future, struct job_id id);
/* Resolves such a future, which was sent to a shared store and will hear no more, as rejected or closed. */
void tracker_end_unheard(struct tracker *tracker, moonq_future *future, moonq_state state, const moonq_error *reason);
/* Resolves such a future as closed, because it repeats a request whose job `keep` has dropped. It must have `sent`. */
void tracker_end_dropped(struct tracker *tracker, moonq_future *future);
/* Resolves all that are left of those as closed. */
void tracker_end_unfinished(struct tracker *tracker, const moonq_error *reason);
/* Appends the struct job_id of each such future whose job the store has taken. */
void tracker_list_stored(struct tracker *tracker, struct buffer *ids);
/* Resolves those of them that follow this id as closed. */
void tracker_end_stored(struct tracker *tracker, struct job_id id, const moonq_error *reason);
/* Resolves those who follow the id of a job that finished earlier. */
void tracker_resolve_id(struct tracker *tracker, const moonq_job *job);
void tracker_queue_callback(struct tracker *tracker, moonq_future *future);
/* Waits for `holds` to be true of `subject`, and fails as tracker_await does. */
moonq_code tracker_wait_until(struct tracker *tracker, bool (*holds)(const void *subject), const void *subject,
                              int64_t until_ns);

#endif
