/* What is kept for a running job: the records of its children, its steps and its inputs. See lua/redis/steps.lua. */
#include "core/inputs.h"
#include "store/redis/ops/enqueue.h"
#include "store/redis/ops/reads.h"

/* The script knows ids only as text, so a stored record has that in place of the id's bytes. */
enum { KEY_SIZE = CHILD_RECORD_SIZE - ID_BYTES, STORED_SIZE = KEY_SIZE + ID_DIGITS };
enum { RECORDS_PER_CALL = 20 * MAX_GROUP_SIZE };

static void append_key(struct buffer *buffer, const struct enqueue_item *item, bool is_stored) {
    child_record_append(buffer, &(struct child_record){*item->child_key, is_stored});
    buffer->size -= buffer->failed ? 0 : ID_BYTES;
}

void children_write_key(struct wire *wire, const struct enqueue_item *item) {
    wire_begin_text(wire);
    append_key(&wire->bytes, item, true);
    wire_end(wire);
}

void children_write_records(struct wire *wire, const struct enqueue_item *items, size_t count, bool are_stored) {
    wire_begin_text(wire);
    for (size_t i = 0; i < count; i++) {
        append_key(&wire->bytes, &items[i], are_stored);
        record_append_id(&wire->bytes, items[i].id);
    }
    wire_end(wire);
}

/* Appends the records in the form of core/child_record.h. */
static void children_read_records(struct slice stored, struct buffer *records) {
    for (size_t at = 0; at + STORED_SIZE <= stored.size; at += STORED_SIZE) {
        struct job_id id;
        char bytes[ID_BYTES];
        if (id_parse((struct slice){stored.data + at + KEY_SIZE, STORED_SIZE - KEY_SIZE}, &id)) {
            id_to_bytes(id, bytes);
            buffer_append(records, stored.data + at, KEY_SIZE);
            buffer_append(records, bytes, sizeof bytes);
        }
    }
}

/* ---- On Cluster, for a parent in another shard ---- */

const struct store_claim *children_find_parent(const struct redis_store *store, const struct store_enqueue *enqueue) {
    const struct store_claim *parent =
        enqueue->items[0].parent ? claims_find(&store->io.claims, enqueue->items[0].parent) : NULL;
    return parent && !atomic_load(&parent->lost) ? parent : NULL;
}

bool children_are_remote(struct redis_store *store, const struct store_enqueue *enqueue) {
    const struct store_claim *parent = children_find_parent(store, enqueue);
    return parent && shard_of(store, parent->job->queue) != batch_shard(store, enqueue);
}

/* Returns the number of records that it has written. */
static size_t write_some(struct wire *wire, const struct store_enqueue *enqueue, size_t first, bool are_stored) {
    size_t count = (size_t)min_i64((int64_t)(enqueue->item_count - first), RECORDS_PER_CALL);
    wire_flag(wire, "is_in_step", enqueue->items[0].child_key->is_in_step);
    wire_begin_list(wire_key(wire, "records"));
    for (size_t at = 0; at < count; at += MAX_GROUP_SIZE) {
        size_t group = count - at < MAX_GROUP_SIZE ? count - at : MAX_GROUP_SIZE;
        children_write_records(wire, enqueue->items + first + at, group, are_stored);
    }
    wire_end(wire);
    return count;
}

bool children_record_remote(struct redis_store *store, struct store_enqueue *enqueue, bool are_stored,
                            size_t *recorded) {
    const struct store_claim *parent = children_find_parent(store, enqueue);
    bool has_records = enqueue->items[0].child_key && *recorded < enqueue->item_count;
    struct call call = {shard_of(store, parent->job->queue), "record_children", .is_harmless = true,
                        .awaits_replicas = has_records};
    wire_begin_map(&call.argument);
    wire_place(wire_key(&call.argument, "place"), redis_claim_of(parent)->place);
    size_t count =
        has_records ? write_some(&call.argument, enqueue, *recorded, are_stored) : enqueue->item_count - *recorded;
    bool succeeded = call_make(&store->rpc, &call);
    *recorded += succeeded ? count : 0;
    if (succeeded && has(call.result, "is_spent") && !are_stored) {
        moonq_error refusal;
        refuse_stopped_parent(&refusal);
        io_thread_defer_refusal(enqueue, &refusal);
    }
    call_close(&call);
    return succeeded;
}

bool children_confirm_remote(struct redis_store *store, struct store_enqueue *enqueue, size_t *confirmed) {
    bool is_needed = !enqueue->request.code && enqueue->items[0].child_key && children_are_remote(store, enqueue);
    return is_needed && children_record_remote(store, enqueue, true, confirmed) && *confirmed < enqueue->item_count;
}

/* ---- A running job's reads and commands ---- */

static struct call begin_call(struct redis_store *store, const struct store_claim *claim, const char *operation) {
    struct call call = {shard_of(store, claim->job->queue), operation, .only_reads = true};
    wire_begin_map(&call.argument);
    wire_place(wire_key(&call.argument, "place"), redis_claim_of(claim)->place);
    return call;
}

static bool make(struct redis_store *store, struct call *call, struct store_request *request) {
    if (!call_make(&store->rpc, call)) {
        return false;
    }
    request->code = has(call->result, "is_spent") ? refuse_lost_claim(request->error) : MOONQ_OK;
    return true;
}

static void take_inputs(struct redis_store *store, struct store_read *read, const msgpack_object *reports) {
    bool is_whole = count_of(reports) > 0;
    for (size_t i = 0; is_whole && i < count_of(reports) && !read->request.code; i++) {
        is_whole = is_present(element(reports, i));
        struct slice result;
        if (!record_read_result(store, text_of(element(reports, i)), &result)) {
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

static enum chunk_status read_inputs(struct redis_store *store, const struct store_claim *claim,
                                     struct store_read *read) {
    int64_t count = job_constraints(claim->job) ? (int64_t)job_constraints(claim->job)->after_count : 0;
    struct redis_request *progress = redis_request_of(&read->request);
    struct call call = begin_call(store, claim, "read_inputs");
    wire_integer(wire_key(&call.argument, "offset"), progress->scanned);
    wire_integer(wire_key(&call.argument, "count"), count);
    bool succeeded = make(store, &call, &read->request);
    if (succeeded && !read->request.code && count > 0) {
        take_inputs(store, read, call.data);
        progress->scanned += (int64_t)count_of(call.data);
    }
    call_close(&call);
    return chunk_status_of(succeeded, read->request.code || progress->scanned >= count);
}

static enum chunk_status read_children(struct redis_store *store, const struct store_claim *claim,
                                       struct store_read *read) {
    struct call call = begin_call(store, claim, "read_children");
    call.may_defer = true;
    wire_integer(wire_key(&call.argument, "offset"), redis_request_of(&read->request)->scanned);
    bool succeeded = make(store, &call, &read->request);
    size_t count = succeeded ? count_of(call.data) : 0;
    for (size_t i = 0; i < count; i++) {
        children_read_records(text_of(element(call.data, i)), read->attempt.value);
    }
    redis_request_of(&read->request)->scanned += (int64_t)count;
    call_close(&call);
    return chunk_status_of(succeeded, count == 0);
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

enum chunk_status redis_serve_attempt(struct redis_store *store, struct store_request *request) {
    const struct store_claim *claim = claims_find(&store->io.claims, attempt_data_of(request)->token);
    if (!claim || atomic_load(&claim->lost)) {
        request->code = refuse_lost_claim(request->error);
        return CHUNK_LAST;
    }
    if (request->type == STORE_COMMAND) {
        return chunk_status_of(write_step(store, claim, command_of(request)), true);
    }
    struct store_read *read = read_of(request);
    if (read->kind == STORE_READ_INPUTS) {
        return read_inputs(store, claim, read);
    }
    if (read->kind == STORE_READ_CHILDREN) {
        return read_children(store, claim, read);
    }
    return chunk_status_of(read_step(store, claim, read), true);
}
