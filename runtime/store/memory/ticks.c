/* How far each schedule has got. */
#include "store/memory/state.h"

#include <stdlib.h>

struct cursor {
    const char *name; /* first, for settings_find */
    int64_t fingerprint;
    int64_t since_ns; /* when it got that */
    int64_t last_tick_ns;
    struct job_id last_job;
};

moonq_code ticks_enrol(struct memory_store *store, struct store_command *command) {
    struct cursor *cursor = settings_find(&store->schedules, command->schedule.name);
    if (!cursor) {
        size_t name_size = strlen(command->schedule.name) + 1;
        cursor = malloc(sizeof *cursor + name_size);
        if (!cursor || !ring_push(&store->schedules, cursor)) {
            free(cursor);
            return error_no_memory(command->request.error);
        }
        *cursor = (struct cursor){memcpy(cursor + 1, command->schedule.name, name_size), .fingerprint = UNSET};
    }
    if (cursor->fingerprint != command->schedule.fingerprint) {
        cursor->fingerprint = command->schedule.fingerprint;
        cursor->since_ns = store->now.wall_ns;
    }
    command->schedule.handled_until_ns = max_i64(cursor->since_ns, cursor->last_tick_ns);
    return MOONQ_OK;
}

bool ticks_is_due(void *store, const struct store_tick *tick) {
    const struct cursor *cursor = settings_find(&((struct memory_store *)store)->schedules, tick->schedule);
    const moonq_job *last = cursor && !tick->overlaps ? index_find(store, cursor->last_job) : NULL;
    return cursor && tick->wall_ns > cursor->last_tick_ns && !(last && !state_is_final(last->state));
}

void ticks_record(struct memory_store *store, const struct enqueue_item *put) {
    struct cursor *cursor = settings_find(&store->schedules, put->tick->schedule);
    if (cursor) {
        cursor->last_tick_ns = max_i64(cursor->last_tick_ns, put->tick->wall_ns);
        cursor->last_job = put->existed ? cursor->last_job : put->id;
    }
}

void ticks_close(struct memory_store *store) {
    while (store->schedules.count > 0) {
        free(ring_pop(&store->schedules));
    }
    ring_free(&store->schedules);
}
