#include "engine/runner.h"

#include "engine/engine.h"
#include "engine/interrupt.h"

#include <stdlib.h>

/* A slow machine must not fail a test whose timeout is short. */
static const int64_t SHORTEST_REAL_TIMEOUT_NS = MOONQ_SECOND;
static const int64_t ALARM_PERIOD_NS = 100000;
enum { MOST_ATTEMPTS_A_CALL = 1000000 };

struct runner {
    struct worker worker;
    struct store_claim claim;
    timer_t alarm;
    bool has_alarm;
    bool busy;
};

static void enter(struct runner *runner, struct worker *worker) {
    runner->busy = true;
    interrupt_adopt(worker);
}

static void leave(struct runner *runner) {
    interrupt_adopt(NULL);
    runner->busy = false;
}

moonq_code runner_open(struct engine *engine, moonq_error *error) {
    struct runner *runner = platform_allocate_aligned(sizeof *runner);
    if (!runner) {
        return error_no_memory(error);
    }
    engine->runner = runner;
    struct worker *worker = &runner->worker;
    /* The seed is fixed, so that a test with jitter always sees the same waits. */
    *worker = (struct worker){
        .attempt = {.engine = engine, .wakeup = -1}, .engine = engine, .thread = pthread_self(), .random = 1};
    worker->claim = &runner->claim;
    worker->meter = engine_take_meter(engine);
    worker->generation = generation_retain(engine->generation);
    int failure = interrupt_open_alarm(&runner->alarm, engine_stop_signal(engine));
    if (failure) {
        return error_system(error, "make a timer", failure);
    }
    runner->has_alarm = true;
    enter(runner, worker);
    moonq_code code = instances_open(worker, error);
    leave(runner);
    if (!code) {
        generation_enter_tasks(worker->generation, instances_any(worker), &engine->catalog);
        scheduler_fire(engine);
    }
    return code;
}

void runner_close(struct engine *engine) {
    struct runner *runner = engine->runner;
    if (!runner) {
        return;
    }
    enter(runner, &runner->worker);
    instances_close(&runner->worker);
    leave(runner);
    worker_let_go(&runner->worker);
    attempt_close(&runner->worker.attempt);
    if (runner->has_alarm) {
        platform_timer_close(runner->alarm);
    }
    engine->runner = NULL;
    free(runner);
}

moonq_code runner_check_caller(const struct engine *engine, moonq_error *error) {
    const struct runner *runner = engine->runner;
    if (runner && (!pthread_equal(runner->worker.thread, pthread_self()) || runner->busy)) {
        return error_set(error, MOONQ_INVALID,
                         "only the thread that opened a test runner may drive it, outside its tasks");
    }
    return MOONQ_OK;
}

/* Returns false, with the clock at `until_ns` unless that is NEVER, if nothing is due by then. */
static bool skip_to_next_job(struct engine *engine, int64_t tick_ns, int64_t until_ns) {
    int64_t due_ns = min_i64(tick_ns, atomic_load(&engine->watchdog.work_ns));
    int64_t next_ns = min_i64(due_ns, until_ns);
    int64_t now_ns = clock_now(&engine->clock).monotonic_ns;
    if (next_ns != NEVER && next_ns > now_ns) {
        clock_advance(&engine->clock, next_ns - now_ns);
    }
    return due_ns != NEVER && due_ns <= until_ns;
}

static moonq_code run_until(struct worker *worker, bool (*holds)(const void *subject), const void *subject,
                            int64_t until_ns, moonq_error *error) {
    struct engine *engine = worker->engine;
    for (int attempts = 0; !holds || !holds(subject);) {
        if (attempts == MOST_ATTEMPTS_A_CALL) {
            return error_set(error, MOONQ_UNAVAILABLE, "%d attempts have run in one call, and the jobs seem endless",
                             MOST_ATTEMPTS_A_CALL);
        }
        if (clock_now(&engine->clock).monotonic_ns > until_ns) {
            return MOONQ_TIMEOUT;
        }
        moonq_code code = worker_prepare(worker, error);
        if (code) {
            return code;
        }
        atomic_store(&engine->watchdog.work_ns, NEVER);
        int64_t tick_ns = scheduler_fire(engine);
        bool ran = worker_run_one(worker);
        if (!ran && !skip_to_next_job(engine, tick_ns, until_ns)) {
            return MOONQ_TIMEOUT;
        }
        /* Ticks go on for ever, even while none of their jobs can run. */
        attempts += ran || tick_ns != NEVER;
    }
    return MOONQ_OK;
}

moonq_code runner_run(struct engine *engine, bool (*holds)(const void *subject), const void *subject,
                      int64_t duration_ns, moonq_error *error) {
    struct runner *runner = engine->runner;
    moonq_code code = runner_check_caller(engine, error);
    if (code) {
        return code;
    }
    enter(runner, &runner->worker);
    code = run_until(&runner->worker, holds, subject, time_after(clock_now(&engine->clock).monotonic_ns, duration_ns),
                     error);
    leave(runner);
    return code;
}

void runner_reload(struct engine *engine) {
    struct worker scout = {.attempt = {.engine = engine, .wakeup = -1}, .engine = engine};
    enter(engine->runner, &scout);
    reload_serve(&scout);
    leave(engine->runner);
}

void runner_set_alarm(struct engine *engine, int64_t deadline_ns) {
    int64_t allowed_ns = deadline_ns == NEVER ? NEVER : deadline_ns - clock_now(&engine->clock).monotonic_ns;
    allowed_ns = allowed_ns < SHORTEST_REAL_TIMEOUT_NS ? SHORTEST_REAL_TIMEOUT_NS : allowed_ns;
    platform_timer_set(engine->runner->alarm, allowed_ns, ALARM_PERIOD_NS);
}
