/* A worker is a thread with an attempt and an instance of each executor that its queues need. worker.c has its loop:
 * sync with the store, run the claimed job, and prepare the ack that the next sync sends. */
#ifndef MOONQ_ENGINE_WORKER_WORKER_H
#define MOONQ_ENGINE_WORKER_WORKER_H

#include "engine/env/env.h"
#include "engine/executor/executor.h"
#include "engine/worker/stop_timer.h"

/* What an abandoned worker leaves for another thread to finish. */
struct orphan {
    bool is_pending;               /* the abandonment has yet to be logged, and the job to be acknowledged */
    struct store_claim *claim;     /* owned; NULL if the worker had no job */
    struct generation *generation; /* retained if there is a claim: the generation that the job ran under */
    bool has_outcome;              /* the task had ended, and the thread got stuck after that */
    struct outcome outcome;
    enum stop_reason reason;
};

enum role {
    ROLE_SERVING,   /* it takes jobs */
    ROLE_RELOADING, /* it reads and validates the next generation */
    ROLE_LEAVING
};

struct worker {
    struct attempt attempt;
    struct engine_env *env;
    struct worker_pool *pool;
    pthread_t thread;

    /* The thread's own. */
    struct instance *instances[ISOLATION_COUNT];
    bool is_loaded;      /* it has every instance that it needs */
    bool loads_only;     /* its instances skip on_start, because no job will run */
    bool is_cleaning_up; /* on_stop is running in a poisoned instance */
    bool abandoned;      /* it has learnt that the watchdog has abandoned it */
    uint32_t load_failures;
    struct orphan orphan;        /* of the worker that this one replaces */
    struct metrics_shard *shard; /* may be NULL */
    timer_t *test_timer;         /* NULL, or what the test driver has in place of the watchdog */
    struct instant now;
    uint64_t random;
    bool no_job_left; /* as the last sync said; this and the next are for let_jobs_gather */
    unsigned jobs_in_a_row;

    /* Under the pool's lock. */
    struct worker *next;
    pid_t thread_id;
    enum role role; /* only its own thread changes this, and may read it without the lock */
    bool opening;   /* moonq_open is waiting for it */
    bool failing;   /* it cannot load its scripts */
    bool loading;   /* it is loading its scripts, or running on_start */
    bool untried;   /* it was started while loads were getting stuck, and its own load has yet to end */
    bool stuck;
    const moonq_job *stuck_job; /* retained */
    uint64_t stopping_serial;   /* of the code that the watchdog is stopping */
    int64_t force_ns;           /* the OS time at which the grace of that code ends */
    int64_t next_reading_ns;    /* the OS time at which the stop timer is next updated; 0 until the grace has ended */
    struct stop_timer stop_timer;
};

/* The thread's entry point. */
void *worker_main(void *worker);

/* ---- For the test driver, which has no such thread ---- */

/* Makes sure that the worker has its instances, of the current generation. */
moonq_code worker_prepare(struct worker *worker, moonq_error *error);
/* Claims, runs and acknowledges one job, and returns whether any was ready. */
bool worker_run_one(struct worker *worker);
/* Closes the worker's instances, and releases what else it holds apart from its claim and its wakeup. */
void worker_close(struct worker *worker);

/* For a loaded worker, whose instances all have the same tasks. */
static inline const struct instance *worker_any_instance(const struct worker *worker) {
    const struct instance *in_thread = worker->instances[ISOLATION_THREAD];
    return in_thread ? in_thread : worker->instances[ISOLATION_PROCESS];
}

/* ---- instances.c ---- */

void timed_call_begin(struct worker *worker);
/* Returns `code`, unless the watchdog had to stop the call, which has then failed. `name` is for the message. */
moonq_code timed_call_end(struct worker *worker, const char *name, moonq_code code, moonq_error *error);

/* Opens, loads and starts the instances that the worker needs and lacks. */
moonq_code instances_open(struct worker *worker, moonq_error *error);
void instances_close(struct worker *worker);
/* Collects the instance's garbage, or closes the instance if it is poisoned. */
void instance_clean_up(struct worker *worker, enum isolation isolation);

/* Whether the task's retry_if agrees to retry the attempt's outcome. A retry_if that fails counts as agreeing. */
bool instance_wants_retry(struct worker *worker, struct instance *instance);

#endif
