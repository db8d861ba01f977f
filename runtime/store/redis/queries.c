/* Serving a query, and the ones that concern whole queues or schedules. */
#include "store/redis/state.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Tallies ---- */

static void add_totals(struct store_stats *stats, const msgpack_object *totals) {
    stats->submitted += size_of(member(totals, "submitted"));
    stats->succeeded += size_of(member(totals, "done"));
    stats->failed += size_of(member(totals, "failed"));
    stats->cancelled += size_of(member(totals, "cancelled"));
    stats->retried += size_of(member(totals, "retried"));
    stats->dropped += size_of(member(totals, "dropped"));
}

static bool add_lane(struct redis_store *store, struct store_stats *stats, const msgpack_object *lane,
                     const msgpack_object *oldest) {
    struct queue_stats counts = {.paused = has(lane, "is_paused"),
                                 .queue = queue_named(store, text_of(member(lane, "name")))};
    counts.jobs[MOONQ_STATE_READY] = size_of(member(member(lane, "jobs"), "reserved"));
    bool has_jobs = false;
    for (int state = 0; state < STATE_COUNT; state++) {
        counts.jobs[state] += size_of(member(member(lane, "jobs"), STATE_NAMES[state]));
        has_jobs |= counts.jobs[state] > 0;
    }
    counts.oldest_ready_ns = counts.queue ? digits_of(text_of(member(oldest, counts.queue->name))) : 0;
    add_totals(stats, member(lane, "totals"));
    if (counts.queue && counts.queue->index != UNLISTED_QUEUE) {
        stats->queues[counts.queue->index] = counts;
    } else if (counts.queue && has_jobs) {
        struct queue_stats *unlisted = reallocarray(stats->unlisted, stats->unlisted_count + 1, sizeof *unlisted);
        if (!unlisted) {
            return lack_memory(store);
        }
        stats->unlisted = unlisted;
        unlisted[stats->unlisted_count++] = counts;
    }
    return counts.queue != NULL;
}

static bool add_shard(struct redis_store *store, struct store_stats *stats, struct shard *shard, bool wants_ages) {
    struct call call = {shard, "stats", .only_reads = true, .may_defer = true, .tidies = true, .awaits = AWAITS_OWN};
    wire_boolean(&call.argument, wants_ages);
    bool succeeded = call_make(store, &call);
    for (size_t i = 0; succeeded && i < count_of(member(call.result, "queues")); i++) {
        succeeded = add_lane(store, stats, item(member(call.result, "queues"), i), member(call.result, "oldest"));
    }
    if (succeeded && shard == home_shard(store)) {
        stats->other_workers = size_of(member(call.result, "other_workers"));
    }
    call_close(&call);
    return succeeded;
}

static bool fill_tally(struct redis_store *store, struct store_read *read) {
    struct store_stats *stats = read->stats.out;
    if (read->request.has_begun) {
        read_discard_result(read);
    }
    *stats = (struct store_stats){.queues = stats->queues};
    read->request.has_begun = true;
    for (size_t i = 0; i < store->io.setup.catalog->queue_count; i++) {
        stats->queues[i] = (struct queue_stats){.queue = store->lanes[i].queue};
    }
    bool succeeded = shards_consult_directory(store);
    for (size_t i = 0; succeeded && i < store->shards.count; i++) {
        succeeded = add_shard(store, stats, shard_at(store, i), read->stats.wants_ages);
    }
    return succeeded;
}

/* ---- Schedules and pauses ---- */

/* A schedule's ticks go to the shard of its queue, which a reload can change. So every shard knows it. */
static bool enrol_schedule(struct redis_store *store, struct store_command *command) {
    int64_t since_ns = NEVER;
    int64_t last_tick_ns = 0;
    bool succeeded = true;
    for (size_t i = 0; succeeded && i < (is_cluster(store) ? store->io.setup.catalog->queue_count : 1); i++) {
        struct call call = {shard_at(store, i), "register_schedule", .is_harmless = true};
        struct wire *wire = &call.argument;
        wire_begin_map(wire);
        wire_text(wire_key(wire, "name"), command->schedule.name);
        wire_begin_text(wire_key(wire, "fingerprint"));
        buffer_format(&wire->bytes, "%" PRId64, command->schedule.fingerprint);
        wire_end(wire);
        wire_end(wire);
        succeeded = call_make(store, &call);
        if (succeeded) {
            since_ns = min_i64(since_ns, digits_of(text_of(member(call.result, "since"))));
            last_tick_ns = max_i64(last_tick_ns, digits_of(text_of(member(call.result, "last_tick"))));
        }
        call_close(&call);
    }
    command->schedule.handled_until_ns = max_i64(since_ns, last_tick_ns);
    return succeeded;
}

static bool set_paused(struct redis_store *store, struct store_command *command) {
    struct call call = {shard_of(store, command->queue), "set_paused"};
    wire_begin_map(&call.argument);
    wire_text(wire_key(&call.argument, "queue"), command->queue->name);
    wire_flag(&call.argument, "is_paused", command->kind == STORE_PAUSE);
    wire_end(&call.argument);
    bool succeeded = call.shard && call_make(store, &call);
    command->start_wait_ns = succeeded ? digits_of(text_of(member(call.result, "start_wait"))) : 0;
    call_close(&call);
    return succeeded;
}

/* ---- Any ---- */

static enum stride advance(struct redis_store *store, struct store_request *request) {
    if (is_read(request, STORE_READ_STATS)) {
        return stride_after(fill_tally(store, read_of(request)), true);
    }
    if (is_read(request, STORE_LIST_PAGE)) {
        return pages_advance(store, read_of(request));
    }
    if (is_command(request, STORE_REGISTER_SCHEDULE)) {
        return stride_after(enrol_schedule(store, command_of(request)), true);
    }
    if (is_command(request, STORE_PAUSE) || is_command(request, STORE_RESUME)) {
        return stride_after(set_paused(store, command_of(request)), true);
    }
    return (attempt_data_of(request) ? attempts_advance : search_advance)(store, request);
}

/* One that has an error to tell is completed at once, because several requests may point to the same. */
void queries_serve(struct redis_store *store) {
    struct store_request *request = store->serving.first;
    if (redis_request_of(request)->serial == 0) {
        redis_request_of(request)->serial = ++store->last_query_serial;
    }
    enum stride stride = advance(store, request);
    if (stride != STRIDE_IS_LAST) {
        thread_set_aside(store, stride);
        return;
    }
    io_thread_complete(&store->io, request_queue_pop(&store->serving));
}
