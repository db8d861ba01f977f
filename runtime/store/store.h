/* Where jobs live. The engine knows a store by this interface alone, and spec/c/conformance holds every store to it.
 *
 * No method blocks, and any thread may call any. `exchange` and `query` complete by calling the request's `done`,
 * outside the store's locks, on any thread, possibly before they return. Until then the request, and all that it
 * points to, stays alive and untouched.
 *
 * A shared store serves puts and queries in the order in which they came, with three exceptions. While it cannot write,
 * it may answer a query that does not count. Whatever does not depend on a long request, such as a running job's own,
 * may go beside it. A server that is down need not hold up requests for the others. It completes them one at a time,
 * and writes `error` just before `done`, so that several requests can point to one.
 *
 * Long work goes in short chunks, and a lease's renewal never waits for more than one. store.timeout is how long the
 * store may make no progress; it does not bound a request that is large or waits behind others. What follows from a
 * settle, such as a long cascade of failures, may go on after its batch is done. */
#ifndef MOONQ_STORE_STORE_H
#define MOONQ_STORE_STORE_H

#include "core/child_record.h"
#include "core/decision.h"
#include "core/filter.h"
#include "os/clock.h"
#include "store/features.h"

/* A request that waits for a store's thread. */
struct store_errand {
    /* Whether to wait for an unavailable store until it winds down, rather than for store.timeout. */
    bool patient;

    /* The store's own. */
    bool is_query;
    bool is_late;
    bool is_prepared;
    bool may_be_done;
    bool goes_alone;
    struct store_errand *next;
    int64_t arrived_ns;
    int64_t serial;
    int64_t looked_at; /* by a browse */
    moonq_error *refusal;
};

/* ---- The work of jobs ---- */

/* One firing of a schedule. Its put is stored only if the tick is later than the schedule's last. */
struct store_tick {
    const char *schedule;
    int64_t wall_ns;
    bool overlaps; /* otherwise it is passed over while the last tick's job is unfinished */
};

/* A job with a digest has an idempotency key, which is known by the job's own id. In the same step as the put, the
 * store records the digest and the put's final `id` for it. The record counts for as long as the job with that `id` is
 * stored, and until `remember_ns` after both the put and that job's end.
 *
 * Any number of keys may lead to one job, so its end updates only the record under its own id. If it has none when a
 * put joins it, it gets one with a digest of 0. Records that do not count are deleted a few at a time. */
struct store_put {
    moonq_job *job; /* the store's if the puts succeed. A shared store only releases it. */
    /* 0, or the token of the attempt that makes it. Such a job is accepted even while the store winds down, but not
     * once its parent is cancelled or lost: it would escape a cancel by tag. */
    uint64_t parent;
    /* NULL, or the key under which this put and its final `id` are recorded with the parent, in the same step. Every
     * put of a batch has one, or none has, and all are inside a step or outside. Records last as long as the parent's
     * steps. */
    const struct child_key *child_key;
    bool leave_room;
    bool is_sent;   /* the store's own */
    bool may_exist; /* the caller chose the id */
    bool watched;   /* a shared store is to announce its end here, whichever process brings that about */

    /* These are only for a put that has a flow, a tick or `may_exist`. */
    bool existed;  /* out: it was dropped, because its id or its unique key was taken or its tick was not due */
    bool replaces; /* out: its payload went to the job that holds the key, which starts afresh but stays due then */
    /* out: it has taken the key from a holder that is running or reserved, and is blocked until that has ended. Should
     * it end first, the key goes back. */
    bool supersedes;
    bool has_new_key;    /* out: it has an idempotency key that is yet to be recorded */
    bool is_gone;        /* out, if it is watched: its key is remembered, but `keep` has dropped the job */
    struct job_id id;    /* out: its own, or that job's */
    moonq_job *existing; /* out, if it is watched: that job, to release. A shared store gives only a finished one. */
    const moonq_job **outcomes; /* NULL, or for each dependency its finished record where the caller has that */
    size_t outcome_count;
    const struct store_tick *tick; /* may be NULL */
};

/* The right to run a job. The engine provides the memory, which must not move between the claim and its settle.
 * Until then it may read the job, apart from `state`, `report` and what the store marks as its own. */
struct store_claim {
    moonq_job *job; /* NULL when nothing is held */
    uint64_t token; /* never reused; every change to a running job is conditional on it */
    /* Raised by the store, which then signals STORE_CLAIM_REVOKED. The claim must still be settled. */
    _Atomic bool cancelled;
    _Atomic bool lost;

    bool reserved; /* it was prefetched, and the store has not been told of its start */
    /* Set by the engine in a claim that came too late to start, and which it sends among the running to ask again. The
     * store then sets `is_paused` if its queue is, and has raised `cancelled` or `lost` before the batch is done. */
    bool needs_confirmation;
    bool is_paused;
    /* out of a batch that has it among the running: its server was not reached, so nothing above was done for it. */
    bool was_not_renewed;
    bool is_first_start; /* this attempt gave the job its `started_ns` */
    uint32_t deaths;     /* of processes that held the job */
    const char *damage;  /* NULL, or the part of the stored job that could not be read */

    /* The store's own. */
    struct store_claim *previous, *next, *next_cancelled;
    union {
        int64_t place;
        struct letter *letter;
    };
    int stage;
    bool has_successor; /* its server has said that `replace` has taken its key */
};

/* A job whose claim was cancelled ends as cancelled, whatever the verdict. The store takes `report` and
 * `failure_job` unless the whole batch fails. */
struct store_settle {
    struct store_claim *claim;
    struct decision decision;
    struct job_result *report; /* without one, a job that is not done keeps its last error */
    moonq_job *failure_job;    /* NULL, or a job to put in the same step if this one fails. It ignores capacity. */
    bool refused;              /* out: the claim was no longer held */
    /* out: another job has taken its unique key by `replace`, so where it would wait again, it ends as cancelled */
    bool is_superseded;
    /* out: its server was not reached, though others were. The store has taken nothing, and it must be sent again. */
    bool is_postponed;
};

struct store_progress {
    uint64_t token;
    struct progress *progress; /* the store's in every case */
};

/* Applied in the order of its fields. */
struct store_batch {
    struct instant now; /* the store may move it on, if it was held up */

    struct store_put *puts; /* all or none */
    size_t put_count;
    moonq_code put_code; /* out */
    moonq_error *error;  /* out, or NULL: why the batch failed, or else why the puts were refused */

    const struct store_holdings *holdings; /* NULL, or news for a shared store */

    struct store_progress *progress;
    size_t progress_count;

    struct store_settle *settles;
    size_t settle_count;

    struct store_claim **claims;
    size_t claims_wanted;
    size_t prefetch; /* how many of the last of those are only to be reserved. The others start an attempt. */
    /* If not 0, the engine starts the jobs that this batch claims or confirms within this long of sending it, or else
     * not at all. The store remembers until when that may be, for `start_wait_ns`. */
    int64_t start_window_ns;
    size_t claim_count;  /* out */
    bool more_ready;     /* out, if claims were wanted: another claim might succeed now */
    bool ran_dry;        /* out, likewise: the claims took the last job that was at hand */
    int64_t next_due_ns; /* out, likewise: the steady time at which one might, or NEVER */

    moonq_code code; /* out: the store could not be reached, and the batch may be sent again. `put_code` says so too. */
    bool hopeless;   /* out: it never will be */

    void (*done)(struct store_batch *batch);
    struct store_errand errand;
};

struct store_holdings {
    size_t workers;               /* that this process has */
    struct store_claim **running; /* their leases are renewed, and those that were reserved have started */
    size_t running_count;
};

/* ---- Inspection and control ---- */

enum store_action {
    STORE_LIST,             /* fills `jobs` with the oldest `limit` matches after `position`, or all for 0 */
    STORE_BROWSE,           /* fills `jobs` with up to `limit` matches after `bookmark`; see there */
    STORE_COUNT_UNFINISHED, /* counts the matches that are not in a final state */
    STORE_TALLY,            /* fills `tally` */
    STORE_READ_INPUTS,      /* appends, for the claim with `token`, its job's inputs (core/inputs.h) */
    STORE_READ_STEP,        /* appends the value of its job's step `name`, or gives MOONQ_NOT_FOUND */
    STORE_READ_CHILDREN,    /* appends all of its job's child records, in any order */
    STORE_WRITE_STEP,       /* keeps `value` as its step `name`, until the job is done, cancelled or gone */
    STORE_ENROL_SCHEDULE,   /* sets `wall_ns` to the time after which the ticks of schedule `name` have not been dealt
                               with */
    STORE_CANCEL,           /* cancels and counts the unfinished matches */
    STORE_RETRY,            /* makes the failed matches ready again, and counts them; see `key_conflicts` */
    STORE_PURGE, /* deletes and counts the matches that are not running; those that wait are cancelled first */
    STORE_PAUSE, /* of `queue` */
    STORE_RESUME
};

/* A place among the jobs of one state, in terms that only their store knows. Zero comes before them all, and any other
 * value is safe.
 *
 * A browse has a filter with a state and no id, and a limit. Its cost does not grow with the store: it looks at no more
 * than BROWSE_REACH jobs, and so may find few or none before it is over. Finished jobs come newest first, scheduled
 * ones soonest first, and ready ones queue by queue in the order in which they would start.
 *
 * A job that stays in its state is not missed, whatever others do between two pages, but it may then come twice. On
 * Redis, that does not hold for a ready job that is being prefetched or given back. */
struct page_cursor {
    int64_t parts[4];
};

enum { BROWSE_REACH = 5000 };

struct queue_tally {
    uint64_t jobs[STATE_COUNT];
    int64_t oldest_ready_ns; /* if ages are wanted: when the longest waiting ready job was due. 0 without one. */
    bool paused;
    const struct queue *queue; /* set for an unlisted one */
};

/* A job that an operator retries counts as submitted again, so that no counter ever falls. */
struct store_tally {
    uint64_t submitted;
    uint64_t succeeded;
    uint64_t failed;
    uint64_t cancelled;
    uint64_t retried;
    uint64_t dropped;             /* failed jobs that `keep.failed` has deleted */
    uint64_t other_workers;       /* of the other processes that share the store */
    struct queue_tally *queues;   /* the caller's, one for each queue of the catalog */
    struct queue_tally *unlisted; /* for free(): the queues that have jobs and are not in the catalog */
    size_t unlisted_count;
    bool is_troubled; /* it has answered without its server, which is failing */
};

struct store_query {
    enum store_action action;
    struct instant now;
    const moonq_filter *filter;
    const struct queue *queue;
    size_t limit;
    size_t heaviest;             /* 0, or a list or browse ends early once `weight` has reached this */
    size_t weight;               /* grows by the bytes of each job that is listed */
    bool recalls;                /* a list by id also finds the record that is held for a `unique_for` */
    struct list_cursor position; /* moved on past the last job that was listed */
    struct page_cursor bookmark; /* likewise, past the last that was looked at */
    struct store_tally *tally;
    bool wants_ages; /* in that */
    uint64_t token;
    const char *name;
    struct buffer *value; /* reading gives MOONQ_FULL once it has passed `limit` bytes */
    int64_t fingerprint;  /* of a schedule. A new one has no ticks before now. */
    int64_t wall_ns;

    moonq_code code;    /* out: a filter with an id gives MOONQ_NOT_FOUND if there is no such job */
    moonq_error *error; /* out, or NULL */
    size_t count;       /* out */
    moonq_job **jobs;   /* out: snapshots and then NULL. The caller releases them and frees the array. */
    int64_t digest;     /* out, if it `recalls`: 0, or that of the idempotency key with this id, whatever `code` is */
    bool is_over;       /* out: a browse has come to its end */
    /* out: after a cancel, purge or pause, how long a job that it concerns may still be started by a process that has
     * claimed it and not yet heard. 0 if none of them is claimed. */
    int64_t start_wait_ns;
    /* out: how many matches a retry has left failed, because an unfinished job holds their unique key, and the holder
     * of one such key. They are not in `count`. */
    size_t key_conflicts;
    struct job_id key_holder;

    void (*done)(struct store_query *query);
    struct store_errand errand;
};

/* ---- Events ---- */

enum store_signal {
    STORE_WORK_ARRIVED, /* a claim might succeed, or report an earlier `next_due_ns` */
    STORE_CLAIM_REVOKED,
    STORE_RUINED,           /* every request will fail from now on */
    STORE_NOTHING_TO_START, /* while winding down */
    STORE_WOUND_DOWN        /* nothing is left to start and no claim is held */
};

/* The store may hold its locks while it calls these, so they must not call back into it. */
struct store_listener {
    void *context;
    void (*signal)(void *context, enum store_signal signal);
    /* Once each time that this process ends a job or a watched one ends, before a query of this process can see that.
     * Retain the job to keep it. */
    void (*finished)(void *context, moonq_job *job);
    /* NULL, or gives the on_failure job, if any, for one that the store itself has just failed. */
    moonq_job *(*failure_job)(void *context, const moonq_job *failed);
    /* NULL, or writes to the runtime's log. */
    void (*log)(void *context, moonq_level level, const char *message);
    /* NULL, or hears that this process has deleted that many failed jobs because of `keep.failed`. */
    void (*dropped)(void *context, uint64_t count);
    /* NULL, or appends the struct job_id of each job that the store has accepted and that a future still waits for. */
    void (*list_watched)(void *context, struct buffer *ids);
    /* NULL, or hears that the server no longer has such a job, and will never tell of its end. */
    void (*vanished)(void *context, struct job_id id);
};

/* ---- The store ---- */

struct store {
    void (*exchange)(struct store *store, struct store_batch *batch);
    void (*query)(struct store *store, struct store_query *query);
    /* Refuses jobs from outside from now on, and hands out no job after `until`. A store that dies with the process
     * first works off its ready jobs and their retries, and cancels the rest; a shared one hands out no more. A later
     * call can only bring `until` forward. */
    void (*wind_down)(struct store *store, struct instant now, struct instant until);
    /* No request may be open. Only a shared store may have claims held, which then run out. */
    void (*close)(struct store *store);

    bool is_shared;         /* it does I/O, outlives the process, and other processes use it too */
    bool completes_at_once; /* every batch is done when `exchange` returns */
    unsigned lacking;       /* features, which it refuses as unsupported */
    size_t window;          /* the most jobs that are worth prefetching from it */
    /* The real steady time at which a shared store last finished a chunk of work, or had a reply. Callers go on waiting
     * for as long as this moves. */
    _Atomic int64_t progressed_ns;
};

static inline void store_note_progress(struct store *store) {
    atomic_store(&store->progressed_ns, os_monotonic_ns());
}

/* What the pointers lead to outlives the store. */
struct store_setup {
    const struct settings *settings;
    struct catalog *catalog;
    struct clock *clock;
    struct pool *pool;
    struct store_listener listener;
};

typedef moonq_code (*store_opener)(const struct store_setup *setup, struct store **store, moonq_error *error);

#endif
