/* Adds up the counters of all shards. */
#include "store/redis/ops/reads.h"

#include <stdlib.h>

static void add_totals(struct store_stats *stats, const msgpack_object *totals) {
    stats->submitted += size_of(member(totals, "submitted"));
    stats->succeeded += size_of(member(totals, "done"));
    stats->failed += size_of(member(totals, "failed"));
    stats->cancelled += size_of(member(totals, "cancelled"));
    stats->retried += size_of(member(totals, "retried"));
    stats->dropped += size_of(member(totals, "dropped"));
}

static bool add_queue(struct redis_store *store, struct store_stats *stats, const msgpack_object *queue,
                      const msgpack_object *oldest) {
    struct queue_stats counts = {.paused = has(queue, "is_paused"),
                                 .queue = queue_named(store, text_of(member(queue, "name")))};
    counts.jobs[MOONQ_STATE_READY] = size_of(member(member(queue, "jobs"), "reserved"));
    bool has_jobs = false;
    for (int state = 0; state < STATE_COUNT; state++) {
        counts.jobs[state] += size_of(member(member(queue, "jobs"), STATE_NAMES[state]));
        has_jobs |= counts.jobs[state] > 0;
    }
    counts.oldest_ready_ns = counts.queue ? digits_in(oldest, counts.queue->name) : 0;
    add_totals(stats, member(queue, "totals"));
    if (counts.queue && counts.queue->index != UNLISTED_QUEUE) {
        stats->queues[counts.queue->index] = counts;
    } else if (counts.queue && has_jobs) {
        struct queue_stats *unlisted = reallocarray(stats->unlisted, stats->unlisted_count + 1, sizeof *unlisted);
        if (!unlisted) {
            return no_memory(store);
        }
        stats->unlisted = unlisted;
        unlisted[stats->unlisted_count++] = counts;
    }
    return counts.queue != NULL;
}

static bool add_shard(struct redis_store *store, struct store_stats *stats, struct shard *shard, bool wants_ages) {
    struct call call = {
        shard, "stats", .only_reads = true, .may_defer = true, .runs_maintenance = true, .awaits = AWAITS_OWN};
    wire_boolean(&call.argument, wants_ages);
    bool succeeded = call_make(&store->rpc, &call);
    for (size_t i = 0; succeeded && i < count_of(member(call.result, "queues")); i++) {
        succeeded = add_queue(store, stats, element(member(call.result, "queues"), i), member(call.result, "oldest"));
    }
    if (succeeded && shard == home_shard(store)) {
        stats->other_workers = size_of(member(call.result, "other_workers"));
    }
    call_close(&call);
    return succeeded;
}

bool redis_read_stats(struct redis_store *store, struct store_read *read) {
    struct store_stats *stats = read->stats.out;
    read_discard_result(read);
    *stats = (struct store_stats){.queues = stats->queues};
    for (size_t i = 0; i < count_queues(store); i++) {
        stats->queues[i] = (struct queue_stats){.queue = store->queues[i].queue};
    }
    bool succeeded = shards_consult_directory(store);
    for (size_t i = 0; succeeded && i < store->rpc.shards.count; i++) {
        succeeded = add_shard(store, stats, shard_at(store, i), read->stats.wants_ages);
    }
    return succeeded;
}
