/* What the files of the memory store share. Every function here is called with the store's lock held.
 *
 * The store owns one reference to each job, which the ring, heap or claim where the job is borrows. A job
 * that leaves from the middle stays behind as a tombstone with a reference of its own, until it surfaces or the
 * tombstones outnumber the living. So no job needs to know its place. */
#ifndef MOONQ_STORE_MEMORY_STATE_H
#define MOONQ_STORE_MEMORY_STATE_H

#include "base/heap.h"
#include "core/name_table.h"
#include "core/wrr.h"
#include "store/dedupe.h"
#include "store/memory/inbox.h"
#include "store/page.h"

enum mark {
    MARK_RETRYING = 1, /* it waits for a retry, which a shutdown still works off */
    MARK_FORGOTTEN = 2 /* it has left the store */
};

/* One queue. */
struct lane {
    struct wrr_entry share;
    struct ring plain;   /* ready jobs of priority 0 */
    uint64_t first_turn; /* the number by which a bookmark knows the first of those. A job's never falls. */
    struct heap ranked;  /* the other ready jobs, highest priority first */
    bool served;
    bool is_barred; /* a long cancel or purge has yet to reach some of its jobs */
    struct queue_stats stats;
    bool is_limited; /* by either of the next two */
    int64_t concurrency;
    struct rate rate;
    struct heap starts; /* the steady times of those within the rate's period */
    const char *name;
};

/* The finished jobs of one state, oldest first. */
struct archive {
    struct ring jobs;
    uint64_t first_turn; /* the number by which a bookmark knows the first of those. A job's never rises. */
    size_t living;
    uint64_t bytes; /* of the living */
    struct keep keep;
};

struct memory_store {
    struct store interface;
    struct store_listener listener;
    struct clock *clock;
    struct pool *pool;
    struct inbox inbox;

    alignas(CACHE_LINE) struct lock lock; /* guards all below */
    struct instant now;                   /* of the request that holds the lock */
    bool is_on_break;                     /* see breaks.c */
    size_t work_done;                     /* likewise */
    int64_t next_break_ns;                /* likewise */
    size_t incoming_count;                /* of a batch that is being admitted, which has room among the timers */
    struct ring arrivals;                 /* collected from the inbox and not yet placed */
    struct id_table index;                /* empty until the first request that needs it, which many hosts never make */
    bool indexed;
    struct lane *lanes;
    size_t lane_count;
    bool has_rates;
    struct heap timers; /* scheduled jobs by steady time. It has room for the running and blocked. */
    size_t scheduled_count;
    struct claim_list claims;
    uint64_t last_token;
    struct archive archives[STATE_COUNT - MOONQ_STATE_DONE];
    bool holds_archive; /* nothing is trimmed for now */
    struct store_stats totals;
    struct pool_returns returns;
    struct id_table bonds; /* see bonds.h */
    struct bond *first_ended, *last_ended;
    size_t blocked_count;
    struct bond *first_blocked, *last_blocked;
    uint64_t last_blocked_turn;
    struct name_table key_lines;
    struct name_table unique_keys;
    struct heap key_expiries;
    struct id_table finished_holders; /* of unique keys that linger */
    struct id_table idempotency_keys;
    struct heap idempotency_checks; /* each of those, by the steady time at which to see whether it can go */
    struct ring schedules;
    bool is_shutting_down;
    struct instant last_start; /* while winding down */
};

static inline struct lane *lane_of(const struct memory_store *store, const moonq_job *job) {
    return &store->lanes[job->queue->index];
}

static inline void set_state(struct memory_store *store, moonq_job *job, moonq_state state) {
    uint64_t *jobs = lane_of(store, job)->stats.jobs;
    jobs[job->state]--;
    jobs[state]++;
    job->state = (uint8_t)state;
}

static inline void signal_listener(const struct memory_store *store, enum store_signal signal) {
    store->listener.signal(store->listener.context, signal);
}

/* ---- breaks.c ---- */

/* A request with no more items than this never takes one. */
enum { MOST_WITHOUT_BREAK = 1024 };

/* Counts one item of long work, and now and then lets go of the lock for a moment. */
void break_if_due(struct memory_store *store);
/* Calls `work`, which must not touch the store, without the lock. */
void break_for(struct memory_store *store, void (*work)(void *data), void *data);
/* Returns once no other thread is in the middle of long work. It lets go of the lock meanwhile. */
void await_long_work(struct memory_store *store);

/* ---- waiting.c ---- */

/* Makes sure that this many more jobs can be placed, if need be among the timers. */
bool waiting_reserve_timers(struct memory_store *store, size_t count);
/* Enters a job that the inbox has only counted, after waiting_reserve_timers. `outcomes` is a put's. */
void waiting_admit_directly(struct memory_store *store, moonq_job *job, const moonq_job **outcomes);
/* Enters an on_failure job, whatever the capacity. Its parent must just have left the running or the blocked. */
void waiting_admit_follow_up(struct memory_store *store, moonq_job *job);
/* Lets a blocked job wait for its time and its turn. */
void waiting_unblock(struct memory_store *store, moonq_job *job);
/* Admits all that the inbox holds, and readies the scheduled jobs that are due. */
void waiting_catch_up(struct memory_store *store);
/* Makes a job that was running wait until its `due_ns`. */
void waiting_schedule(struct memory_store *store, moonq_job *job);
/* Takes out the job whose turn it is, or gives NULL. */
moonq_job *waiting_take(struct memory_store *store);
/* Whether a job that has been admitted can start now. */
bool waiting_can_start(struct memory_store *store);
/* Whether any is left that might start, now or later. */
bool waiting_has_any(const struct memory_store *store);
int64_t waiting_next_due_ns(const struct memory_store *store);
/* Since when the lane's longest waiting ready job has been due, or 0. */
int64_t waiting_oldest_ready_ns(struct lane *lane);
void waiting_cancel(struct memory_store *store, moonq_job *job);
/* Whether a store that is winding down will never start this waiting job. */
bool waiting_is_hopeless(const struct memory_store *store, const moonq_job *job);
void waiting_close(struct memory_store *store);

/* ---- archive.c ---- */

bool archive_open(struct memory_store *store, const struct settings *settings);
/* Gives a job that no ring, heap or claim borrows any more its final state, and announces it. */
void archive_finish(struct memory_store *store, moonq_job *job, moonq_state state);
/* Drops a finished job ahead of its turn. */
void archive_forget(struct memory_store *store, moonq_job *job);
/* Drops what has grown too old to keep. */
void archive_trim(struct memory_store *store);
void archive_close(struct memory_store *store);

/* ---- bonds.c ---- */

/* Ties a blocked job to what it waits for, and unblocks or fails it if that is settled already. */
void bonds_tie(struct memory_store *store, moonq_job *job, const moonq_job **outcomes);
/* Notes that a job has finished. What follows from that waits for bonds_release, so that it needs no recursion. */
void bonds_note_end(struct memory_store *store, moonq_job *job);
void bonds_release(struct memory_store *store);
/* For a retry: what a failed job has gathered goes to its fresh copy. */
void bonds_hand_on(struct memory_store *store, moonq_job *fresh);
/* Drops its child records too. */
void bonds_drop_steps(struct memory_store *store, const moonq_job *job);
void bonds_forget(struct memory_store *store, const moonq_job *job);
void bonds_browse_blocked(const struct memory_store *store, struct page *page);
void bonds_close(struct memory_store *store);

/* ---- attempts.c ---- */

/* Makes room for the records of a batch of children, so that appending them cannot fail. */
moonq_code bonds_reserve_children(struct memory_store *store, const struct store_enqueue *enqueue,
                                  struct buffer **records);
/* For a snooze. */
void bonds_drop_plain_children(struct memory_store *store, const moonq_job *job);
/* Reads inputs, a step or children. */
moonq_code bonds_read(struct memory_store *store, struct store_read *read);
moonq_code bonds_write_step(struct memory_store *store, struct store_command *command);

/* ---- unique.c ---- */

bool unique_find_holder(void *store, const struct queue *queue, const char *unique, struct unique_owner *holder);
/* These four are for a job that has a unique key. Taking it fails only without memory, and says whether the job must
 * wait for the one that it has replaced. */
bool unique_take(struct memory_store *store, const moonq_job *job, bool *must_wait);
bool unique_is_superseded(const struct memory_store *store, const moonq_job *job);
void unique_note_end(struct memory_store *store, const moonq_job *job);
void unique_let_go(struct memory_store *store, const moonq_job *job);
/* The record of a finished job that still holds its key, whatever `keep` says. NULL if there is none. */
moonq_job *unique_recall(const struct memory_store *store, struct job_id id);
void unique_expire(struct memory_store *store);
void unique_close(struct memory_store *store);

/* ---- idempotency.c ---- */

int64_t idempotency_find(void *store, struct job_id id, struct job_id *job);
/* These two are for a put that `has_new_key`. The first fails only without memory, and then the second cannot. */
bool idempotency_reserve(struct memory_store *store, const struct enqueue_item *put);
void idempotency_record(struct memory_store *store, const struct enqueue_item *put);
void idempotency_note_end(struct memory_store *store, const moonq_job *job);
/* Looks at enough keys to keep up with `item_count` new ones, and to gain on any backlog. */
void idempotency_trim(struct memory_store *store, size_t item_count);
void idempotency_close(struct memory_store *store);

/* ---- ticks.c ---- */

moonq_code ticks_enrol(struct memory_store *store, struct store_command *command);
bool ticks_is_due(void *store, const struct store_tick *tick);
void ticks_record(struct memory_store *store, const struct enqueue_item *put);
void ticks_close(struct memory_store *store);

/* ---- index.c ---- */

/* Enters every job into the index, which is kept up from then on. */
void index_build(struct memory_store *store);

/* NULL if the index, which must have been built, has no such job. */
static inline moonq_job *index_find(const struct memory_store *store, struct job_id id) {
    return (moonq_job *)id_table_find(&store->index, id);
}

/* ---- browse.c ---- */

moonq_code browse_answer(const struct memory_store *store, struct store_read *read);
/* Shows the page a job or a tombstone. `cursor` is the place behind it. */
void browse_offer(struct page *page, moonq_job *job, struct page_cursor cursor);

/* ---- orders.c ---- */

/* Running jobs go first, so that the children which they have made by then are found among the waiting ones. */
void orders_cancel_running(struct memory_store *store, const moonq_filter *filter);
/* Cancels, retries or purges the matches. */
moonq_code orders_apply(struct memory_store *store, const struct ring *matches, struct store_command *command);

/* ---- query.c ---- */

moonq_code query_read(struct memory_store *store, struct store_read *read);
moonq_code query_command(struct memory_store *store, struct store_command *command);
/* Cancels every waiting job for which waiting_is_hopeless holds. */
void query_cancel_hopeless(struct memory_store *store);

#endif
