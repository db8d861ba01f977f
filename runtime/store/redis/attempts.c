/* What a running job asks for: its inputs, its steps and its children. */
#include "store/redis/state.h"

/* Its argument is left open. */
static struct call begin_call(struct redis_store *store, const struct store_claim *claim, const char *operation) {
    struct call call = {shard_of(store, claim->job->queue), operation, .only_reads = true};
    wire_begin_map(&call.argument);
    wire_place(wire_key(&call.argument, "place"), redis_claim_of(claim)->place);
    return call;
}

static bool make(struct redis_store *store, struct call *call, struct store_request *request) {
    wire_end(&call->argument);
    if (!call_make(store, call)) {
        return false;
    }
    request->code = has(call->result, "is_spent") ? refuse_lost_claim(request->error) : MOONQ_OK;
    return true;
}

static void take_inputs(struct redis_store *store, struct store_read *read, const msgpack_object *reports) {
    bool is_whole = count_of(reports) > 0;
    for (size_t i = 0; is_whole && i < count_of(reports) && !read->request.code; i++) {
        is_whole = is_present(item(reports, i));
        struct slice result;
        if (!record_read_result(store, text_of(item(reports, i)), &result)) {
            read->request.code = error_no_memory(read->request.error);
            return;
        }
        inputs_append(read->attempt.value, result);
        read->request.code = read->attempt.value->size > read->attempt.max_bytes ? MOONQ_FULL : MOONQ_OK;
    }
    if (!is_whole) {
        read->request.code = error_set(read->request.error, MOONQ_INVALID, "the job's stored inputs are damaged");
    }
}

static enum stride read_inputs(struct redis_store *store, const struct store_claim *claim, struct store_read *read) {
    int64_t count = job_constraints(claim->job) ? (int64_t)job_constraints(claim->job)->after_count : 0;
    struct redis_request *progress = redis_request_of(&read->request);
    struct call call = begin_call(store, claim, "read_inputs");
    wire_integer(wire_key(&call.argument, "offset"), progress->scanned);
    wire_integer(wire_key(&call.argument, "count"), count);
    bool succeeded = make(store, &call, &read->request);
    if (succeeded && !read->request.code && count > 0) {
        take_inputs(store, read, call.cargo);
        progress->scanned += (int64_t)count_of(call.cargo);
    }
    call_close(&call);
    return stride_after(succeeded, read->request.code || progress->scanned >= count);
}

static enum stride read_children(struct redis_store *store, const struct store_claim *claim, struct store_read *read) {
    struct call call = begin_call(store, claim, "read_children");
    call.may_defer = true;
    wire_integer(wire_key(&call.argument, "offset"), redis_request_of(&read->request)->scanned);
    bool succeeded = make(store, &call, &read->request);
    size_t count = succeeded ? count_of(call.cargo) : 0;
    for (size_t i = 0; i < count; i++) {
        children_read_records(text_of(item(call.cargo, i)), read->attempt.value);
    }
    redis_request_of(&read->request)->scanned += (int64_t)count;
    call_close(&call);
    return stride_after(succeeded, count == 0);
}

static bool read_step(struct redis_store *store, const struct store_claim *claim, struct store_read *read) {
    struct call call = begin_call(store, claim, "read_step");
    wire_text(wire_key(&call.argument, "name"), read->attempt.name);
    bool succeeded = make(store, &call, &read->request);
    if (succeeded && !read->request.code) {
        struct slice value = text_of(member(call.result, "value"));
        buffer_append(read->attempt.value, value.data, value.size);
        read->request.code = value.data ? MOONQ_OK : MOONQ_NOT_FOUND;
    }
    call_close(&call);
    return succeeded;
}

static bool write_step(struct redis_store *store, const struct store_claim *claim, struct store_command *command) {
    struct call call = begin_call(store, claim, "write_step");
    call.only_reads = false;
    call.awaits_replicas = true;
    wire_text(wire_key(&call.argument, "name"), command->step.name);
    wire_bytes(wire_key(&call.argument, "value"), buffer_slice(command->step.value));
    bool succeeded = make(store, &call, &command->request);
    call_close(&call);
    return succeeded;
}

enum stride attempts_advance(struct redis_store *store, struct store_request *request) {
    const struct store_claim *claim = claims_find(&store->io.claims, attempt_data_of(request)->token);
    if (!claim || atomic_load(&claim->lost)) {
        request->code = refuse_lost_claim(request->error);
        return STRIDE_IS_LAST;
    }
    if (request->type == STORE_COMMAND) {
        return stride_after(write_step(store, claim, command_of(request)), true);
    }
    struct store_read *read = read_of(request);
    if (read->kind == STORE_READ_INPUTS) {
        return read_inputs(store, claim, read);
    }
    if (read->kind == STORE_READ_CHILDREN) {
        return read_children(store, claim, read);
    }
    return stride_after(read_step(store, claim, read), true);
}
