#include "store/vetting.h"

#include "core/name_table.h"
#include "store/common.h"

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
    struct name_table holders; /* the puts that will hold a unique key */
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
    struct job_constraints *constraints = job_constraints(put->job);
    for (size_t i = 0; constraints && i < constraints->after_count; i++) {
        const struct store_put *earlier = find_earlier(vetting, constraints->after[i]);
        constraints->after[i] = earlier ? earlier->id : constraints->after[i];
        if (!(put->outcomes && put->outcomes[i]) && !will_exist(vetting, constraints->after[i])) {
            return refuse_missing_dependency(constraints->after[i], error);
        }
    }
    return MOONQ_OK;
}

static void vet_unique(struct vetting *vetting, struct store_put *put) {
    const struct job_constraints *constraints = job_constraints(put->job);
    const struct store_put *earlier = name_table_get(&vetting->holders, put->job->queue, constraints->unique);
    struct key_holder holder = {earlier ? earlier->id : put->id, HOLDER_WAITS};
    bool is_held =
        earlier || vetting->lookups->find_holder(vetting->store, put->job->queue, constraints->unique, &holder);
    put->supersedes = is_held && constraints->replaces && holder.standing == HOLDER_RUNS;
    if (is_held && !put->supersedes) {
        put->existed = true;
        put->replaces = constraints->replaces && holder.standing == HOLDER_WAITS;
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
    const struct job_constraints *constraints = job_constraints(put->job);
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
    if (!put->existed && constraints && constraints->unique) {
        vet_unique(vetting, put);
    }
    if (put->existed) {
        return MOONQ_OK;
    }
    if (constraints && constraints->unique && vetting->vetted &&
        !name_table_set(&vetting->holders, put->job->queue, constraints->unique, put)) {
        return error_no_memory(error);
    }
    return vet_dependencies(vetting, put, error);
}

moonq_code puts_vet(struct store_put *puts, size_t count, const struct lookups *lookups, void *store,
                    moonq_error *error) {
    struct vetting vetting = {lookups, store};
    bool any_needs_it = false;
    for (size_t i = 0; i < count; i++) {
        any_needs_it |= put_needs_vetting(&puts[i]);
    }
    moonq_code code = MOONQ_OK;
    if (count > 1 && any_needs_it && !(vetting.vetted = calloc(count, sizeof(struct vetted)))) {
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
    name_table_close(&vetting.holders, NULL);
    id_table_close(&vetting.by_id);
    free(vetting.vetted);
    return code;
}
