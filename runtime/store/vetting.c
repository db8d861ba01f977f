#include "store/vetting.h"

#include "store/common.h"

#include <search.h>
#include <stdlib.h>

/* A put that has been vetted, under the id that it came with. */
struct vetted {
    struct id_entry entry;
    const struct store_put *put;
};

struct vetting {
    const struct lookups *lookups;
    void *store;
    struct vetted *vetted; /* NULL if there is only one put */
    struct id_table by_id;
    void *holders; /* a search tree of the puts that will hold a unique key */
};

static const struct store_put *find_earlier(const struct vetting *vetting, struct job_id id) {
    const struct vetted *found = vetting->vetted ? (struct vetted *)id_table_find(&vetting->by_id, id) : NULL;
    return found ? found->put : NULL;
}

static bool will_exist(const struct vetting *vetting, struct job_id id) {
    const struct store_put *earlier = find_earlier(vetting, id);
    return (earlier && !earlier->existed) || vetting->lookups->has_job(vetting->store, id);
}

static moonq_code vet_dependencies(const struct vetting *vetting, const struct store_put *put, moonq_error *error) {
    struct job_flow *flow = job_flow(put->job);
    for (size_t i = 0; flow && i < flow->after_count; i++) {
        const struct store_put *earlier = find_earlier(vetting, flow->after[i]);
        flow->after[i] = earlier ? earlier->id : flow->after[i];
        if (!(put->outcomes && put->outcomes[i]) && !will_exist(vetting, flow->after[i])) {
            return refuse_missing_dependency(flow->after[i], error);
        }
    }
    return MOONQ_OK;
}

static int compare_keys(const void *one, const void *other) {
    const moonq_job *left = ((const struct store_put *)one)->job;
    const moonq_job *right = ((const struct store_put *)other)->job;
    int order = strcmp(left->queue->name, right->queue->name);
    return order != 0 ? order : strcmp(job_flow(left)->unique, job_flow(right)->unique);
}

static void vet_unique(struct vetting *vetting, struct store_put *put) {
    const struct job_flow *flow = job_flow(put->job);
    struct store_put *const *earlier = tfind(put, &vetting->holders, compare_keys);
    struct key_holder holder = {earlier ? (*earlier)->id : put->id, HOLDER_WAITS};
    bool is_held = earlier || vetting->lookups->find_holder(vetting->store, put->job->queue, flow->unique, &holder);
    put->supersedes = is_held && flow->replaces && holder.standing == HOLDER_RUNS;
    if (is_held && !put->supersedes) {
        put->existed = true;
        put->replaces = flow->replaces && holder.standing == HOLDER_WAITS;
        put->id = holder.id;
    }
}

/* A key whose id is taken by a job that came without one is neither compared nor recorded. */
static moonq_code vet_key(const struct vetting *vetting, struct store_put *put, const struct store_put *twin,
                          moonq_error *error) {
    int64_t existing = twin ? job_digest(twin->job) : vetting->lookups->find_key(vetting->store, put->id, &put->id);
    put->existed |= existing != 0;
    put->has_new_key = !put->existed;
    return existing != 0 && existing != job_digest(put->job) ? refuse_reused_key(error) : MOONQ_OK;
}

static moonq_code vet(struct vetting *vetting, struct store_put *put, moonq_error *error) {
    const struct job_flow *flow = job_flow(put->job);
    const struct store_put *twin = put->may_exist ? find_earlier(vetting, put->job->entry.id) : NULL;
    put->id = twin ? twin->id : put->job->entry.id;
    put->replaces = false;
    put->supersedes = false;
    put->has_new_key = false;
    put->existed = twin || (put->may_exist && vetting->lookups->has_job(vetting->store, put->id)) ||
                   (put->tick && !vetting->lookups->is_due(vetting->store, put->tick));
    moonq_code code = put->may_exist && job_digest(put->job) != 0 ? vet_key(vetting, put, twin, error) : MOONQ_OK;
    if (code) {
        return code;
    }
    if (!put->existed && flow && flow->unique) {
        vet_unique(vetting, put);
    }
    if (put->existed) {
        return MOONQ_OK;
    }
    if (flow && flow->unique && vetting->vetted && !tsearch(put, &vetting->holders, compare_keys)) {
        return error_no_memory(error);
    }
    return vet_dependencies(vetting, put, error);
}

static void leave_alone(void *put) {
    (void)put;
}

moonq_code puts_vet(struct store_put *puts, size_t count, const struct lookups *lookups, void *store,
                    moonq_error *error) {
    struct vetting vetting = {lookups, store};
    bool any_needs_it = false;
    for (size_t i = 0; i < count; i++) {
        any_needs_it |= put_needs_vetting(&puts[i]);
    }
    moonq_code code = MOONQ_OK;
    if (count > 1 && any_needs_it &&
        (!id_table_open(&vetting.by_id) || !(vetting.vetted = calloc(count, sizeof(struct vetted))))) {
        code = error_no_memory(error);
    }
    for (size_t i = 0; i < count && !code; i++) {
        code = vet(&vetting, &puts[i], error);
        if (vetting.vetted) {
            vetting.vetted[i] = (struct vetted){{puts[i].job->entry.id}, &puts[i]};
        }
        if (vetting.vetted && !find_earlier(&vetting, puts[i].job->entry.id)) {
            id_table_add(&vetting.by_id, &vetting.vetted[i].entry);
        }
        if (lookups->between_puts) {
            lookups->between_puts(store);
        }
    }
    tdestroy(vetting.holders, leave_alone);
    id_table_close(&vetting.by_id);
    free(vetting.vetted);
    return code;
}
