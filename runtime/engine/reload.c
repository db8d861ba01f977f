#include "engine/reload.h"

#include "engine/engine.h"

#include <stdlib.h>

static moonq_code enter_request(struct engine *engine, moonq_config *config, struct notices *notices,
                                moonq_error *error) {
    struct reloads *reloads = &engine->reloads;
    if (engine->crew.frozen) {
        return crew_refuse_change(error);
    }
    moonq_code code = config ? config_inherit(config, &reloads->config, error) : MOONQ_OK;
    if (!code && !reloads->scout_is_out && !engine->runner) {
        code = crew_send_scout(engine, error);
    }
    if (code) {
        return code;
    }
    reloads->scout_is_out = true;
    reloads->requested = true;
    notices_move(notices, &reloads->for_request);
    if (config) {
        moonq_config replaced = reloads->config;
        reloads->config = *config;
        *config = replaced;
    }
    return MOONQ_OK;
}

moonq_code reload_request(struct engine *engine, const moonq_config *config, moonq_status_callback callback, void *user,
                          moonq_error *error) {
    struct notice *notice = callback ? notice_new(callback, user) : NULL;
    if (callback && !notice) {
        return error_no_memory(error);
    }
    struct notices notices = {notice, notice};
    moonq_config copy = {0};
    moonq_code code = config ? config_copy(config, &copy, error) : MOONQ_OK;
    if (!code) {
        lock_acquire(&engine->crew.lock);
        code = enter_request(engine, config ? &copy : NULL, &notices, error);
        lock_release(&engine->crew.lock);
    }
    config_close(&copy);
    free(notices.first);
    return code;
}

/* Returns false, and the scout's work is over, if there is no request. */
static bool take_request(struct engine *engine) {
    struct reloads *reloads = &engine->reloads;
    lock_acquire(&engine->crew.lock);
    bool requested = reloads->requested;
    reloads->requested = false;
    reloads->scout_is_out = requested;
    reloads->underway = requested;
    notices_move(&reloads->for_request, &reloads->for_scout);
    lock_release(&engine->crew.lock);
    return requested;
}

static void finish(struct engine *engine, const moonq_error *outcome) {
    struct notices notices = {0};
    lock_acquire(&engine->crew.lock);
    bool underway = engine->reloads.underway;
    engine->reloads.underway = false;
    notices_move(&engine->reloads.for_scout, &notices);
    lock_release(&engine->crew.lock);
    if (!underway) {
        return;
    }
    if (!outcome->code) {
        log_format(&engine->log, MOONQ_LOG_INFO, "reloaded");
    } else if (outcome->code != MOONQ_CLOSED) {
        log_format(&engine->log, MOONQ_LOG_ERROR, "the reload failed, and nothing has changed: %s", outcome->message);
    }
    tracker_post(&engine->tracker, &notices, outcome);
}

/* Even reading is watched, because a file system can hang. */
static moonq_code read_settings(struct worker *scout, struct settings **settings, moonq_error *error) {
    struct engine *engine = scout->engine;
    moonq_config config = {0};
    lock_acquire(&engine->crew.lock);
    moonq_code code =
        engine->crew.frozen ? crew_refuse_change(error) : config_copy(&engine->reloads.config, &config, error);
    lock_release(&engine->crew.lock);
    if (code) {
        return code;
    }
    instance_begin_chore(scout);
    atomic_store(&scout->attempt.subject, "the configuration");
    watch_list_refresh(&engine->watch_list);
    code = engine->parts->resolve(&config, &engine->watch_list, settings, error);
    config_close(&config);
    return instance_end_chore(scout, "reading", code, error);
}

static moonq_code read_generation(struct worker *scout, moonq_error *error) {
    struct engine *engine = scout->engine;
    struct settings *settings = NULL;
    moonq_code code = read_settings(scout, &settings, error);
    const char *fixed = code ? NULL : settings_unreloadable_change(engine->settings, settings);
    if (fixed) {
        code = error_set(error, MOONQ_INVALID, "a change to %s takes a restart", fixed);
    }
    code = code ? code : features_check_settings(engine->store->missing_features, settings, error);
    if (code) {
        settings_free(settings);
        return code;
    }
    code = generation_new(settings, &engine->catalog, &scout->generation, error);
    if (!code) {
        struct generation *current = engine_take_generation(engine);
        code = generation_recall_modules(scout->generation, current, error);
        generation_release(current);
    }
    return code;
}

/* Workers take up an edition under the same lock, so its code never runs before its tasks are known. */
static moonq_code publish(struct worker *scout, moonq_error *error) {
    struct engine *engine = scout->engine;
    const struct settings *settings = scout->generation->settings;
    lock_acquire(&engine->crew.lock);
    moonq_code code =
        engine->crew.frozen ? crew_refuse_change(error) : scheduler_expect(engine, scout->generation, error);
    if (code) {
        lock_release(&engine->crew.lock);
        return code;
    }
    struct generation *previous = atomic_exchange(&engine->generation, generation_retain(scout->generation));
    atomic_store(&previous->is_replaced, true);
    generation_enter_tasks(scout->generation, instances_any(scout), &engine->catalog);
    log_configure(&engine->log, &settings->log);
    bool resizes = settings->workers != previous->settings->workers && !engine->runner;
    crew_reorganize(engine, resizes ? (size_t)settings->workers : engine->crew.wanted);
    lock_release(&engine->crew.lock);
    generation_release(previous);
    generation_warn(scout->generation, &engine->catalog, &engine->log);
    return MOONQ_OK;
}

static moonq_code try_generation(struct worker *scout, moonq_error *error) {
    moonq_code code = read_generation(scout, error);
    struct engine *engine = scout->engine;
    if (!code) {
        scout->loads_only = scout->generation->settings->workers == 0 && crew_census(&engine->crew).serving == 0;
        code = instances_open(scout, error);
    }
    if (code && atomic_load(&engine->shutdown.begun)) {
        return crew_refuse_change(error);
    }
    return code ? code : publish(scout, error);
}

void reload_serve(struct worker *scout) {
    while (!scout->abandoned && take_request(scout->engine)) {
        moonq_error outcome;
        outcome.code = try_generation(scout, &outcome);
        if (!scout->abandoned) {
            finish(scout->engine, &outcome);
        }
        instances_close(scout);
        generation_release(scout->generation);
        scout->generation = NULL;
    }
}

void reload_abandon(struct engine *engine, const moonq_error *reason) {
    struct reloads *reloads = &engine->reloads;
    finish(engine, reason);
    moonq_error refusal;
    lock_acquire(&engine->crew.lock);
    bool refused = reloads->requested && crew_send_scout(engine, &refusal);
    reloads->scout_is_out = reloads->requested;
    lock_release(&engine->crew.lock);
    while (refused && take_request(engine)) {
        finish(engine, &refusal);
    }
}
