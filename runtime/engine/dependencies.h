/* From the items of a request's `after` to ids. */
#ifndef MOONQ_ENGINE_DEPENDENCIES_H
#define MOONQ_ENGINE_DEPENDENCIES_H

#include "core/name_table.h"
#include "core/request.h"
#include "store/store.h"

/* The named entries of one workflow. A zeroed one is empty. */
struct workflow {
    const moonq_request *const *requests; /* all of its entries, for messages */
    size_t count;
    struct name_table ids; /* of struct job_id, by the name of the entry */
};

/* Lets later entries follow this one by its name, if it has one. */
moonq_code workflow_add(struct workflow *workflow, const moonq_request *request, struct job_id id, moonq_error *error);
void workflow_close(struct workflow *workflow);

/* Sets `*ids`, which goes to free() in every case, and the put's outcomes. `workflow` may be NULL. */
moonq_code dependencies_resolve(const moonq_request *request, const struct workflow *workflow, struct job_id **ids,
                                struct enqueue_item *put, moonq_error *error);

/* How many of those that are bound to futures have finished. */
size_t dependencies_count_finished(const moonq_request *request);

#endif
