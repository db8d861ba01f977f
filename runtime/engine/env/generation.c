#include "engine/env/generation.h"

#include "os/clock.h"

#include <stdlib.h>

moonq_code generation_new(struct settings *settings, struct catalog *catalog, struct generation **made,
                          moonq_error *error) {
    struct generation *generation = platform_allocate_aligned(sizeof *generation);
    if (!generation) {
        settings_free(settings);
        return error_no_memory(error);
    }
    generation->settings = settings;
    generation->references = 1;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    generation->read_at_ns = now.tv_sec * MOONQ_SECOND + now.tv_nsec;
    moonq_code code = policy_table_open(&generation->policy_table, settings, catalog, error);
    if (code) {
        generation_release(generation);
        return code;
    }
    *made = generation;
    return MOONQ_OK;
}

struct generation *generation_retain(struct generation *generation) {
    atomic_fetch_add(&generation->references, 1);
    return generation;
}

void generation_release(struct generation *generation) {
    if (generation && atomic_fetch_sub(&generation->references, 1) == 1) {
        blob_map_close(&generation->modules);
        blob_map_close(&generation->required_modules);
        buffer_free(&generation->inherited_modules);
        policy_table_close(&generation->policy_table);
        settings_free(generation->settings);
        free(generation);
    }
}
