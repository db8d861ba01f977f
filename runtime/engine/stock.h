/* What depot.c and trips.c share. Times are real steady time. */
#ifndef MOONQ_ENGINE_STOCK_H
#define MOONQ_ENGINE_STOCK_H

#include "engine/depot.h"
#include "os/sync.h"

#include <sys/queue.h>

/* A job that the store has given to this process. */
struct holding {
    struct store_claim claim;
    TAILQ_ENTRY(holding) link;
    struct store_claim *lent; /* the worker's, while it runs */
    int64_t since_ns;         /* when it joined its shelf */
    int64_t leased_until_ns;
    int64_t start_by_ns;       /* the end of its start window */
    struct progress *progress; /* that the store has yet to hear */
    struct store_ack settle;
};

/* Oldest first. */
struct holdings {
    TAILQ_HEAD(, holding) list;
    size_t count;
};

/* The batch that is with the store. Each array has room for `capacity`. */
struct trip {
    struct store_sync sync;
    struct store_renewals renewals;
    moonq_error error;
    struct holdings ended;
    struct holdings unconfirmed;
    struct store_claim **claims;
    struct store_claim **running;
    struct store_ack *acks;
    struct store_progress *progress;
    size_t capacity;
    int64_t left_ns;
    int64_t back_ns; /* 0 until it is; always under the lock */
};

struct depot {
    struct store interface;
    struct engine *engine;
    struct store *store;
    pthread_t thread;
    struct event wakeup;
    _Atomic size_t workers;
    _Atomic int64_t first_lapse_ns; /* no running job's lease ends sooner */

    struct lock lock; /* guards all below, apart from `trip` while that is away */
    struct holdings waiting;
    struct holdings unconfirmed; /* their start window has closed */
    struct holdings running;
    struct holdings ended;
    struct holdings postponed; /* ended, but their server was not reached */
    struct holdings spare;
    struct holdings stranded; /* their outcomes could not be stored, and the store still points to them */
    size_t waiting_bytes;
    int64_t usual_job_ns; /* a running average */

    bool asked;               /* a worker has wanted a job since the last claims were sent for */
    bool starved;             /* and one has found none */
    bool dry;                 /* the store had no more then, and has not signalled since */
    int64_t next_due_ns;      /* on the engine's clock */
    int64_t news_due_ns;      /* when starts and progress are to be told, or NEVER */
    int64_t next_try_ns;      /* after a failure */
    int64_t next_resend_ns;   /* when to try a server again that the last trip did not reach */
    int64_t trip_times_ns[2]; /* of the last two that brought or confirmed jobs */
    size_t workers_told;
    bool away;
    bool failing;
    bool is_shutting_down;
    bool closing;
    moonq_error ruin; /* its code is set once the store has failed for good */
    struct trip trip;
};

static inline struct holding *holdings_first(const struct holdings *holdings) {
    return TAILQ_FIRST(&holdings->list);
}

static inline void holdings_add(struct holdings *holdings, struct holding *holding) {
    TAILQ_INSERT_TAIL(&holdings->list, holding, link);
    holdings->count++;
}

static inline struct holding *holdings_remove(struct holdings *holdings, struct holding *holding) {
    TAILQ_REMOVE(&holdings->list, holding, link);
    holdings->count--;
    return holding;
}

/* There must be one. */
static inline struct holding *holdings_take_first(struct holdings *holdings) {
    return holdings_remove(holdings, holdings_first(holdings));
}

/* These are called with the lock held. */

/* Apart from the jobs that are with a trip. */
static inline size_t depot_count_held(const struct depot *depot) {
    return depot->waiting.count + depot->unconfirmed.count + depot->running.count + depot->ended.count +
           depot->postponed.count;
}

void depot_add_waiting(struct depot *depot, struct holding *holding);
/* For a job that has not started. */
void depot_give_back(struct depot *depot, struct holding *holding, int64_t now_ns);
/* Takes out the waiting jobs at the front that may no longer start. */
void depot_return_unfit(struct depot *depot, int64_t now_ns);
void depot_check_wound_down(struct depot *depot);

/* The thread's entry point. */
void *trips_main(void *depot);

#endif
