/* Creates the on_failure jobs that a shard holds as pending, and on Cluster forwards them to their queues' shards. See
 * lua/redis/failure_jobs.lua. */
#include "store/redis/ops/enqueue.h"
#include "store/redis/ops/events.h"

static const int64_t FORWARDING_AGAIN_NS = 200 * MOONQ_MILLISECOND;

/* The job's id is fixed, so the other shard stores it once however often it is forwarded. */
static bool forward(struct redis_store *store, const msgpack_object *pending) {
    const struct queue *queue = queue_named(store, text_of(member(pending, "queue")));
    struct call call = {queue ? shard_of(store, queue) : NULL, "receive_failure_job", .awaits_replicas = true};
    struct slice entry = text_of(member(pending, "put"));
    buffer_append(&call.argument.bytes, entry.data, entry.size);
    bool succeeded =
        call.shard && (store->is_in_directory || shards_try_directory(store)) && call_make(&store->rpc, &call);
    call_close(&call);
    return succeeded;
}

static bool write_failure_job(struct redis_store *store, struct wire *wire, const msgpack_object *record) {
    const struct store_listener *listener = &store->io.setup.listener;
    moonq_job *failed = record_read_job(store, record);
    moonq_job *handler = failed && listener->failure_job ? listener->failure_job(listener->context, failed) : NULL;
    if (handler) {
        entries_pack_failure_job(store, wire_key(wire, "failure_job"), handler);
    }
    job_release(handler);
    job_release(failed);
    return failed != NULL;
}

/* A job for a shard that is down is left for later. */
static bool write_completion(struct redis_store *store, struct wire *wire, const struct call *list, size_t index) {
    msgpack_object pending;
    moonq_code code = value_unpack(text_of(element(list->data, index + 1)), list->arena, &pending, NULL);
    if (code == MOONQ_NO_MEMORY) {
        return no_memory(store);
    }
    bool is_made_here = !code && has(&pending, "failed");
    if (!code && !is_made_here && !forward(store, &pending)) {
        list->shard->next_failure_jobs_ns = os_monotonic_ns() + FORWARDING_AGAIN_NS;
        return store->rpc.awaited_shard != NULL;
    }
    wire_begin(wire, WIRE_MAP);
    wire_bytes(wire_key(wire, "key"), text_of(element(list->data, index)));
    bool succeeded = !is_made_here || write_failure_job(store, wire, member(&pending, "failed"));
    wire_end(wire);
    return succeeded;
}

/* Each job that is forwarded takes a call, so the time is limited. */
bool failure_jobs_make(struct redis_store *store, struct shard *shard) {
    struct call list = {shard, "list_failure_jobs", .only_reads = true};
    struct call completion = {shard, "complete_failure_jobs", .is_harmless = true};
    wire_boolean(&list.argument, true);
    bool succeeded = call_make(&store->rpc, &list);
    int64_t until_ns = os_monotonic_ns() + MAX_EXTRA_WORK_NS;
    wire_begin(&completion.argument, WIRE_LIST);
    for (size_t i = 0; succeeded && i < count_of(list.data) && (i == 0 || os_monotonic_ns() < until_ns); i += 2) {
        succeeded = write_completion(store, &completion.argument, &list, i);
    }
    succeeded = succeeded && call_make(&store->rpc, &completion);
    call_close(&list);
    call_close(&completion);
    return succeeded;
}
