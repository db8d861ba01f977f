#include "engine/env/env.h"

#include <inttypes.h>
#include <stdlib.h>

void env_release(struct engine_env *env) {
    if (atomic_fetch_sub(&env->references, 1) > 1) {
        return;
    }
    env->destroy(env);
    log_free(&env->log);
    metrics_close(&env->metrics);
    pool_close(&env->job_pool);
    blob_map_close(&env->shared);
    watch_list_close(&env->watch_list);
    generation_release(env->generation);
    generation_release(env->first_generation);
    env_release_catalog(env);
}

void env_release_catalog(struct engine_env *env) {
    if (atomic_fetch_sub(&env->catalog_references, 1) > 1) {
        return;
    }
    catalog_close(&env->catalog);
    platform_fork_guard_free(env->fork_guard);
    /* The environment is the first member of the engine, so this frees all of the engine. */
    free(env);
}

struct generation *env_retain_generation(struct engine_env *env) {
    lock_acquire(&env->generation_lock);
    struct generation *generation = generation_retain(env->generation);
    lock_release(&env->generation_lock);
    return generation;
}

void env_log_drops(struct engine_env *env) {
    uint64_t count = atomic_exchange(&env->unlogged_drops, 0);
    if (count > 0) {
        atomic_store(&env->next_drop_log_ns, os_monotonic_ns() + MOONQ_SECOND);
        log_format(&env->log, MOONQ_LOG_WARN,
                   "keep.failed has dropped %" PRIu64 " failed job%s, which cannot be retried now", count,
                   count == 1 ? "" : "s");
    }
}

void env_log_drops_if_due(struct engine_env *env) {
    if (atomic_load_explicit(&env->unlogged_drops, memory_order_relaxed) > 0 &&
        os_monotonic_ns() >= atomic_load(&env->next_drop_log_ns)) {
        env_log_drops(env);
    }
}
