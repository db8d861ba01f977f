/* Making and carrying the on_failure jobs that a shard owes. See lua/redis/failure_jobs.lua. */
#include "store/redis/state.h"

static const int64_t CARRYING_AGAIN_NS = 200 * MOONQ_MILLISECOND;

/* Its id is fixed, so the other shard takes it once however often it is carried. */
static bool carry(struct redis_store *store, const msgpack_object *debt) {
    const struct queue *queue = queue_named(store, text_of(member(debt, "queue")));
    struct call call = {queue ? shard_of(store, queue) : NULL, "receive_failure_job", .awaits_replicas = true};
    struct slice put = text_of(member(debt, "put"));
    buffer_append(&call.argument.bytes, put.data, put.size);
    bool succeeded = call.shard && (store->is_in_directory || shards_try_directory(store)) && call_make(store, &call);
    call_close(&call);
    return succeeded;
}

static bool write_follow_up(struct redis_store *store, struct wire *wire, const msgpack_object *record) {
    const struct store_listener *listener = &store->io.setup.listener;
    moonq_job *failed = record_read_job(store, record);
    moonq_job *handler = failed && listener->failure_job ? listener->failure_job(listener->context, failed) : NULL;
    if (handler) {
        follow_up_pack(store, wire_key(wire, "failure_job"), handler);
    }
    job_release(handler);
    job_release(failed);
    return failed != NULL;
}

/* A debt to a shard that is down is left for later. */
static bool write_repayment(struct redis_store *store, struct wire *wire, const struct call *list, size_t index) {
    msgpack_object debt;
    moonq_code code = value_unpack(text_of(item(list->cargo, index + 1)), list->arena, &debt, NULL);
    if (code == MOONQ_NO_MEMORY) {
        return lack_memory(store);
    }
    bool is_made_here = !code && has(&debt, "failed");
    if (!code && !is_made_here && !carry(store, &debt)) {
        list->shard->next_repayment_ns = os_monotonic_ns() + CARRYING_AGAIN_NS;
        return store->awaited_shard != NULL;
    }
    wire_begin_map(wire);
    wire_bytes(wire_key(wire, "key"), text_of(item(list->cargo, index)));
    bool succeeded = !is_made_here || write_follow_up(store, wire, member(&debt, "failed"));
    wire_end(wire);
    return succeeded;
}

/* Each that is carried takes a call. */
static bool write_repayments(struct redis_store *store, struct wire *wire, const struct call *list) {
    int64_t until_ns = os_monotonic_ns() + LONGEST_STAY_NS;
    bool succeeded = true;
    wire_begin_list(wire);
    for (size_t i = 0; succeeded && i < count_of(list->cargo) && (i == 0 || os_monotonic_ns() < until_ns); i += 2) {
        succeeded = write_repayment(store, wire, list, i);
    }
    wire_end(wire);
    return succeeded;
}

bool debts_repay(struct redis_store *store, struct shard *shard) {
    struct call list = {shard, "list_failure_jobs", .only_reads = true};
    struct call repayment = {shard, "complete_failure_jobs", .is_harmless = true};
    wire_boolean(&list.argument, true);
    bool succeeded =
        call_make(store, &list) && write_repayments(store, &repayment.argument, &list) && call_make(store, &repayment);
    call_close(&list);
    call_close(&repayment);
    return succeeded;
}
