#include "engine/engine.h"

#include "engine/conclude.h"
#include "engine/interrupt.h"
#include "engine/runner.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static const moonq_error CLOSED_FIRST = {MOONQ_CLOSED, "the runtime was closed before the job had finished"};

void engine_hear(struct engine *engine, enum store_signal signal) {
    switch (signal) {
    case STORE_WORK_ARRIVED:
        crew_offer_work(&engine->crew);
        break;
    case STORE_CLAIM_REVOKED:
        atomic_fetch_add(&engine->watchdog.cancels, 1);
        watchdog_wake(&engine->watchdog);
        break;
    case STORE_FATAL_ERROR:
        break;
    case STORE_NOTHING_TO_START:
        atomic_store(&engine->shutdown.noticed, true);
        break;
    case STORE_SHUTDOWN_COMPLETE:
        crew_dismiss(engine);
        break;
    }
}

static void on_store_signal(void *context, enum store_signal signal) {
    struct engine *engine = context;
    if (engine->depot) {
        depot_hear(engine->depot, signal);
    } else {
        engine_hear(engine, signal);
    }
}

static void on_job_finished(void *context, moonq_job *job) {
    tracker_announce(&((struct engine *)context)->tracker, job);
}

static moonq_job *on_job_failed_by_store(void *engine, const moonq_job *failed) {
    return conclude_failure_job(engine, failed);
}

static void on_store_log(void *context, moonq_level level, const char *message) {
    log_format(&((struct engine *)context)->log, level, "%s", message);
}

/* The memory store holds its lock here, so its caller logs them afterwards. */
static void on_jobs_dropped(void *context, uint64_t count) {
    struct engine *engine = context;
    atomic_fetch_add(&engine->drops.unlogged, count);
    if (engine->depot) {
        drops_log_if_due(&engine->drops, &engine->log);
    }
}

static void list_awaited(void *context, struct buffer *ids) {
    tracker_list_stored(&((struct engine *)context)->tracker, ids);
}

static void on_job_vanished(void *context, struct job_id id) {
    static const moonq_error VANISHED = {MOONQ_NOT_FOUND, "the store has lost the job, so its outcome is not known"};
    tracker_end_stored(&((struct engine *)context)->tracker, id, &VANISHED);
}

static moonq_code choose_identity(struct engine *engine, moonq_error *error) {
    uint64_t entropy;
    int failure = platform_random(&entropy, sizeof entropy);
    if (failure) {
        return error_system(error, "read random bytes", failure);
    }
    struct job_id first = id_first(clock_now(&engine->clock).wall_ns, entropy);
    engine->id_origin = first.origin;
    engine->next_sequence = first.sequence;
    engine->fork_guard = platform_fork_guard_new();
    return engine->fork_guard ? MOONQ_OK : error_system(error, "map a page", errno);
}

static moonq_code read_first_generation(struct engine *engine, const moonq_config *config, moonq_error *error) {
    struct settings *settings = NULL;
    moonq_code code = config_copy(config, &engine->reloads.config, error);
    if (!code) {
        code = config_fix_working_folder(&engine->reloads.config, error);
    }
    if (!code) {
        code = engine->parts->resolve(&engine->reloads.config, &engine->watch_list, &settings, error);
    }
    if (!code) {
        code = catalog_open(&engine->catalog, settings, error);
    }
    if (code) {
        settings_free(settings);
        return code;
    }
    code = generation_new(settings, &engine->catalog, &engine->first_generation, error);
    if (!code) {
        engine->settings = settings;
        engine->generation = generation_retain(engine->first_generation);
        log_configure(&engine->log, &settings->log);
    }
    return code;
}

static moonq_code assemble(struct engine *engine, const moonq_config *config, moonq_error *error) {
    moonq_code code = log_open(&engine->log, &config->host, &engine->clock, error);
    if (!code) {
        code = read_first_generation(engine, config, error);
    }
    if (!code) {
        code = tracker_open(&engine->tracker, error);
    }
    if (!code) {
        code = engine->parts->listen(engine->settings, &engine->listener, error);
    }
    if (!code) {
        code = choose_identity(engine, error);
    }
    return code ? code : interrupt_install(engine_stop_signal(engine), error);
}

static moonq_code open_store(struct engine *engine, moonq_error *error) {
    struct store_setup setup = {engine->settings,
                                &engine->catalog,
                                &engine->clock,
                                &engine->pool,
                                {engine, on_store_signal, on_job_finished, on_job_failed_by_store, on_store_log,
                                 on_jobs_dropped, list_awaited, on_job_vanished}};
    moonq_code code = engine->parts->open_store(&setup, &engine->store, error);
    return code || !engine->store->is_shared ? code : depot_open(engine, error);
}

static moonq_code start_threads(struct engine *engine, moonq_error *error) {
    moonq_code code = watchdog_start(engine, error);
    if (code) {
        return code;
    }
    code = crew_start(engine, error);
    if (!code) {
        code = scheduler_open(engine, error);
    }
    if (code) {
        engine_shut_down(engine, 0);
        crew_dismiss(engine);
        crew_join(engine);
        watchdog_stop(engine);
    }
    return code;
}

static struct engine *engine_new(const struct host_settings *host, const struct engine_parts *parts) {
    struct engine *engine = platform_allocate_aligned(sizeof *engine);
    if (!engine) {
        return NULL;
    }
    engine->parts = parts;
    engine->listener = -1;
    engine->references = 1;
    engine->name_holders = 1;
    engine->shutdown.halt_ns = NEVER;
    if (host->test_clock_start_ns > 0) {
        clock_start_manual(&engine->clock, host->test_clock_start_ns);
    } else {
        clock_start(&engine->clock);
    }
    return engine;
}

static void warn_of_absent_functions(struct engine *engine) {
    if (engine->settings->host.set_up_state && settings_serves_isolation(engine->settings, ISOLATION_PROCESS)) {
        log_format(&engine->log, MOONQ_LOG_WARN,
                   "the functions that the host registers are absent in queues with isolation: process");
    }
}

moonq_code engine_open(const moonq_config *config, const struct engine_parts *parts, struct engine **opened,
                       moonq_error *error) {
    struct engine *engine = engine_new(&config->host, parts);
    if (!engine) {
        return error_no_memory(error);
    }
    moonq_code code = assemble(engine, config, error);
    if (!code) {
        code = open_store(engine, error);
    }
    if (!code) {
        code = config->host.threadless ? runner_open(engine, error) : start_threads(engine, error);
        if (code == MOONQ_INVALID && engine->settings->unset_variable) {
            error_suffix(error, " (the environment has no %s, which the configuration names)",
                         engine->settings->unset_variable);
        }
    }
    if (code) {
        runner_close(engine);
        log_close(&engine->log, 0);
        engine_release(engine);
        return code;
    }
    generation_warn(engine->first_generation, &engine->catalog, &engine->log);
    warn_of_absent_functions(engine);
    *opened = engine;
    return MOONQ_OK;
}

void engine_shut_down(struct engine *engine, int64_t grace_ns) {
    struct instant now = clock_now(&engine->clock);
    struct instant until = {time_after(now.monotonic_ns, grace_ns), time_after(now.wall_ns, grace_ns)};
    bool can_start_jobs = crew_freeze(&engine->crew) > 0;
    outbox_seal(&engine->outbox);
    engine->store->shutdown(engine->store, now, can_start_jobs ? until : now);
    atomic_min_i64(&engine->shutdown.halt_ns, until.monotonic_ns);
    atomic_store(&engine->shutdown.begun, true);
    watchdog_wake(&engine->watchdog);
}

moonq_code engine_close(struct engine *engine, int64_t grace_ns, moonq_error *error) {
    engine_shut_down(engine, grace_ns);
    crew_join(engine);
    if (atomic_exchange(&engine->closed, true)) {
        return error_set(error, MOONQ_CLOSED, "the runtime is closed");
    }
    scheduler_stop(engine);
    if (engine->depot) {
        outbox_flush(&engine->outbox);
        tracker_end_unfinished(&engine->tracker, &CLOSED_FIRST);
    }
    if (engine->runner) {
        runner_close(engine);
    } else {
        watchdog_stop(engine);
    }
    drops_flush(&engine->drops, &engine->log);
    int64_t grace_left_ns = atomic_load(&engine->shutdown.halt_ns) - clock_now(&engine->clock).monotonic_ns;
    bool logger_has_returned = log_close(&engine->log, grace_left_ns);
    size_t stuck = crew_census(&engine->crew).stuck;
    if (stuck > 0) {
        return error_set(error, MOONQ_TIMEOUT, "the runtime is closed, but %zu stuck %s still running", stuck,
                         stuck == 1 ? "worker is" : "workers are");
    }
    if (!logger_has_returned) {
        return error_set(error, MOONQ_TIMEOUT, "the runtime is closed, but a call of the logger has not returned");
    }
    return MOONQ_OK;
}

void engine_retain(struct engine *engine) {
    atomic_fetch_add(&engine->references, 1);
}

void engine_release(struct engine *engine) {
    if (atomic_fetch_sub(&engine->references, 1) > 1) {
        return;
    }
    if (engine->store) {
        engine->store->close(engine->store);
    }
    if (engine->listener >= 0) {
        close(engine->listener);
    }
    log_free(&engine->log);
    meters_close(&engine->meters);
    scheduler_close(&engine->scheduler);
    tracker_close(&engine->tracker);
    pool_close(&engine->pool);
    blob_map_close(&engine->shared);
    watch_list_close(&engine->watch_list);
    config_close(&engine->reloads.config);
    generation_release(engine->generation);
    generation_release(engine->first_generation);
    engine_release_names(engine);
}

void engine_hold_names(struct engine *engine) {
    atomic_fetch_add(&engine->name_holders, 1);
}

void engine_release_names(struct engine *engine) {
    if (atomic_fetch_sub(&engine->name_holders, 1) > 1) {
        return;
    }
    catalog_close(&engine->catalog);
    platform_fork_guard_free(engine->fork_guard);
    free(engine);
}

moonq_code engine_advance_clock(struct engine *engine, int64_t duration_ns, moonq_error *error) {
    if (engine->runner) {
        moonq_code code = runner_run(engine, NULL, NULL, duration_ns, error);
        return code == MOONQ_TIMEOUT ? MOONQ_OK : code;
    }
    clock_advance(&engine->clock, duration_ns);
    crew_wake_sleeping_tasks(&engine->crew);
    event_set(&engine->scheduler.wakeup);
    watchdog_wake(&engine->watchdog);
    return MOONQ_OK;
}

struct generation *engine_take_generation(struct engine *engine) {
    lock_acquire(&engine->crew.lock);
    struct generation *generation = generation_retain(engine->generation);
    lock_release(&engine->crew.lock);
    return generation;
}
