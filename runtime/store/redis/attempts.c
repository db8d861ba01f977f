/* What a running job asks for: its inputs, its steps and its children. */
#include "store/redis/state.h"

/* Its argument is left open. */
static struct call begin_call(struct redis_store *store, const struct store_claim *claim, const char *operation) {
    struct call call = {shard_of(store, claim->job->queue), operation, .only_reads = true};
    wire_begin_map(&call.argument);
    wire_place(wire_key(&call.argument, "place"), claim->place);
    return call;
}

static bool make(struct redis_store *store, struct call *call, struct store_query *query) {
    wire_end(&call->argument);
    if (!call_make(store, call)) {
        return false;
    }
    query->code = has(call->result, "is_spent") ? refuse_spent_claim(query->error) : MOONQ_OK;
    return true;
}

static void take_inputs(struct redis_store *store, struct store_query *query, const msgpack_object *reports) {
    bool is_whole = count_of(reports) > 0;
    for (size_t i = 0; is_whole && i < count_of(reports) && !query->code; i++) {
        is_whole = is_present(item(reports, i));
        struct slice result;
        if (!record_read_result(store, text_of(item(reports, i)), &result)) {
            query->code = error_no_memory(query->error);
            return;
        }
        inputs_append(query->value, result);
        query->code = query->value->size > query->limit ? MOONQ_FULL : MOONQ_OK;
    }
    if (!is_whole) {
        query->code = error_set(query->error, MOONQ_INVALID, "the job's stored inputs are damaged");
    }
}

static enum stride read_inputs(struct redis_store *store, const struct store_claim *claim, struct store_query *query) {
    int64_t count = job_constraints(claim->job) ? (int64_t)job_constraints(claim->job)->after_count : 0;
    int64_t *read = &query->errand.looked_at;
    struct call call = begin_call(store, claim, "read_inputs");
    wire_integer(wire_key(&call.argument, "offset"), *read);
    wire_integer(wire_key(&call.argument, "count"), count);
    bool succeeded = make(store, &call, query);
    if (succeeded && !query->code && count > 0) {
        take_inputs(store, query, call.cargo);
        *read += (int64_t)count_of(call.cargo);
    }
    call_close(&call);
    return stride_after(succeeded, query->code || *read >= count);
}

static enum stride read_children(struct redis_store *store, const struct store_claim *claim,
                                 struct store_query *query) {
    struct call call = begin_call(store, claim, "read_children");
    call.may_defer = true;
    wire_integer(wire_key(&call.argument, "offset"), query->errand.looked_at);
    bool succeeded = make(store, &call, query);
    size_t count = succeeded ? count_of(call.cargo) : 0;
    for (size_t i = 0; i < count; i++) {
        children_read_records(text_of(item(call.cargo, i)), query->value);
    }
    query->errand.looked_at += (int64_t)count;
    call_close(&call);
    return stride_after(succeeded, count == 0);
}

static bool read_step(struct redis_store *store, const struct store_claim *claim, struct store_query *query) {
    struct call call = begin_call(store, claim, "read_step");
    wire_text(wire_key(&call.argument, "name"), query->name);
    bool succeeded = make(store, &call, query);
    if (succeeded && !query->code) {
        struct slice value = text_of(member(call.result, "value"));
        buffer_append(query->value, value.data, value.size);
        query->code = value.data ? MOONQ_OK : MOONQ_NOT_FOUND;
    }
    call_close(&call);
    return succeeded;
}

static bool write_step(struct redis_store *store, const struct store_claim *claim, struct store_query *query) {
    struct call call = begin_call(store, claim, "write_step");
    call.only_reads = false;
    call.awaits_replicas = true;
    wire_text(wire_key(&call.argument, "name"), query->name);
    wire_bytes(wire_key(&call.argument, "value"), buffer_slice(query->value));
    bool succeeded = make(store, &call, query);
    call_close(&call);
    return succeeded;
}

enum stride attempts_advance(struct redis_store *store, struct store_query *query) {
    const struct store_claim *claim = claims_find(&store->claims, query->token);
    if (!claim || atomic_load(&claim->lost)) {
        query->code = refuse_spent_claim(query->error);
        return STRIDE_IS_LAST;
    }
    if (query->action == STORE_READ_INPUTS) {
        return read_inputs(store, claim, query);
    }
    if (query->action == STORE_READ_CHILDREN) {
        return read_children(store, claim, query);
    }
    return stride_after((query->action == STORE_READ_STEP ? read_step : write_step)(store, claim, query), true);
}
