/* Serving a query, and the ones that concern whole queues or schedules. */
#include "store/redis/state.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Tallies ---- */

static void add_totals(struct store_tally *tally, const msgpack_object *totals) {
    tally->submitted += size_of(member(totals, "submitted"));
    tally->succeeded += size_of(member(totals, "done"));
    tally->failed += size_of(member(totals, "failed"));
    tally->cancelled += size_of(member(totals, "cancelled"));
    tally->retried += size_of(member(totals, "retried"));
    tally->dropped += size_of(member(totals, "dropped"));
}

static bool add_lane(struct redis_store *store, struct store_tally *tally, const msgpack_object *lane,
                     const msgpack_object *oldest) {
    struct queue_tally counts = {.paused = has(lane, "is_paused"),
                                 .queue = queue_named(store, text_of(member(lane, "name")))};
    counts.jobs[MOONQ_STATE_READY] = size_of(member(member(lane, "jobs"), "reserved"));
    bool has_jobs = false;
    for (int state = 0; state < STATE_COUNT; state++) {
        counts.jobs[state] += size_of(member(member(lane, "jobs"), STATE_NAMES[state]));
        has_jobs |= counts.jobs[state] > 0;
    }
    counts.oldest_ready_ns = counts.queue ? digits_of(text_of(member(oldest, counts.queue->name))) : 0;
    add_totals(tally, member(lane, "totals"));
    if (counts.queue && counts.queue->index != UNLISTED_QUEUE) {
        tally->queues[counts.queue->index] = counts;
    } else if (counts.queue && has_jobs) {
        struct queue_tally *unlisted = reallocarray(tally->unlisted, tally->unlisted_count + 1, sizeof *unlisted);
        if (!unlisted) {
            return lack_memory(store);
        }
        tally->unlisted = unlisted;
        unlisted[tally->unlisted_count++] = counts;
    }
    return counts.queue != NULL;
}

static bool add_shard(struct redis_store *store, struct store_tally *tally, struct shard *shard, bool wants_ages) {
    struct call call = {shard, "stats", .only_reads = true, .may_defer = true, .tidies = true, .awaits = AWAITS_OWN};
    wire_boolean(&call.argument, wants_ages);
    bool succeeded = call_make(store, &call);
    for (size_t i = 0; succeeded && i < count_of(member(call.result, "queues")); i++) {
        succeeded = add_lane(store, tally, item(member(call.result, "queues"), i), member(call.result, "oldest"));
    }
    if (succeeded && shard == home_shard(store)) {
        tally->other_workers = size_of(member(call.result, "other_workers"));
    }
    call_close(&call);
    return succeeded;
}

static bool fill_tally(struct redis_store *store, struct store_query *query) {
    struct store_tally *tally = query->tally;
    if (query->errand.is_prepared) {
        query_withdraw_answer(query);
    }
    *tally = (struct store_tally){.queues = tally->queues};
    query->errand.is_prepared = true;
    for (size_t i = 0; i < store->setup.catalog->queue_count; i++) {
        tally->queues[i] = (struct queue_tally){.queue = store->lanes[i].queue};
    }
    bool succeeded = shards_consult_directory(store);
    for (size_t i = 0; succeeded && i < store->shards.count; i++) {
        succeeded = add_shard(store, tally, shard_at(store, i), query->wants_ages);
    }
    return succeeded;
}

/* ---- Schedules and pauses ---- */

/* A schedule's ticks go to the shard of its queue, which a reload can change. So every shard knows it. */
static bool enrol_schedule(struct redis_store *store, struct store_query *query) {
    int64_t since_ns = NEVER;
    int64_t last_tick_ns = 0;
    bool succeeded = true;
    for (size_t i = 0; succeeded && i < (is_cluster(store) ? store->setup.catalog->queue_count : 1); i++) {
        struct call call = {shard_at(store, i), "register_schedule", .is_harmless = true};
        struct wire *wire = &call.argument;
        wire_begin_map(wire);
        wire_text(wire_key(wire, "name"), query->name);
        wire_begin_text(wire_key(wire, "fingerprint"));
        buffer_format(&wire->bytes, "%" PRId64, query->fingerprint);
        wire_end(wire);
        wire_end(wire);
        succeeded = call_make(store, &call);
        if (succeeded) {
            since_ns = min_i64(since_ns, digits_of(text_of(member(call.result, "since"))));
            last_tick_ns = max_i64(last_tick_ns, digits_of(text_of(member(call.result, "last_tick"))));
        }
        call_close(&call);
    }
    query->wall_ns = max_i64(since_ns, last_tick_ns);
    return succeeded;
}

static bool set_paused(struct redis_store *store, struct store_query *query) {
    struct call call = {shard_of(store, query->queue), "set_paused"};
    wire_begin_map(&call.argument);
    wire_text(wire_key(&call.argument, "queue"), query->queue->name);
    wire_flag(&call.argument, "is_paused", query->action == STORE_PAUSE);
    wire_end(&call.argument);
    bool succeeded = call.shard && call_make(store, &call);
    query->start_wait_ns = succeeded ? digits_of(text_of(member(call.result, "start_wait"))) : 0;
    call_close(&call);
    return succeeded;
}

/* ---- Any ---- */

static enum stride advance(struct redis_store *store, struct store_query *query) {
    bool succeeded;
    switch (query->action) {
    case STORE_TALLY:
        succeeded = fill_tally(store, query);
        break;
    case STORE_BROWSE:
        return pages_advance(store, query);
    case STORE_ENROL_SCHEDULE:
        succeeded = enrol_schedule(store, query);
        break;
    case STORE_PAUSE:
    case STORE_RESUME:
        succeeded = set_paused(store, query);
        break;
    default:
        return (is_of_attempt(query) ? attempts_advance : search_advance)(store, query);
    }
    return stride_after(succeeded, true);
}

/* One that has an error to tell is completed at once, because several requests may point to the same. */
void queries_serve(struct redis_store *store) {
    struct store_query *query = query_of(store->serving.first);
    if (query->errand.serial == 0) {
        query->errand.serial = ++store->last_query_serial;
    }
    enum stride stride = advance(store, query);
    if (stride != STRIDE_IS_LAST) {
        thread_set_aside(store, stride);
        return;
    }
    line_pop(&store->serving);
    query->done(query);
}
