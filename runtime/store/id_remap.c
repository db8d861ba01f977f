#include "store/id_remap.h"

#include <stdlib.h>

/* An entry must last for every job that is behind its own in the send buffer, and a while longer for a host that has
 * kept the id. */
enum { ENTRIES_PER_SEND_BUFFER_SLOT = 2 };

struct remapped_id {
    struct id_entry entry;
    struct job_id final_id;
};

static void forget_oldest(struct id_remap *remap) {
    struct remapped_id *oldest = ring_pop(&remap->oldest_first);
    id_table_remove(&remap->by_id, &oldest->entry);
    free(oldest);
}

void id_remap_add(struct id_remap *remap, const struct enqueue_item *item, const struct settings *settings) {
    if (!item->has_future || id_equals(item->id, item->job->entry.id)) {
        return;
    }
    struct remapped_id *added = malloc(sizeof *added);
    if (!added || !ring_push(&remap->oldest_first, added)) {
        free(added);
        return;
    }
    *added = (struct remapped_id){{item->job->entry.id}, item->id};
    id_table_add(&remap->by_id, &added->entry);
    if (remap->oldest_first.count > ENTRIES_PER_SEND_BUFFER_SLOT * (size_t)settings->store.outbox) {
        forget_oldest(remap);
    }
}

void id_remap_apply(const struct id_remap *remap, const moonq_job *job) {
    struct job_constraints *constraints = remap->oldest_first.count > 0 ? job_constraints(job) : NULL;
    for (size_t i = 0; constraints && i < constraints->after_count; i++) {
        const struct remapped_id *found = (struct remapped_id *)id_table_find(&remap->by_id, constraints->after[i]);
        if (found) {
            constraints->after[i] = found->final_id;
        }
    }
}

void id_remap_close(struct id_remap *remap) {
    while (remap->oldest_first.count > 0) {
        forget_oldest(remap);
    }
    ring_free(&remap->oldest_first);
    id_table_close(&remap->by_id);
}
