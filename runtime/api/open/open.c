/* Opening and closing a runtime. This is the one place that names the concrete executors. */
#include "api/open/open.h"

#include "config/options.h"
#include "config/resolve.h"
#include "engine/test_driver.h"
#include "exec/lua/executor.h"
#include "exec/process/child_main.h"
#include "exec/process/executor.h"

#include <stdlib.h>

static const struct engine_parts PARTS = {
    config_resolve, options_from_lua, open_configured_store, open_listener, {&LUA_EXECUTOR, &PROCESS_EXECUTOR}};

int moonq_serve_parent(void) {
    return child_main(&LUA_EXECUTOR, options_from_lua);
}

moonq_code moonq_open(const moonq_config *config, moonq_runtime **runtime, moonq_error *error) {
    REQUIRE(runtime);
    *runtime = NULL;
    REQUIRE(config);
    moonq_runtime *opened = calloc(1, sizeof *opened);
    moonq_code code = opened ? engine_open(config, &PARTS, &opened->engine, error) : error_no_memory(error);
    if (code) {
        free(opened);
        return code;
    }
    if ((code = start_server(opened, error))) {
        moonq_free(opened);
        return code;
    }
    if (opened->engine->env.log.queue) {
        log_queue_flush(opened->engine->env.log.queue);
    }
    *runtime = opened;
    return MOONQ_OK;
}

static int64_t resolve_grace(const moonq_runtime *runtime, int64_t grace_ns) {
    return grace_ns == MOONQ_CONFIGURED ? runtime->engine->env.settings->limits.shutdown_grace_ns : grace_ns;
}

moonq_code moonq_shutdown(moonq_runtime *runtime, int64_t grace_ns, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    grace_ns = resolve_grace(runtime, grace_ns);
    REQUIRE_DURATION(grace_ns);
    engine_shut_down(runtime->engine, grace_ns);
    return MOONQ_OK;
}

static void deliver_last_callbacks(struct engine *engine) {
    while (completions_poll(&engine->completions, NEVER) > 0) {
    }
}

moonq_code moonq_close(moonq_runtime *runtime, int64_t grace_ns, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    grace_ns = resolve_grace(runtime, grace_ns);
    REQUIRE_DURATION(grace_ns);
    moonq_code code = test_driver_check_caller(runtime->engine, error);
    if (code) {
        return code;
    }
    code = engine_close(runtime->engine, grace_ns, error);
    stop_server(runtime);
    deliver_last_callbacks(runtime->engine);
    return code;
}

void moonq_free(moonq_runtime *runtime) {
    if (runtime && !env_is_inherited(&runtime->engine->env)) {
        moonq_close(runtime, 0, NULL);
        deliver_last_callbacks(runtime->engine);
        completions_close_descriptor(&runtime->engine->completions);
        env_release(&runtime->engine->env);
    }
    free(runtime);
}
