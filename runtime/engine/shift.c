/* A worker's own dealings with the crew, from its thread's first call to its last. */
#include "engine/engine.h"
#include "engine/interrupt.h"

#include <stdlib.h>

bool crew_check_in(struct worker *worker) {
    struct crew *crew = &worker->engine->crew;
    platform_name_thread("moonq-worker");
    /* Programs that a task starts inherit the mask, so it is the host's rather than a full one. */
    pthread_sigmask(SIG_SETMASK, &crew->signal_mask, NULL);
    interrupt_unblock(engine_stop_signal(worker->engine));
    lock_acquire(&crew->lock);
    worker->thread_id = platform_thread_id();
    bool opening = worker->opening;
    lock_release(&crew->lock);
    return opening;
}

bool crew_report_opened(struct worker *worker, moonq_code code, const moonq_error *error) {
    struct crew *crew = &worker->engine->crew;
    lock_acquire(&crew->lock);
    if (code && !crew->opening_error.code) {
        crew->opening_error = *error;
    }
    if (!code && !crew->open_for_work) {
        generation_enter_tasks(worker->generation, instances_any(worker), &worker->engine->catalog);
    }
    crew_finish_opening(worker);
    while (!crew->open_for_work && !crew->dismissed) {
        condition_wait(&crew->changed, &crew->lock, NEVER);
    }
    bool serves = crew->open_for_work && worker->role == ROLE_SERVING;
    lock_release(&crew->lock);
    return serves;
}

void crew_set_failing(struct worker *worker, bool failing) {
    struct crew *crew = &worker->engine->crew;
    lock_acquire(&crew->lock);
    if (worker->failing != failing && !worker->stuck) {
        worker->failing = failing;
        crew->failing = failing ? crew->failing + 1 : crew->failing - 1;
        crew_announce_change(worker->engine);
    }
    lock_release(&crew->lock);
}

void crew_rest(struct worker *worker, int64_t duration_ns) {
    struct engine *engine = worker->engine;
    struct crew *crew = &engine->crew;
    int64_t until_ns = time_after(os_monotonic_ns(), duration_ns);
    lock_acquire(&crew->lock);
    while (!crew->dismissed && !crew->overstaffed && worker->generation == engine->generation &&
           condition_wait(&crew->changed, &crew->lock, until_ns)) {
    }
    lock_release(&crew->lock);
}

bool crew_release(struct worker *worker) {
    struct crew *crew = &worker->engine->crew;
    lock_acquire(&crew->lock);
    bool released = crew->serving > crew->wanted;
    if (released) {
        crew_stop_serving(worker);
        worker->role = ROLE_LEAVING;
        crew_announce_change(worker->engine);
        /* It may have been woken for a job. */
        crew_offer_work(crew);
    }
    lock_release(&crew->lock);
    return released;
}

void crew_await_patrol(struct crew *crew) {
    lock_acquire(&crew->lock);
    lock_release(&crew->lock);
}

static void unlink_worker(struct crew *crew, const struct worker *worker) {
    struct worker **link = &crew->workers;
    while (*link != worker) {
        link = &(*link)->next;
    }
    *link = worker->next;
}

void crew_check_out(struct worker *worker) {
    struct engine *engine = worker->engine;
    struct crew *crew = &engine->crew;
    lock_acquire(&crew->lock);
    unlink_worker(crew, worker);
    attempt_close(&worker->attempt);
    bool stuck = worker->stuck;
    struct worker *previous = NULL;
    if (stuck) {
        crew->stuck--;
        /* A thread started from here would inherit this one's low priority. */
        watchdog_wake(&engine->watchdog);
    } else {
        crew->active--;
        crew_stop_serving(worker);
        previous = crew->retired;
        crew->retired = worker;
        crew_offer_work(crew);
    }
    crew_announce_change(engine);
    lock_release(&crew->lock);
    crew_bury(previous);
    if (stuck) {
        free(worker->stuck_job ? NULL : worker->claim);
        job_release(worker->stuck_job);
        free(worker);
        engine_release(engine);
    }
}
