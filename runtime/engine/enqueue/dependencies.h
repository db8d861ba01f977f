/* Resolves the entries of a request's `after`, which are futures, ids or names within a workflow, to job ids. */
#ifndef MOONQ_ENGINE_ENQUEUE_DEPENDENCIES_H
#define MOONQ_ENGINE_ENQUEUE_DEPENDENCIES_H

#include "core/name_table.h"
#include "core/request.h"
#include "store/store.h"

/* The entries of one call that enqueues several jobs. */
struct workflow {
    const moonq_request *const *requests; /* all of its entries, for messages */
    size_t count;
    struct name_table ids; /* of struct job_id, by the name of the entry */
};

/* Lets later entries depend on this entry by its name, if it has one. */
moonq_code workflow_add(struct workflow *workflow, const moonq_request *request, struct job_id id, moonq_error *error);
void workflow_close(struct workflow *workflow);

/* Sets the item's outcomes and `*ids`, which the caller frees even after a failure. `workflow` may be NULL. */
moonq_code dependencies_resolve(const moonq_request *request, const struct workflow *workflow, struct job_id **ids,
                                struct enqueue_item *item, moonq_error *error);

/* How many of the request's dependencies are futures that have finished. */
size_t dependencies_count_finished(const moonq_request *request);

#endif
