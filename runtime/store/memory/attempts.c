/* What a running job asks of the store: its inputs, its steps and the records of its children. */
#include "store/memory/bonds.h"

static moonq_code read_inputs(struct bond *bond, struct store_query *query) {
    size_t count = bond ? bond->input_count : 0;
    for (size_t i = 0; i < count && query->value->size <= query->limit; i++) {
        const struct job_result *report = bond->inputs[i]->report;
        inputs_append(query->value, report ? report->value : slice_of(NULL));
    }
    return query->value->size > query->limit ? MOONQ_FULL : MOONQ_OK;
}

static moonq_code read_step(struct bond *bond, struct store_query *query) {
    struct blob *step = bond ? blob_map_acquire(&bond->steps, query->name) : NULL;
    if (!step) {
        return MOONQ_NOT_FOUND;
    }
    buffer_append(query->value, step->bytes, step->size);
    blob_release(step);
    return MOONQ_OK;
}

static moonq_code write_step(struct bond *bond, const struct store_query *query) {
    bool written = bond && blob_map_put(&bond->steps, query->name, buffer_slice(query->value), BLOB_REPLACE);
    if (!written) {
        return error_no_memory(query->error);
    }
    bond->step_bytes += query->value->size;
    return MOONQ_OK;
}

static moonq_code read_children(const struct bond *bond, struct store_query *query) {
    if (bond) {
        buffer_append(query->value, bond->children_in_steps.data, bond->children_in_steps.size);
        buffer_append(query->value, bond->plain_children.data, bond->plain_children.size);
    }
    return MOONQ_OK;
}

moonq_code bonds_reserve_children(struct memory_store *store, const struct store_batch *batch,
                                  struct buffer **records) {
    const struct store_claim *claim = claims_find(&store->claims, batch->puts[0].parent);
    if (!claim) {
        return refuse_orphan(batch->error);
    }
    struct bond *bond = bond_of(store, claim->job);
    if (!bond) {
        return error_no_memory(batch->error);
    }
    *records = batch->puts[0].child_key->is_in_step ? &bond->children_in_steps : &bond->plain_children;
    bool has_room = buffer_reserve(*records, batch->put_count * CHILD_RECORD_SIZE);
    (*records)->failed = false;
    return has_room ? MOONQ_OK : error_no_memory(batch->error);
}

void bonds_drop_plain_children(struct memory_store *store, const moonq_job *job) {
    struct bond *bond = bond_find(store, job->entry.id);
    if (bond) {
        buffer_free(&bond->plain_children);
    }
}

moonq_code bonds_answer(struct memory_store *store, struct store_query *query) {
    const struct store_claim *claim = claims_find(&store->claims, query->token);
    if (!claim) {
        return refuse_spent_claim(query->error);
    }
    if (query->action == STORE_WRITE_STEP) {
        return write_step(bond_of(store, claim->job), query);
    }
    struct bond *bond = bond_find(store, claim->job->entry.id);
    if (query->action == STORE_READ_CHILDREN) {
        return read_children(bond, query);
    }
    return (query->action == STORE_READ_STEP ? read_step : read_inputs)(bond, query);
}

/* An input counts only by its share, or one large result would push all of its failed dependants out. */
uint64_t bonds_charge_failed(struct memory_store *store, const moonq_job *job) {
    struct bond *bond = bond_find(store, job->entry.id);
    if (!bond) {
        return 0;
    }
    bond->archived_bytes = bond->step_bytes + bond->children_in_steps.size + bond->plain_children.size;
    for (size_t i = 0; i < bond->input_count; i++) {
        const moonq_job *input = bond->inputs[i];
        bond->archived_bytes += input ? job_weight(input) / atomic_load(&input->references) : 0;
    }
    return bond->archived_bytes;
}

uint64_t bonds_refund_failed(struct memory_store *store, const moonq_job *job) {
    const struct bond *bond = bond_find(store, job->entry.id);
    return bond ? bond->archived_bytes : 0;
}
