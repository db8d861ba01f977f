/* One worker thread, and its sessions with the executors. */
#ifndef MOONQ_ENGINE_WORKER_H
#define MOONQ_ENGINE_WORKER_H

#include "engine/executor.h"
#include "engine/meters.h"
#include "store/store.h"

/* What a stuck worker leaves for another thread to finish. */
struct estate {
    bool unsettled;
    struct store_claim *claim;     /* owned; NULL if the worker held none */
    struct generation *generation; /* retained, if there is a claim: the one that its job ran under */
    bool has_outcome;              /* the task had ended, and something after it got stuck */
    struct outcome outcome;
    enum stop_reason reason;
};

enum role {
    ROLE_SERVING, /* it takes jobs */
    ROLE_SCOUT,   /* it tries a reload */
    ROLE_LEAVING
};

struct worker {
    struct attempt attempt;
    struct engine *engine;
    pthread_t thread;
    struct instance *volatile interruptible; /* for the signal handler */

    /* The thread's own. If it is given up, the watchdog takes these three and the thread never touches them again. */
    struct store_claim *claim;
    bool has_outcome;
    struct outcome outcome;

    /* The thread's own. */
    struct generation *generation; /* retained; the watchdog may read it while the attempt is armed */
    struct instance *instances[ISOLATION_COUNT];
    bool equipped;          /* it has all that it needs of them */
    bool loads_only;        /* its sessions skip on_start, because no job will run */
    bool speaks_last_words; /* on_stop is running in a spoiled session */
    uint32_t load_failures;
    bool abandoned; /* it has learnt that it was given up */
    struct estate inherited;
    struct meter *meter; /* may be NULL */
    struct instant now;
    uint64_t random;
    bool no_job_left;
    unsigned jobs_since_rest;
    bool settle_due;
    struct store_ack settle;

    /* Under the crew's lock. */
    struct worker *next;
    pid_t thread_id;
    enum role role; /* only its own thread changes this, and may read it without the lock */
    bool opening;   /* moonq_open is waiting for it */
    bool failing;   /* it cannot load its scripts */
    bool stuck;
    const moonq_job *stuck_job; /* retained */
    struct stop_state stopped;  /* when it was given up */
    uint64_t stopping_serial;
    int64_t force_ns; /* when that serial's grace ends, in real time */
};

/* The thread's entry point. */
void *worker_main(void *worker);
/* Frees what a worker without a session still holds. */
void worker_let_go(struct worker *worker);

/* Makes sure that the worker has its sessions, of the current edition. */
moonq_code worker_prepare(struct worker *worker, moonq_error *error);
/* Claims, runs and settles one job, if any is ready. */
bool worker_run_one(struct worker *worker);

/* ---- session.c: running a user's code under the watchdog ---- */

void instance_arm(struct worker *worker, int64_t deadline_ns, bool is_task);
/* Returns the watch as it was. Afterwards no signal is on its way, and `abandoned` is up to date. */
struct stop_state instance_disarm(struct worker *worker);

/* A chore is anything but a task. One that the watchdog had to stop has failed, whatever its `code`. */
void instance_begin_chore(struct worker *worker);
moonq_code instance_end_chore(struct worker *worker, const char *chore, moonq_code code, moonq_error *error);

/* Readies those that the worker needs and lacks. */
moonq_code instances_open(struct worker *worker, moonq_error *error);
void instances_close(struct worker *worker);
/* Tidies this one, or closes it if it is spoiled. */
void instance_clean_up(struct worker *worker, enum isolation isolation);

/* For an equipped worker, whose sessions all have the same tasks. */
static inline const struct instance *instances_any(const struct worker *worker) {
    const struct instance *in_thread = worker->instances[ISOLATION_THREAD];
    return in_thread ? in_thread : worker->instances[ISOLATION_PROCESS];
}

/* Whether the task's retry_if agrees to retry `worker->outcome`. One that fails counts as agreeing. */
bool instance_wants_retry(struct worker *worker, struct instance *instance);

#endif
