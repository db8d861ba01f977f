/* Changing a runtime while it runs: its code, its workers, what it shares, and a test's clock. */
#include "api/api.h"
#include "engine/runner.h"

moonq_code moonq_reload(moonq_runtime *runtime, const moonq_config *config, moonq_status_callback callback, void *user,
                        moonq_error *error) {
    REQUIRE_OPEN(runtime);
    struct engine *engine = runtime->engine;
    moonq_code code = runner_check_caller(engine, error);
    if (!code) {
        code = reload_request(engine, config, callback, user, error);
    }
    if (!code && engine->runner) {
        runner_reload(engine);
    }
    return code;
}

moonq_code moonq_sources_changed(moonq_runtime *runtime, bool *changed, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(changed);
    *changed = watch_list_has_changed(&runtime->engine->watch_list);
    return MOONQ_OK;
}

moonq_code moonq_resize(moonq_runtime *runtime, size_t workers, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    if (workers > MOST_WORKERS) {
        return error_set(error, MOONQ_INVALID, "%zu workers are more than the limit of %d", workers, MOST_WORKERS);
    }
    if (runtime->engine->runner) {
        return error_set(error, MOONQ_UNSUPPORTED, "a runtime without threads cannot be resized");
    }
    struct generation *generation = engine_take_generation(runtime->engine);
    const char *unset = workers > 0 ? generation->settings->unset_variable : NULL;
    moonq_code code = unset ? error_set(error, MOONQ_INVALID,
                                        "workers need ${%s}, which the environment lacks; set it and reload", unset)
                            : MOONQ_OK;
    generation_release(generation);
    return code ? code : crew_resize(runtime->engine, workers, error);
}

size_t moonq_local_workers(moonq_runtime *runtime) {
    return runtime && engine_is_usable(runtime->engine) ? crew_census(&runtime->engine->crew).serving : 0;
}

moonq_code moonq_share(moonq_runtime *runtime, const char *name, const void *data, size_t size, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(name);
    const char *problem = invalid_name_reason(slice_of(name));
    if (problem) {
        return error_set(error, MOONQ_INVALID, "the name to share under %s", problem);
    }
    struct blob_map *shelf = &runtime->engine->shared;
    if (!data && size == 0) {
        blob_map_remove(shelf, name);
        return MOONQ_OK;
    }
    REQUIRE(data);
    return blob_map_put(shelf, name, (struct slice){data, size}, BLOB_REPLACE) ? MOONQ_OK : error_no_memory(error);
}

int64_t moonq_now(moonq_runtime *runtime) {
    return runtime ? clock_now(&runtime->engine->clock).wall_ns : 0;
}

moonq_code moonq_advance(moonq_runtime *runtime, int64_t duration_ns, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE_DURATION(duration_ns);
    struct engine *engine = runtime->engine;
    if (!engine->clock.manual) {
        return error_set(error, MOONQ_INVALID, "only a runtime with a test clock can be advanced");
    }
    if (time_after(clock_now(&engine->clock).monotonic_ns, duration_ns) == NEVER) {
        return error_set(error, MOONQ_INVALID, "the clock cannot be advanced that far");
    }
    return engine_advance_clock(engine, duration_ns, error);
}
