#include "engine/watchdog.h"

#include "engine/conclude.h"
#include "engine/engine.h"
#include "engine/interrupt.h"

/* Measured from the first signal. */
static const int64_t JUMP_AFTER_NS = MOONQ_MILLISECOND;
static const int64_t GIVE_UP_AFTER_NS = MOONQ_SECOND;
/* A loop that spends its time in helpers is seldom caught in its own code, so it takes many tries. */
static const int64_t SIGNAL_PERIOD_NS = 40000;
/* A thread that was given up may come back from C into a loop. */
static const int64_t STUCK_SIGNAL_PERIOD_NS = 20 * MOONQ_MILLISECOND;

/* One look at every worker. */
struct patrol {
    struct engine *engine;
    int64_t now_ns; /* on the engine's clock, which deadlines follow */
    int64_t os_ns;  /* the steps of a stop follow real time even under a test */
    int64_t next_real_ns;
    struct worker *given_up; /* at most one a patrol */
};

static void look_again_in(struct patrol *patrol, int64_t wait_ns) {
    patrol->next_real_ns = min_i64(patrol->next_real_ns, patrol->os_ns + wait_ns);
}

static enum stop_reason reason_to_stop(const struct patrol *patrol, struct worker *worker, struct stop_state watch) {
    if (watch.is_task && atomic_load(&worker->claim->cancelled)) {
        return STOP_CANCELLED;
    }
    if (watch.is_task && atomic_load(&worker->claim->lost)) {
        return STOP_LEASE;
    }
    int64_t deadline_ns = atomic_load(&worker->attempt.deadline_ns);
    if (deadline_ns <= patrol->now_ns) {
        return STOP_TIMEOUT;
    }
    atomic_min_i64(&patrol->engine->watchdog.patrol_ns, deadline_ns);
    bool can_be_halted = watch.is_task || (worker->role == ROLE_SCOUT && patrol->engine->reloads.underway);
    return can_be_halted && atomic_load(&patrol->engine->shutdown.halted) ? STOP_SHUTDOWN : STOP_NONE;
}

/* Returns whether the worker has been asked. */
static bool ask(struct patrol *patrol, struct worker *worker, struct stop_state *watch) {
    struct stop_state asked = *watch;
    asked.phase = PHASE_ASKED;
    asked.reason = reason_to_stop(patrol, worker, *watch);
    if (asked.reason == STOP_NONE || !attempt_change(&worker->attempt, *watch, asked)) {
        return false;
    }
    attempt_wake(&worker->attempt);
    *watch = asked;
    return true;
}

static enum phase phase_after(int64_t forced_for_ns, const struct worker *worker) {
    if (forced_for_ns >= GIVE_UP_AFTER_NS && !worker->stuck) {
        return PHASE_ABANDONED;
    }
    return forced_for_ns >= JUMP_AFTER_NS ? PHASE_JUMPING : PHASE_HOOKED;
}

/* The code's own grace begins when the program that it waits for has ended, or has had its grace. */
static void time_grace(const struct patrol *patrol, struct worker *worker, struct stop_state watch) {
    const struct limits *limits = &patrol->engine->settings->limits;
    bool runs_program = atomic_load(&worker->attempt.runs_program);
    int64_t own_end_ns = time_after(patrol->os_ns, limits->stop_grace_ns);
    if (worker->stopping_serial != watch.serial) {
        worker->stopping_serial = watch.serial;
        worker->force_ns = time_after(own_end_ns, runs_program ? limits->exec_grace_ns : 0);
    }
    if (watch.phase >= PHASE_HOOKED) {
        worker->force_ns = min_i64(worker->force_ns, patrol->os_ns);
    } else if (!runs_program) {
        worker->force_ns = min_i64(worker->force_ns, own_end_ns);
    }
}

static void escalate(struct patrol *patrol, struct worker *worker, struct stop_state watch) {
    time_grace(patrol, worker, watch);
    if (patrol->os_ns < worker->force_ns) {
        look_again_in(patrol, worker->force_ns - patrol->os_ns);
        return;
    }
    struct stop_state next = watch;
    if (watch.phase != PHASE_ABANDONED && !patrol->given_up) {
        next.phase = phase_after(patrol->os_ns - worker->force_ns, worker);
    }
    look_again_in(patrol, worker->stuck ? STUCK_SIGNAL_PERIOD_NS : SIGNAL_PERIOD_NS);
    if (next.phase < PHASE_HOOKED || !attempt_change(&worker->attempt, watch, next)) {
        return;
    }
    if (next.phase == PHASE_ABANDONED && watch.phase != PHASE_ABANDONED) {
        worker->stopped = next;
        patrol->given_up = worker;
    }
    interrupt_send(worker);
}

static void inspect_worker(struct patrol *patrol, struct worker *worker) {
    struct stop_state watch = attempt_stop_state(&worker->attempt);
    if (watch.phase > PHASE_RUNNING || (watch.phase == PHASE_RUNNING && ask(patrol, worker, &watch))) {
        escalate(patrol, worker, watch);
    }
}

/* Holding the crew's lock keeps each thread alive while it is signalled, and lets a worker be sure that no more
 * signals are coming. */
static void patrol_workers(struct patrol *patrol) {
    struct engine *engine = patrol->engine;
    struct estate estate = {0};
    if (atomic_load(&engine->watchdog.patrol_ns) <= patrol->now_ns) {
        atomic_store(&engine->watchdog.patrol_ns, NEVER);
    }
    lock_acquire(&engine->crew.lock);
    for (struct worker *worker = engine->crew.workers; worker; worker = worker->next) {
        inspect_worker(patrol, worker);
    }
    bool scout_is_lost = patrol->given_up && patrol->given_up->role == ROLE_SCOUT;
    moonq_error reason;
    if (scout_is_lost) {
        crew_describe_stuck_load(patrol->given_up, &reason);
    }
    if (patrol->given_up) {
        estate = crew_give_up(patrol->given_up);
    }
    crew_fill_vacancies(engine);
    lock_release(&engine->crew.lock);
    if (estate.unsettled) {
        conclude_estate(engine, &estate);
        crew_note_estate_settled(engine);
    }
    if (scout_is_lost) {
        reload_abandon(engine, &reason);
    }
}

static void end_grace_if_due(struct engine *engine, struct instant now) {
    struct shutdown *shutdown = &engine->shutdown;
    if (!atomic_load(&shutdown->begun) || atomic_load(&shutdown->halted)) {
        return;
    }
    if (now.monotonic_ns >= atomic_load(&shutdown->halt_ns) || crew_census(&engine->crew).stalled) {
        engine->store->shutdown(engine->store, now, now);
        atomic_store(&shutdown->halted, true);
    }
}

static void offer_work_if_due(struct engine *engine, struct instant now) {
    if (atomic_load(&engine->watchdog.work_ns) <= now.monotonic_ns) {
        atomic_store(&engine->watchdog.work_ns, NEVER);
        crew_offer_work(&engine->crew);
    }
}

static int64_t next_alarm_ns(struct engine *engine) {
    struct watchdog *watchdog = &engine->watchdog;
    int64_t alarm_ns = min_i64(atomic_load(&watchdog->patrol_ns), atomic_load(&watchdog->work_ns));
    if (!atomic_load(&engine->shutdown.halted)) {
        alarm_ns = min_i64(alarm_ns, atomic_load(&engine->shutdown.halt_ns));
    }
    return clock_os_deadline(&engine->clock, alarm_ns);
}

static void *keep_watch(void *argument) {
    struct engine *engine = argument;
    platform_name_thread("moonq-watchdog");
    platform_sharpen_timers();
    while (!atomic_load(&engine->watchdog.stopping)) {
        struct instant now = clock_now(&engine->clock);
        struct patrol patrol = {engine, now.monotonic_ns, os_monotonic_ns(), .next_real_ns = NEVER};
        end_grace_if_due(engine, now);
        offer_work_if_due(engine, now);
        patrol_workers(&patrol);
        event_wait(&engine->watchdog.wake, min_i64(patrol.next_real_ns, next_alarm_ns(engine)));
    }
    return NULL;
}

moonq_code watchdog_start(struct engine *engine, moonq_error *error) {
    engine->watchdog.patrol_ns = NEVER;
    engine->watchdog.work_ns = NEVER;
    int failure = platform_start_masked_thread(&engine->watchdog.thread, keep_watch, engine);
    return failure ? error_system(error, "start the watchdog's thread", failure) : MOONQ_OK;
}

void watchdog_stop(struct engine *engine) {
    atomic_store(&engine->watchdog.stopping, true);
    watchdog_wake(&engine->watchdog);
    pthread_join(engine->watchdog.thread, NULL);
}
