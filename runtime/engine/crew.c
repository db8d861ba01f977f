#include "engine/crew.h"

#include "base/units.h"
#include "engine/engine.h"

#include <errno.h>
#include <stdlib.h>

/* The caller holds the lock. Returns 0, and then the estate is the new worker's, or an errno. */
static int hire(struct engine *engine, enum role role, struct estate estate) {
    struct crew *crew = &engine->crew;
    struct worker *worker = platform_allocate_aligned(sizeof *worker);
    struct store_claim *fresh_claim = estate.claim ? NULL : platform_allocate_aligned(sizeof *fresh_claim);
    struct generation *fresh_generation =
        estate.claim || role == ROLE_SCOUT ? NULL : generation_retain(engine->generation);
    int failure = worker && (estate.claim || fresh_claim) ? 0 : ENOMEM;
    if (!failure) {
        worker->engine = engine;
        worker->attempt.engine = engine;
        worker->attempt.wakeup = -1;
        worker->claim = estate.claim ? estate.claim : fresh_claim;
        worker->generation = estate.claim ? estate.generation : fresh_generation;
        worker->inherited = estate;
        worker->role = role;
        worker->loads_only = role == ROLE_LEAVING;
        worker->opening = !crew->open_for_work;
        worker->random = (uint64_t)os_monotonic_ns() ^ (uintptr_t)worker;
        size_t stack_size = engine->parts->executors[ISOLATION_THREAD]->stack_size;
        failure = platform_start_thread(&worker->thread, stack_size, worker_main, worker);
    }
    if (failure) {
        generation_release(fresh_generation);
        free(fresh_claim);
        free(worker);
        return failure;
    }
    worker->next = crew->workers;
    crew->workers = worker;
    crew->active++;
    crew->serving += role == ROLE_SERVING;
    crew->opening += worker->opening;
    return 0;
}

void crew_announce_change(struct engine *engine) {
    struct crew *crew = &engine->crew;
    crew->stalled = crew->wanted > 0 && crew->open_for_work && !crew->dismissed && !crew->owes_outcome &&
                    crew->failing == crew->serving;
    atomic_store(&crew->overstaffed, crew->serving > crew->wanted);
    if (engine->depot && crew->open_for_work) {
        depot_staff(engine->depot, crew->serving - crew->failing);
    }
    condition_broadcast(&crew->changed);
    tracker_nudge(&engine->tracker, crew->stalled);
    if (crew->stalled) {
        watchdog_wake(&engine->watchdog);
    }
}

static void open_workers(struct engine *engine, int64_t count) {
    struct crew *crew = &engine->crew;
    for (int64_t i = 0; i < count && !crew->opening_error.code; i++) {
        int failure = hire(engine, crew->wanted > 0 ? ROLE_SERVING : ROLE_LEAVING, (struct estate){0});
        if (failure) {
            error_system(&crew->opening_error, "start a worker's thread", failure);
        }
    }
    while (crew->opening > 0) {
        condition_wait(&crew->changed, &crew->lock, NEVER);
    }
}

/* One worker goes first, so that a broken script is run once and starts nothing. */
moonq_code crew_start(struct engine *engine, moonq_error *error) {
    struct crew *crew = &engine->crew;
    pthread_sigmask(SIG_SETMASK, NULL, &crew->signal_mask);
    lock_acquire(&crew->lock);
    crew->wanted = (size_t)engine->settings->workers;
    open_workers(engine, 1);
    open_workers(engine, engine->settings->workers - 1);
    moonq_code code = crew->opening_error.code;
    if (code && error) {
        *error = crew->opening_error;
    }
    crew->open_for_work = !code;
    crew_announce_change(engine);
    lock_release(&crew->lock);
    return code;
}

void crew_dismiss(struct engine *engine) {
    struct crew *crew = &engine->crew;
    if (atomic_load(&crew->dismissed)) {
        return;
    }
    lock_acquire(&crew->lock);
    atomic_store(&crew->dismissed, true);
    crew_announce_change(engine);
    lock_release(&crew->lock);
    crew_offer_work(crew);
}

void crew_bury(struct worker *worker) {
    if (worker) {
        pthread_join(worker->thread, NULL);
        free(worker->claim);
        free(worker);
    }
}

void crew_join(struct engine *engine) {
    struct crew *crew = &engine->crew;
    lock_acquire(&crew->lock);
    while (!crew->dismissed || crew->active > 0) {
        condition_wait(&crew->changed, &crew->lock, NEVER);
    }
    struct worker *retired = crew->retired;
    crew->retired = NULL;
    lock_release(&crew->lock);
    crew_bury(retired);
}

size_t crew_freeze(struct crew *crew) {
    lock_acquire(&crew->lock);
    crew->frozen = true;
    size_t wanted = crew->wanted;
    lock_release(&crew->lock);
    return wanted;
}

moonq_code crew_refuse_change(moonq_error *error) {
    return error_set(error, MOONQ_CLOSED, "the runtime is shutting down");
}

moonq_code crew_resize(struct engine *engine, size_t wanted, moonq_error *error) {
    struct crew *crew = &engine->crew;
    lock_acquire(&crew->lock);
    bool frozen = crew->frozen;
    if (!frozen) {
        crew_reorganize(engine, wanted);
    }
    size_t serving = crew->serving;
    lock_release(&crew->lock);
    if (frozen) {
        return crew_refuse_change(error);
    }
    if (serving < wanted) {
        return error_set(error, MOONQ_UNAVAILABLE, "only %zu of %zu workers could be started", serving, wanted);
    }
    return MOONQ_OK;
}

void crew_reorganize(struct engine *engine, size_t wanted) {
    engine->crew.wanted = wanted;
    crew_fill_vacancies(engine);
    crew_announce_change(engine);
    event_end_round(&engine->crew.work);
}

moonq_code crew_send_scout(struct engine *engine, moonq_error *error) {
    const struct crew *crew = &engine->crew;
    if (crew->frozen) {
        return crew_refuse_change(error);
    }
    if (crew->stuck > 0 && crew->stuck >= (uint64_t)engine->settings->limits.stuck) {
        return error_set(error, MOONQ_UNAVAILABLE, "the stuck workers number %zu, and limits.stuck allows no more",
                         crew->stuck);
    }
    int failure = hire(engine, ROLE_SCOUT, (struct estate){0});
    return failure ? error_system(error, "start a thread to reload", failure) : MOONQ_OK;
}

void crew_wake_sleeping_tasks(struct crew *crew) {
    lock_acquire(&crew->lock);
    for (struct worker *worker = crew->workers; worker; worker = worker->next) {
        attempt_wake(&worker->attempt);
    }
    lock_release(&crew->lock);
}

void crew_finish_opening(struct worker *worker) {
    struct crew *crew = &worker->engine->crew;
    crew->opening -= worker->opening;
    worker->opening = false;
    condition_broadcast(&crew->changed);
}

void crew_describe_stuck_load(const struct worker *worker, moonq_error *error) {
    const char *subject = atomic_load(&worker->attempt.subject);
    moonq_code code = worker->role == ROLE_SERVING ? MOONQ_UNAVAILABLE : MOONQ_INVALID;
    error_describe(error, code, "%s: loading did not end within limits.load (%s)", subject ? subject : "a finalizer",
                   duration_format(worker->engine->settings->limits.load_ns).text);
}

static void fail_opening_as_stuck(struct worker *worker) {
    struct crew *crew = &worker->engine->crew;
    if (!crew->opening_error.code) {
        crew_describe_stuck_load(worker, &crew->opening_error);
    }
    crew_finish_opening(worker);
}

void crew_stop_serving(struct worker *worker) {
    struct crew *crew = &worker->engine->crew;
    crew->serving -= worker->role == ROLE_SERVING;
    crew->failing -= worker->failing;
    worker->failing = false;
}

static bool wants_another(const struct engine *engine) {
    const struct crew *crew = &engine->crew;
    bool within_bound = crew->serving + crew->stuck < crew->wanted + (uint64_t)engine->settings->limits.stuck;
    return crew->open_for_work && !crew->dismissed && !engine->shutdown.halted && within_bound &&
           crew->serving < crew->wanted;
}

static struct estate take_estate(struct worker *worker) {
    struct estate estate = {.unsettled = !worker->opening, .reason = worker->stopped.reason};
    if (worker->claim->job) {
        worker->stuck_job = job_retain(worker->claim->job);
        estate.claim = worker->claim;
        estate.generation = generation_retain(worker->generation);
        estate.has_outcome = worker->has_outcome;
        estate.outcome = worker->outcome;
    }
    return estate;
}

struct estate crew_give_up(struct worker *worker) {
    struct engine *engine = worker->engine;
    struct crew *crew = &engine->crew;
    struct estate estate = take_estate(worker);
    worker->stuck = true;
    atomic_fetch_add(&engine->meters.forced_stops, 1);
    crew->stuck++;
    crew->active--;
    crew_stop_serving(worker);
    engine_retain(engine);
    pthread_detach(worker->thread);
    platform_demote_thread(worker->thread_id);
    if (worker->opening) {
        fail_opening_as_stuck(worker);
    }
    if (wants_another(engine) && hire(engine, ROLE_SERVING, estate) == 0) {
        estate.unsettled = false;
    }
    crew->owes_outcome = estate.unsettled;
    crew_announce_change(engine);
    return estate;
}

void crew_note_estate_settled(struct engine *engine) {
    lock_acquire(&engine->crew.lock);
    engine->crew.owes_outcome = false;
    crew_announce_change(engine);
    lock_release(&engine->crew.lock);
}

void crew_fill_vacancies(struct engine *engine) {
    while (wants_another(engine) && hire(engine, ROLE_SERVING, (struct estate){0}) == 0) {
        crew_announce_change(engine);
    }
}
