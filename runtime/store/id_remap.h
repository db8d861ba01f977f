/* Maps the id of a job that turned out to be a duplicate to the id of the unique key's owner.
 *
 * A submitted job has an id before a shared store has seen it, and a later job may name that id as a dependency. If the
 * first job is then dropped as a duplicate, the later job must depend on the owner instead. */
#ifndef MOONQ_STORE_ID_REMAP_H
#define MOONQ_STORE_ID_REMAP_H

#include "store/store.h"

/* A zeroed map is empty. */
struct id_remap {
    struct id_table by_id;
    struct ring oldest_first;
};

/* Remembers the item's final id, if it has a future and is a duplicate. Without memory nothing is remembered, and a job
 * that depends on the item is refused. */
void id_remap_add(struct id_remap *remap, const struct enqueue_item *item, const struct settings *settings);
/* Rewrites the job's `after`. Call it before the job's dependencies are checked. */
void id_remap_apply(const struct id_remap *remap, const moonq_job *job);
void id_remap_close(struct id_remap *remap);

#endif
