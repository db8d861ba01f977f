#include "engine/scheduler.h"

#include "base/text.h"
#include "engine/admit.h"
#include "engine/inspect.h"

#include <stdlib.h>

/* So that a step of the wall clock is noticed, and a store that has failed or a full queue is tried again. */
static const int64_t LONGEST_SLEEP_NS = MOONQ_SECOND;
/* A tick that is later than this counts as missed, as after a suspend. */
static const int64_t LATEST_FIRING_NS = 60 * MOONQ_SECOND;

/* Wall times. */
struct plan {
    bool is_enrolled;
    bool has_complained;
    int64_t floor_ns; /* no tick up to this is fired here */
    int64_t next_ns;
};

/* A schedule that a reload has added or changed has missed nothing. */
static struct plan carry_over(const struct scheduler *scheduler, const struct schedule *schedule, int64_t wall_ns) {
    const struct ring *earlier = scheduler->generation ? &scheduler->generation->settings->schedules : NULL;
    for (size_t i = 0; earlier && i < earlier->count; i++) {
        const struct schedule *twin = ring_at(earlier, i);
        if (strcmp(twin->name, schedule->name) == 0 && schedule_fingerprint(twin) == schedule_fingerprint(schedule)) {
            return scheduler->plans[i];
        }
    }
    return (struct plan){.floor_ns = earlier || schedule->skips_missed ? wall_ns : 0};
}

/* Without memory it goes on with the old edition. */
static void catch_up_with_reload(struct engine *engine) {
    struct scheduler *scheduler = &engine->scheduler;
    struct generation *generation = engine_take_generation(engine);
    const struct ring *schedules = &generation->settings->schedules;
    struct plan *plans = generation == scheduler->generation ? NULL : calloc(schedules->count + 1, sizeof *plans);
    if (!plans) {
        generation_release(generation);
        return;
    }
    for (size_t i = 0; i < schedules->count; i++) {
        plans[i] = carry_over(scheduler, ring_at(schedules, i), clock_now(&engine->clock).wall_ns);
    }
    scheduler_close(scheduler);
    scheduler->generation = generation;
    scheduler->plans = plans;
}

static moonq_code enrol(struct engine *engine, const struct schedule *schedule, struct plan *plan, moonq_error *error) {
    struct store_command command = {.kind = STORE_REGISTER_SCHEDULE,
                                    .schedule = {schedule->name, schedule_fingerprint(schedule)}};
    moonq_code code = inspect_command(engine, &command, error);
    plan->is_enrolled = !code;
    if (!code && command.schedule.handled_until_ns > clock_now(&engine->clock).wall_ns + LATEST_FIRING_NS) {
        log_format(&engine->log, MOONQ_LOG_WARN,
                   "schedule %s last fired under a clock that was ahead, and rests until that time comes again; rename "
                   "it to start afresh",
                   quote(schedule->name).text);
    }
    plan->next_ns = schedule_next_ns(schedule, max_i64(command.schedule.handled_until_ns, plan->floor_ns));
    return code;
}

static moonq_code offer(struct engine *engine, const struct schedule *schedule, int64_t tick_ns, moonq_error *error) {
    moonq_request request = {0};
    request_reset(&request);
    request.options.any = true;
    request.options.at_ns = tick_ns;
    buffer_append_text(&request.task, schedule->task);
    buffer_append(&request.payload, schedule->payload.data, schedule->payload.size);
    moonq_code code =
        admit_tick(engine, &request, &(struct store_tick){schedule->name, tick_ns, schedule->overlaps}, error);
    request_close(&request);
    return code;
}

static bool is_store_trouble(moonq_code code) {
    return code == MOONQ_UNAVAILABLE || code == MOONQ_UNKNOWN;
}

/* A tick that meets either stays due, as if it had been missed. */
static bool is_temporary(moonq_code code) {
    return is_store_trouble(code) || code == MOONQ_FULL;
}

/* However many ticks are due, only the last is fired. */
static moonq_code fire(struct engine *engine, const struct schedule *schedule, struct plan *plan, moonq_error *error) {
    moonq_code code = plan->is_enrolled ? MOONQ_OK : enrol(engine, schedule, plan, error);
    int64_t wall_ns = clock_now(&engine->clock).wall_ns;
    if (code || plan->next_ns > wall_ns) {
        return code;
    }
    int64_t tick_ns = schedule_latest_ns(schedule, plan->next_ns, wall_ns);
    if (!schedule->skips_missed || wall_ns - tick_ns <= LATEST_FIRING_NS) {
        code = offer(engine, schedule, tick_ns, error);
    }
    if (!is_temporary(code)) {
        plan->next_ns = schedule_next_ns(schedule, tick_ns);
    }
    plan->has_complained &= code != MOONQ_OK;
    return code;
}

static const char *consequence_of(moonq_code code) {
    if (code == MOONQ_FULL) {
        return "will fire when its queue has room";
    }
    return is_store_trouble(code) ? "will fire when the store is back" : "has lost a tick";
}

static void complain(struct engine *engine, const struct schedule *schedule, struct plan *plan,
                     const moonq_error *error) {
    if (!plan->has_complained && error->code != MOONQ_CLOSED) {
        log_format(&engine->log, MOONQ_LOG_ERROR, "schedule %s %s: %s", quote(schedule->name).text,
                   consequence_of(error->code), error->message);
    }
    plan->has_complained = true;
}

static bool may_fire(struct engine *engine) {
    return !engine->settings->host.skips_schedules && !atomic_load(&engine->shutdown.begun) &&
           (engine->runner || crew_census(&engine->crew).serving > 0);
}

int64_t scheduler_fire(struct engine *engine) {
    struct scheduler *scheduler = &engine->scheduler;
    catch_up_with_reload(engine);
    size_t count = scheduler->generation && may_fire(engine) ? scheduler->generation->settings->schedules.count : 0;
    int64_t next_ns = NEVER;
    for (size_t i = 0; i < count; i++) {
        const struct schedule *schedule = ring_at(&scheduler->generation->settings->schedules, i);
        moonq_error error;
        moonq_code code = fire(engine, schedule, &scheduler->plans[i], &error);
        if (code) {
            complain(engine, schedule, &scheduler->plans[i], &error);
        }
        if (is_store_trouble(code) || !scheduler->plans[i].is_enrolled) {
            return clock_now(&engine->clock).monotonic_ns + LONGEST_SLEEP_NS;
        }
        int64_t due_ns = scheduler->plans[i].next_ns;
        if (code == MOONQ_FULL) {
            due_ns = clock_now(&engine->clock).wall_ns + LONGEST_SLEEP_NS;
        }
        next_ns = min_i64(next_ns, due_ns);
    }
    struct instant now = clock_now(&engine->clock);
    return next_ns == NEVER ? NEVER : time_after(now.monotonic_ns, max_i64(next_ns - now.wall_ns, 0));
}

static void *keep_firing(void *argument) {
    struct engine *engine = argument;
    platform_name_thread("moonq-schedules");
    while (!atomic_load(&engine->scheduler.stopping)) {
        int64_t next_ns = clock_os_deadline(&engine->clock, scheduler_fire(engine));
        event_wait(&engine->scheduler.wakeup, min_i64(next_ns, os_monotonic_ns() + LONGEST_SLEEP_NS));
    }
    return NULL;
}

moonq_code scheduler_expect(struct engine *engine, const struct generation *generation, moonq_error *error) {
    struct scheduler *scheduler = &engine->scheduler;
    event_set(&scheduler->wakeup);
    if (scheduler->has_thread || engine->runner || generation->settings->schedules.count == 0 ||
        engine->settings->host.skips_schedules) {
        return MOONQ_OK;
    }
    int failure = platform_start_masked_thread(&scheduler->thread, keep_firing, engine);
    scheduler->has_thread = !failure;
    return failure ? error_system(error, "start the scheduler's thread", failure) : MOONQ_OK;
}

moonq_code scheduler_open(struct engine *engine, moonq_error *error) {
    scheduler_fire(engine);
    lock_acquire(&engine->crew.lock);
    moonq_code code = scheduler_expect(engine, engine->generation, error);
    lock_release(&engine->crew.lock);
    return code;
}

void scheduler_stop(struct engine *engine) {
    struct scheduler *scheduler = &engine->scheduler;
    if (scheduler->has_thread) {
        atomic_store(&scheduler->stopping, true);
        event_set(&scheduler->wakeup);
        pthread_join(scheduler->thread, NULL);
    }
}

void scheduler_close(struct scheduler *scheduler) {
    generation_release(scheduler->generation);
    free(scheduler->plans);
}
