/* The test driver takes the place of the worker pool, the watchdog and the scheduler's thread in a runtime without
 * threads (moonq_config_use_test_runner). Its one worker runs on the caller's thread, and it moves the test clock to
 * whatever is due next. */
#include "engine/engine.h"

#include "engine/executor/tasks.h"
#include "engine/worker/stop_signal.h"
#include "engine/worker/worker.h"

#include <stdlib.h>

enum { MOST_ATTEMPTS_A_CALL = 1000000 };

struct test_driver {
    struct worker worker;
    struct store_claim claim;
    timer_t timer;
    bool busy;
};

static void enter(struct test_driver *driver, struct worker *worker) {
    driver->busy = true;
    stop_signal_set_attempt(&worker->attempt);
}

static void leave(struct test_driver *driver) {
    stop_signal_set_attempt(NULL);
    driver->busy = false;
}

moonq_code test_driver_open(struct engine *engine, moonq_error *error) {
    struct test_driver *driver = platform_allocate_aligned(sizeof *driver);
    if (!driver) {
        return error_no_memory(error);
    }
    engine->test_driver = driver;
    struct worker *worker = &driver->worker;
    worker_pool_init_worker(&engine->pool, worker);
    worker->thread = pthread_self();
    /* The seed is fixed, so that a test with jitter always sees the same waits. */
    worker->random = 1;
    worker->attempt.claim = &driver->claim;
    worker->shard = env_take_shard(&engine->env);
    worker->attempt.generation = generation_retain(engine->env.generation);
    int failure = stop_signal_open_timer(&driver->timer, env_stop_signal(&engine->env));
    if (failure) {
        return error_system(error, "make a timer", failure);
    }
    worker->test_timer = &driver->timer;
    enter(driver, worker);
    moonq_code code = instances_open(worker, error);
    leave(driver);
    if (!code) {
        tasks_publish(worker->attempt.generation, worker_any_instance(worker), &engine->env.catalog);
        scheduler_fire(&engine->scheduler);
    }
    return code;
}

void test_driver_close(struct engine *engine) {
    struct test_driver *driver = engine->test_driver;
    if (!driver) {
        return;
    }
    enter(driver, &driver->worker);
    worker_close(&driver->worker);
    leave(driver);
    attempt_close(&driver->worker.attempt);
    if (driver->worker.test_timer) {
        platform_timer_close(driver->timer);
    }
    engine->test_driver = NULL;
    free(driver);
}

moonq_code test_driver_check_caller(const struct engine *engine, moonq_error *error) {
    const struct test_driver *driver = engine->test_driver;
    if (driver && (!pthread_equal(driver->worker.thread, pthread_self()) || driver->busy)) {
        return error_set(error, MOONQ_INVALID,
                         "only the thread that opened a test runner may drive it, outside its tasks");
    }
    return MOONQ_OK;
}

/* Returns false, with the clock at `until_ns` unless that is NEVER, if nothing is due by then. */
static bool skip_to_next_job(struct engine *engine, int64_t tick_ns, int64_t until_ns) {
    int64_t due_ns = min_i64(tick_ns, atomic_load(&engine->env.watchdog.work_due_ns));
    int64_t next_ns = min_i64(due_ns, until_ns);
    int64_t now_ns = clock_now(&engine->env.clock).monotonic_ns;
    if (next_ns != NEVER && next_ns > now_ns) {
        clock_advance(&engine->env.clock, next_ns - now_ns);
    }
    return due_ns != NEVER && due_ns <= until_ns;
}

static moonq_code run_until(struct engine *engine, bool (*holds)(const void *context), const void *context,
                            int64_t until_ns, moonq_error *error) {
    struct worker *worker = &engine->test_driver->worker;
    for (int attempts = 0; !holds || !holds(context);) {
        if (attempts == MOST_ATTEMPTS_A_CALL) {
            return error_set(error, MOONQ_UNAVAILABLE, "%d attempts have run in one call, and the jobs seem endless",
                             MOST_ATTEMPTS_A_CALL);
        }
        if (clock_now(&engine->env.clock).monotonic_ns > until_ns) {
            return MOONQ_TIMEOUT;
        }
        moonq_code code = worker_prepare(worker, error);
        if (code) {
            return code;
        }
        atomic_store(&engine->env.watchdog.work_due_ns, NEVER);
        int64_t tick_ns = scheduler_fire(&engine->scheduler);
        bool ran = worker_run_one(worker);
        if (!ran && !skip_to_next_job(engine, tick_ns, until_ns)) {
            return MOONQ_TIMEOUT;
        }
        /* Ticks go on for ever, even while none of their jobs can run. */
        attempts += ran || tick_ns != NEVER;
    }
    return MOONQ_OK;
}

moonq_code test_driver_run(struct engine *engine, bool (*holds)(const void *context), const void *context,
                           int64_t duration_ns, moonq_error *error) {
    struct test_driver *driver = engine->test_driver;
    moonq_code code = test_driver_check_caller(engine, error);
    if (code) {
        return code;
    }
    enter(driver, &driver->worker);
    code =
        run_until(engine, holds, context, time_after(clock_now(&engine->env.clock).monotonic_ns, duration_ns), error);
    leave(driver);
    return code;
}

void test_driver_reload(struct engine *engine) {
    struct worker worker = {.test_timer = &engine->test_driver->timer};
    worker_pool_init_worker(&engine->pool, &worker);
    enter(engine->test_driver, &worker);
    reloader_run(&engine->reloader, &worker);
    leave(engine->test_driver);
}
