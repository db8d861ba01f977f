/* What a running job asks of the store: its inputs, its steps and the records of its children. */
#include "store/memory/bonds.h"

static moonq_code read_inputs(struct bond *bond, struct store_read *read) {
    size_t count = bond ? bond->input_count : 0;
    for (size_t i = 0; i < count && read->attempt.value->size <= read->attempt.max_bytes; i++) {
        const struct job_result *result = bond->inputs[i]->result;
        inputs_append(read->attempt.value, result ? result->value : slice_of(NULL));
    }
    return read->attempt.value->size > read->attempt.max_bytes ? MOONQ_FULL : MOONQ_OK;
}

static moonq_code read_step(struct bond *bond, struct store_read *read) {
    struct blob *step = bond ? blob_map_acquire(&bond->steps, read->attempt.name) : NULL;
    if (!step) {
        return MOONQ_NOT_FOUND;
    }
    buffer_append(read->attempt.value, step->bytes, step->size);
    blob_release(step);
    return MOONQ_OK;
}

moonq_code bonds_write_step(struct memory_store *store, struct store_command *command) {
    const struct attempt_data *step = &command->step;
    const struct store_claim *claim = claims_find(&store->claims, step->token);
    if (!claim) {
        return refuse_lost_claim(command->request.error);
    }
    struct bond *bond = bond_of(store, claim->job);
    if (!bond || !blob_map_put(&bond->steps, step->name, buffer_slice(step->value), BLOB_REPLACE)) {
        return error_no_memory(command->request.error);
    }
    bond->step_bytes += step->value->size;
    return MOONQ_OK;
}

static moonq_code read_children(const struct bond *bond, struct store_read *read) {
    if (bond) {
        buffer_append(read->attempt.value, bond->children_in_steps.data, bond->children_in_steps.size);
        buffer_append(read->attempt.value, bond->plain_children.data, bond->plain_children.size);
    }
    return MOONQ_OK;
}

moonq_code bonds_reserve_children(struct memory_store *store, const struct store_enqueue *enqueue,
                                  struct buffer **records) {
    const struct store_claim *claim = claims_find(&store->claims, enqueue->items[0].parent);
    if (!claim) {
        return refuse_stopped_parent(enqueue->request.error);
    }
    struct bond *bond = bond_of(store, claim->job);
    if (!bond) {
        return error_no_memory(enqueue->request.error);
    }
    *records = enqueue->items[0].child_key->is_in_step ? &bond->children_in_steps : &bond->plain_children;
    bool has_room = buffer_reserve(*records, enqueue->item_count * CHILD_RECORD_SIZE);
    (*records)->failed = false;
    return has_room ? MOONQ_OK : error_no_memory(enqueue->request.error);
}

void bonds_drop_plain_children(struct memory_store *store, const moonq_job *job) {
    struct bond *bond = bond_find(store, job->entry.id);
    if (bond) {
        buffer_free(&bond->plain_children);
    }
}

moonq_code bonds_read(struct memory_store *store, struct store_read *read) {
    const struct store_claim *claim = claims_find(&store->claims, read->attempt.token);
    if (!claim) {
        return refuse_lost_claim(read->request.error);
    }
    struct bond *bond = bond_find(store, claim->job->entry.id);
    if (read->kind == STORE_READ_CHILDREN) {
        return read_children(bond, read);
    }
    return (read->kind == STORE_READ_STEP ? read_step : read_inputs)(bond, read);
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
        bond->archived_bytes += input ? job_kept_bytes(input) / atomic_load(&input->references) : 0;
    }
    return bond->archived_bytes;
}

uint64_t bonds_refund_failed(struct memory_store *store, const moonq_job *job) {
    const struct bond *bond = bond_find(store, job->entry.id);
    return bond ? bond->archived_bytes : 0;
}
