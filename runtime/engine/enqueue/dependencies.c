#include "engine/enqueue/dependencies.h"

#include "base/text.h"
#include "engine/future/future.h"

#include <stdlib.h>

static const struct job_id *find_entry(const struct workflow *workflow, const char *name) {
    return workflow ? name_table_get(&workflow->ids, NULL, name) : NULL;
}

moonq_code workflow_add(struct workflow *workflow, const moonq_request *request, struct job_id id, moonq_error *error) {
    if (request->name.size == 0) {
        return MOONQ_OK;
    }
    if (find_entry(workflow, request->name.data)) {
        return error_set(error, MOONQ_INVALID, "an earlier entry has the name %s", quote(request->name.data).text);
    }
    struct job_id *entry = malloc(sizeof *entry);
    if (entry) {
        *entry = id;
    }
    if (!entry || !name_table_set(&workflow->ids, NULL, request->name.data, entry)) {
        free(entry);
        return error_no_memory(error);
    }
    return MOONQ_OK;
}

void workflow_close(struct workflow *workflow) {
    name_table_close(&workflow->ids, free);
}

static moonq_code refuse_name(const struct workflow *workflow, const char *name, moonq_error *error) {
    for (size_t i = 0; workflow && i < workflow->count; i++) {
        if (slice_equals(buffer_slice(&workflow->requests[i]->name), name)) {
            return error_set(error, MOONQ_INVALID,
                             "after: %s is this entry or a later one; list each job below those that it follows, so "
                             "that there can be no cycle",
                             quote(name).text);
        }
    }
    return error_set(error, MOONQ_INVALID,
                     "after: %s is neither a job's id nor the name of an earlier entry that was accepted",
                     quote(name).text);
}

/* With its outcome at hand, a dependency need not be in the store any more. */
static moonq_code take_outcome(const moonq_request *request, size_t index, struct enqueue_item *item,
                               moonq_error *error) {
    const moonq_future *future = request_dependency(request, index)->future;
    if (!future_is_finished(future) || future->job->state == MOONQ_STATE_CLOSED) {
        return MOONQ_OK;
    }
    if (future->job->state == MOONQ_STATE_REJECTED) {
        return error_set(error, MOONQ_INVALID, "after: %s was rejected",
                         quote(request_dependency_text(request, index)).text);
    }
    if (!item->outcomes && !(item->outcomes = calloc(request_dependency_count(request), sizeof(moonq_job *)))) {
        return error_no_memory(error);
    }
    item->outcome_count = request_dependency_count(request);
    item->outcomes[index] = job_retain(future->job);
    return MOONQ_OK;
}

moonq_code dependencies_resolve(const moonq_request *request, const struct workflow *workflow, struct job_id **ids,
                                struct enqueue_item *item, moonq_error *error) {
    size_t count = request_dependency_count(request);
    *ids = calloc(count, sizeof **ids);
    moonq_code code = *ids ? MOONQ_OK : error_no_memory(error);
    for (size_t i = 0; i < count && !code; i++) {
        const char *text = request_dependency_text(request, i);
        const moonq_future *future = request_dependency(request, i)->future;
        const struct job_id *entry = find_entry(workflow, text);
        if (future) {
            (*ids)[i] = future_id(future);
            code = take_outcome(request, i, item, error);
        } else if (entry) {
            (*ids)[i] = *entry;
        } else if (!id_parse(slice_of(text), &(*ids)[i])) {
            code = refuse_name(workflow, text, error);
        }
    }
    return code;
}

size_t dependencies_count_finished(const moonq_request *request) {
    size_t count = 0;
    for (size_t i = 0; i < request_dependency_count(request); i++) {
        const moonq_future *future = request_dependency(request, i)->future;
        count += future && future_is_finished(future);
    }
    return count;
}
