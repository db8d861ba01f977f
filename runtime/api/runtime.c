/* The health, the log and a few properties of an open runtime. open/open.c opens and closes it. */
#include "api/api.h"

moonq_code moonq_status(moonq_runtime *runtime, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    return crew_status(runtime->engine, error);
}

moonq_code moonq_health(moonq_runtime *runtime, moonq_error *error) {
    moonq_code code = moonq_status(runtime, error);
    if (code) {
        return code;
    }
    if (atomic_load(&runtime->engine->shutdown.begun)) {
        return crew_refuse_change(error);
    }
    if (moonq_local_workers(runtime) == 0) {
        return error_set(error, MOONQ_UNAVAILABLE, "the runtime has no workers");
    }
    moonq_stats *stats = NULL;
    if (!(code = moonq_read_stats(runtime, &stats, error)) && stats_show_trouble(stats)) {
        code = error_set(error, MOONQ_UNAVAILABLE, "the store is failing; the log says why");
    }
    moonq_stats_free(stats);
    return code;
}

void moonq_log(moonq_runtime *runtime, moonq_level level, const char *message) {
    if (runtime && message && (unsigned)level < LEVEL_COUNT && !engine_is_inherited(runtime->engine)) {
        log_write(&runtime->engine->log, &(struct log_entry){.level = level, .message = slice_of(message)});
    }
}

size_t moonq_payload_limit(const moonq_runtime *runtime) {
    return runtime ? (size_t)runtime->engine->settings->limits.payload : 0;
}

const char *moonq_server_url(const moonq_runtime *runtime) {
    return runtime && runtime->url[0] ? runtime->url : NULL;
}
