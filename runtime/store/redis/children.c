/* The records of a job's children, as lua/redis/steps.lua keeps them. */
#include "store/redis/state.h"

/* The script knows ids only as text, so a stored record has that in place of the id's bytes. */
enum { KEY_SIZE = CHILD_RECORD_SIZE - ID_BYTES, STORED_SIZE = KEY_SIZE + ID_DIGITS };
enum { RECORDS_A_CALL = 20 * LONGEST_RUN };

static void append_key(struct buffer *buffer, const struct enqueue_item *put, bool is_stored) {
    child_record_append(buffer, &(struct child_record){*put->child_key, is_stored});
    buffer->size -= buffer->failed ? 0 : ID_BYTES;
}

void children_write_key(struct wire *wire, const struct enqueue_item *put) {
    wire_begin_text(wire);
    append_key(&wire->bytes, put, true);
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

void children_read_records(struct slice stored, struct buffer *records) {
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

bool children_are_distant(struct redis_store *store, const struct store_enqueue *enqueue) {
    const struct store_claim *parent = children_find_parent(store, enqueue);
    return parent && shard_of(store, parent->job->queue) != puts_destination(store, enqueue);
}

/* Returns how many. */
static size_t write_some(struct wire *wire, const struct store_enqueue *enqueue, size_t first, bool are_stored) {
    size_t count = (size_t)min_i64((int64_t)(enqueue->item_count - first), RECORDS_A_CALL);
    wire_flag(wire, "is_in_step", enqueue->items[0].child_key->is_in_step);
    wire_begin_list(wire_key(wire, "records"));
    for (size_t at = 0; at < count; at += LONGEST_RUN) {
        size_t run = count - at < LONGEST_RUN ? count - at : LONGEST_RUN;
        children_write_records(wire, enqueue->items + first + at, run, are_stored);
    }
    wire_end(wire);
    return count;
}

bool children_record_distant(struct redis_store *store, struct store_enqueue *enqueue, bool are_stored,
                             size_t *recorded) {
    const struct store_claim *parent = children_find_parent(store, enqueue);
    bool has_records = enqueue->items[0].child_key && *recorded < enqueue->item_count;
    struct call call = {shard_of(store, parent->job->queue), "record_children", .is_harmless = true,
                        .awaits_replicas = has_records};
    wire_begin_map(&call.argument);
    wire_place(wire_key(&call.argument, "place"), redis_claim_of(parent)->place);
    size_t count =
        has_records ? write_some(&call.argument, enqueue, *recorded, are_stored) : enqueue->item_count - *recorded;
    wire_end(&call.argument);
    bool succeeded = call_make(store, &call);
    *recorded += succeeded ? count : 0;
    if (succeeded && has(call.result, "is_spent") && !are_stored) {
        moonq_error refusal;
        refuse_stopped_parent(&refusal);
        io_thread_defer_refusal(enqueue, &refusal);
    }
    call_close(&call);
    return succeeded;
}

bool children_confirm_distant(struct redis_store *store, struct store_enqueue *enqueue, size_t *confirmed) {
    bool is_needed = !enqueue->request.code && enqueue->items[0].child_key && children_are_distant(store, enqueue);
    return is_needed && children_record_distant(store, enqueue, true, confirmed) && *confirmed < enqueue->item_count;
}
