/* The prefetcher's state: the claims that this process holds, in a list for each stage. A claim usually moves from
 * `spare` through `waiting`, `running` and `ended` to the sync's `ended`, and back to `spare`. Times are OS time, and
 * every function here needs the lock. */
#ifndef MOONQ_ENGINE_PREFETCH_HELD_CLAIMS_H
#define MOONQ_ENGINE_PREFETCH_HELD_CLAIMS_H

#include "engine/prefetch/prefetcher.h"

#include <sys/queue.h>

/* A job that has not started this long after it arrived is given back, so that slow jobs are not hoarded. */
#define PREFETCH_TTL_NS (50 * MOONQ_MILLISECOND)
/* In the average of how long jobs take, any longer job counts as this long. */
#define SLOW_JOB_NS (2 * PREFETCH_TTL_NS)

struct held_claim {
    struct store_claim claim;
    TAILQ_ENTRY(held_claim) link;
    struct store_claim *worker_claim; /* the worker's copy, while the job runs */
    int64_t since_ns;                 /* when it joined its list */
    int64_t leased_until_ns;
    int64_t start_by_ns;       /* the end of its start window */
    struct progress *progress; /* not yet sent to the store */
    struct store_ack ack;
};

/* Oldest first. */
struct held_list {
    TAILQ_HEAD(, held_claim) list;
    size_t count;
};

/* The sync that is in flight, or was last. Each array has `capacity` elements. */
struct sync_batch {
    struct store_sync sync;
    struct store_renewals renewals;
    moonq_error error;
    struct held_list ended;
    struct held_list unconfirmed;
    struct store_claim **claims;
    struct store_claim **running;
    struct store_ack *acks;
    struct store_progress *progress;
    size_t capacity;
    int64_t sent_ns;
    int64_t replied_ns; /* 0 until the reply has come; always under the lock */
};

struct prefetcher {
    struct store interface;
    struct engine_env *env;
    struct completions *completions;
    void (*notify)(struct engine_env *env, enum store_signal signal);
    struct store *store; /* the shared store */
    pthread_t thread;
    struct event wakeup;
    _Atomic size_t workers;
    _Atomic bool failing;
    _Atomic int64_t first_expiry_ns; /* no running job's lease expires sooner */

    struct lock lock;             /* guards all below, apart from `batch` while that is in flight */
    struct held_list spare;       /* memory for new claims */
    struct held_list waiting;     /* for a worker */
    struct held_list unconfirmed; /* their start window has closed */
    struct held_list running;
    struct held_list ended;     /* their acks have yet to be sent */
    struct held_list postponed; /* their acks must be sent again */
    struct held_list unacked;   /* their acks could never be stored, and the store still points to them */
    size_t waiting_bytes;
    int64_t average_job_ns;

    bool worker_asked;        /* a worker has wanted a job since the last sync that claimed */
    bool worker_is_idle;      /* and has found none */
    bool store_is_empty;      /* the store had no more jobs then, and has not signalled since */
    int64_t next_due_ns;      /* on the engine's clock */
    int64_t updates_due_ns;   /* when starts and progress are to be sent, or NEVER */
    int64_t next_try_ns;      /* after a failed sync */
    int64_t next_resend_ns;   /* when to try a server again that the last sync did not reach */
    int64_t sync_times_ns[2]; /* how long the last two syncs took that claimed or confirmed jobs */
    size_t workers_reported;
    bool in_flight;
    bool is_shutting_down;
    bool closing;
    moonq_error fatal_error; /* its code is set once the store has failed for good */
    struct sync_batch batch;
};

static inline struct held_claim *held_first(const struct held_list *list) {
    return TAILQ_FIRST(&list->list);
}

static inline void held_add(struct held_list *list, struct held_claim *held) {
    TAILQ_INSERT_TAIL(&list->list, held, link);
    list->count++;
}

static inline struct held_claim *held_remove(struct held_list *list, struct held_claim *held) {
    TAILQ_REMOVE(&list->list, held, link);
    list->count--;
    return held;
}

/* The list must not be empty. */
static inline struct held_claim *held_take_first(struct held_list *list) {
    return held_remove(list, held_first(list));
}

/* Does not count the claims that are in the lists of the sync. */
static inline size_t held_count(const struct prefetcher *prefetcher) {
    return prefetcher->waiting.count + prefetcher->unconfirmed.count + prefetcher->running.count +
           prefetcher->ended.count + prefetcher->postponed.count;
}

void held_add_waiting(struct prefetcher *prefetcher, struct held_claim *held);
struct held_claim *held_take_waiting(struct prefetcher *prefetcher);
/* Queues the claim's ack for the next sync. */
void held_end(struct prefetcher *prefetcher, struct held_claim *held, struct store_ack ack, int64_t now_ns);
/* Queues an ack that returns a job which has not started. */
void held_give_back(struct prefetcher *prefetcher, struct held_claim *held, int64_t now_ns);
/* Takes out the waiting jobs at the front that may no longer start. */
void held_prune_waiting(struct prefetcher *prefetcher, int64_t now_ns);
/* Signals that the shutdown is complete, if one has begun and no claim is left. */
void held_check_shutdown(struct prefetcher *prefetcher);

/* ---- leases.c ---- */

/* When a sync must be sent to renew the leases, or NEVER. */
int64_t leases_next_renewal_ns(const struct prefetcher *prefetcher);
/* Starts or extends the lease, for a claim that the last sync has made, confirmed or renewed. */
void lease_extend(const struct prefetcher *prefetcher, struct held_claim *held);
/* Extends the leases that the last sync has renewed. Returns false if the sync did not reach the server of some job. */
bool leases_apply_renewals(const struct prefetcher *prefetcher);
/* Has the jobs stopped whose leases have expired, and returns when the next lease would expire. */
int64_t leases_expire(struct prefetcher *prefetcher, int64_t now_ns);

/* A script is stopped a little before its lease expires in the store, so that it never overlaps the next attempt. */
static inline int64_t trusted_lease_ns(const struct prefetcher *prefetcher) {
    return prefetcher->env->settings->limits.lease_ns / 10 * 9;
}

/* The entry point of the prefetcher's thread, in sync.c. It takes the lock itself. */
void *sync_thread_main(void *prefetcher);

#endif
