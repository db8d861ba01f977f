/* The I/O thread serves a request a chunk at a time, and does background work in between. Each class of requests has a
 * queue of its own. The classes take turns, so a long request holds up only those behind it in its own class. */
#include "store/redis/serving.h"

#include "base/units.h"
#include "store/redis/ops/enqueue.h"
#include "store/redis/ops/events.h"
#include "store/redis/ops/reads.h"
#include "store/redis/ops/sync.h"

static const int64_t SWEEP_PERIOD_NS = 20 * MOONQ_MILLISECOND;

/* ---- The classes ---- */

static enum request_class class_of(struct store_request *request) {
    if (is_read_or_command(request)) {
        return attempt_data_of(request) ? CLASS_ATTEMPT : CLASS_OTHER;
    }
    if (request->type == STORE_SYNC) {
        return CLASS_SYNC;
    }
    const struct store_enqueue *enqueue = enqueue_of(request);
    if (!enqueue->items[0].parent) {
        return CLASS_OTHER;
    }
    return batch_needs_staging(enqueue) ? CLASS_STAGED_CHILDREN : CLASS_ATTEMPT;
}

static void sort_into(struct request_queue *queues, struct request_queue *requests) {
    while (requests->first) {
        struct store_request *request = request_queue_pop(requests);
        request_queue_push(&queues[class_of(request)], request);
    }
}

static void collect(struct redis_store *store) {
    io_thread_collect(&store->io);
    sort_into(store->waiting, &store->io.waiting);
}

/* A staged batch that has begun stays first, because other batches for its shard wait until it has ended. */
void serving_resume(struct rpc *rpc, struct shard *shard) {
    struct redis_store *store = store_of(&rpc->client);
    struct request_queue queues[CLASS_COUNT] = {0};
    for (size_t i = 0; i < CLASS_COUNT; i++) {
        struct store_request *first = store->waiting[i].first;
        if (first && first->type == STORE_ENQUEUE && staging_has_begun(store, enqueue_of(first))) {
            request_queue_push(&queues[i], request_queue_pop(&store->waiting[i]));
        }
    }
    sort_into(queues, &state_of(shard)->postponed);
    for (size_t i = 0; i < CLASS_COUNT; i++) {
        request_queue_prepend(&store->waiting[i], &queues[i]);
    }
}

/* ---- Timeouts ---- */

/* Neither a sync without acks nor the final stats should hold up a shutdown. */
static bool is_dispensable(struct store_request *request) {
    if (request->type == STORE_SYNC) {
        return sync_of(request)->ack_count == 0;
    }
    return request->came_after_shutdown && is_read(request, STORE_READ_STATS);
}

/* What keeps a queue of requests waiting. */
struct delay {
    int64_t since_ns; /* when the last progress was made */
    const moonq_error *error;
};

static struct delay delay_of(struct redis_store *store) {
    return (struct delay){atomic_load(&store->io.interface.progressed_ns), &store->rpc.client.error};
}

/* A sync waits for as long as there are workers. */
static bool has_timed_out(struct redis_store *store, struct store_request *request, struct delay delay,
                          int64_t now_ns) {
    request->waits_for_store |= request->type == STORE_SYNC;
    if (delay.error->code && is_dispensable(request)) {
        return io_thread_waiting_since_ns(&store->io, request, delay.since_ns) <= now_ns;
    }
    return io_thread_deadline_ns(&store->io, request, delay.since_ns) <= now_ns;
}

static void fail(struct redis_store *store, struct store_request *request, const moonq_error *cause) {
    moonq_error error = *cause;
    if (!error.code) {
        error_describe(&error, MOONQ_UNAVAILABLE, "Redis has not answered within %s",
                       duration_format(store->rpc.client.settings->timeout_ns).text);
    }
    error.code = error.code == MOONQ_NO_MEMORY ? error.code : MOONQ_UNAVAILABLE;
    if (request->may_be_done && request->type != STORE_SYNC) {
        error.code = MOONQ_UNKNOWN;
        error_suffix(&error, "; it may have done what was asked");
    }
    if (request->type == STORE_ENQUEUE) {
        staging_forget(store, enqueue_of(request));
    }
    io_thread_fail(&store->io, request, error.code, error.message);
}

/* Fails the requests that have timed out. Returns whether there were any. */
static bool sweep(struct redis_store *store, struct request_queue *queue, struct delay delay, int64_t now_ns) {
    bool has_failed_any = false;
    struct request_queue all = {0};
    request_queue_append(&all, queue);
    while (all.first) {
        struct store_request *request = request_queue_pop(&all);
        if (has_timed_out(store, request, delay, now_ns)) {
            fail(store, request, delay.error);
            has_failed_any = true;
        } else {
            request_queue_push(queue, request);
        }
    }
    return has_failed_any;
}

static bool is_awaited(struct redis_store *store, int64_t now_ns) {
    struct store_request *request = store->rpc.serving.first;
    while (request && has_timed_out(store, request, delay_of(store), now_ns)) {
        request = request->next;
    }
    return request != NULL;
}

static void note_what_may_be_done(struct redis_store *store) {
    for (struct store_request *request = store->rpc.serving.first; request; request = request->next) {
        request->may_be_done = store->rpc.may_have_written;
    }
}

/* Returns when to do it again. */
static int64_t sweep_postponed(struct redis_store *store) {
    int64_t next_ns = NEVER;
    for (size_t i = 0; i < store->rpc.shards.count; i++) {
        struct shard_state *state = state_of(shard_at(store, i));
        if (state->postponed.first && os_monotonic_ns() >= state->next_sweep_ns) {
            state->next_sweep_ns = os_monotonic_ns() + SWEEP_PERIOD_NS;
            sweep(store, &state->postponed, (struct delay){state->shard.answered_ns, &state->shard.error},
                  os_monotonic_ns());
        }
        next_ns = min_i64(next_ns, state->postponed.first ? state->next_sweep_ns : NEVER);
    }
    return next_ns;
}

bool serving_wait(struct client *client, int64_t until_ns) {
    struct redis_store *store = store_of(client);
    loop_turn(client->loop, min_i64(until_ns, os_monotonic_ns() + SWEEP_PERIOD_NS));
    int64_t now_ns = os_monotonic_ns();
    if (now_ns < store->next_sweep_ns) {
        return true;
    }
    store->next_sweep_ns = now_ns + SWEEP_PERIOD_NS;
    collect(store);
    for (size_t i = 0; i < CLASS_COUNT; i++) {
        sweep(store, &store->waiting[i], delay_of(store), now_ns);
    }
    if (!is_awaited(store, now_ns)) {
        return !store->rpc.serving.first;
    }
    note_what_may_be_done(store);
    store->rpc.was_pruned |= sweep(store, &store->rpc.serving, delay_of(store), now_ns) && !store->rpc.may_have_written;
    return true;
}

static void fail_serving(struct redis_store *store) {
    note_what_may_be_done(store);
    while (store->rpc.serving.first) {
        fail(store, request_queue_pop(&store->rpc.serving), &store->rpc.client.error);
    }
}

/* ---- Serving ---- */

/* After a chunk that was not the last: has the requests wait for their next chunk, or else fails them. */
static void set_aside(struct redis_store *store, enum chunk_status status) {
    bool takes_turns = store->rpc.request_class == CLASS_ATTEMPT && is_read_or_command(store->rpc.serving.first);
    note_what_may_be_done(store);
    if (status == CHUNK_FAILED && store->rpc.awaited_shard) {
        request_queue_append(&state_of(store->rpc.awaited_shard)->postponed, &store->rpc.serving);
    } else if (status == CHUNK_FAILED && !store->rpc.is_deferred) {
        fail_serving(store);
    } else if (takes_turns) {
        request_queue_append(&store->waiting[store->rpc.request_class], &store->rpc.serving);
    } else {
        request_queue_prepend(&store->waiting[store->rpc.request_class], &store->rpc.serving);
    }
}

static enum chunk_status advance(struct redis_store *store, struct store_request *request) {
    if (is_read(request, STORE_READ_STATS)) {
        return chunk_status_of(redis_read_stats(store, read_of(request)), true);
    }
    if (is_read(request, STORE_LIST_PAGE)) {
        return redis_list_page(store, read_of(request));
    }
    if (is_command(request, STORE_REGISTER_SCHEDULE)) {
        return chunk_status_of(redis_register_schedule(store, command_of(request)), true);
    }
    if (is_command(request, STORE_PAUSE) || is_command(request, STORE_RESUME)) {
        return chunk_status_of(redis_set_paused(store, command_of(request)), true);
    }
    return (attempt_data_of(request) ? redis_serve_attempt : redis_search)(store, request);
}

/* A request that has an error is completed at once, because several requests may point to the same `error`. */
static void serve_read_or_command(struct redis_store *store) {
    struct store_request *request = store->rpc.serving.first;
    if (redis_request_of(request)->serial == 0) {
        redis_request_of(request)->serial = ++store->last_read_serial;
    }
    store->rpc.serial = redis_request_of(request)->serial;
    enum chunk_status status = advance(store, request);
    if (status != CHUNK_LAST) {
        set_aside(store, status);
        return;
    }
    io_thread_complete(&store->io, request_queue_pop(&store->rpc.serving));
}

static void serve_enqueue(struct redis_store *store) {
    store->is_enqueuing = true;
    enum chunk_status status = redis_enqueue(store);
    if (status != CHUNK_LAST) {
        set_aside(store, status);
    }
    store->is_enqueuing = false;
    watchers_announce(store);
}

static void serve_first(struct redis_store *store, enum request_class kind) {
    struct store_request *first = request_queue_pop(&store->waiting[kind]);
    request_queue_push(&store->rpc.serving, first);
    store->rpc.request_class = kind;
    store->rpc.may_have_written = first->may_be_done;
    store->rpc.is_repeat = first->may_be_done;
    store->rpc.is_deferred = false;
    store->rpc.awaited_shard = NULL;
    if (is_read_or_command(first)) {
        serve_read_or_command(store);
    } else if (first->type == STORE_ENQUEUE) {
        serve_enqueue(store);
    } else if (!redis_sync(store)) {
        fail_serving(store);
    }
}

/* A sync may carry a renewal, so it waits for one chunk at most. */
int64_t serving_run(struct io_thread *io) {
    struct redis_store *store = (struct redis_store *)io;
    int64_t next_ns = redis_maintain(store);
    next_ns = min_i64(next_ns, sweep_postponed(store));
    collect(store);
    for (enum request_class kind = 0; kind < CLASS_COUNT; kind++) {
        if (!store->waiting[kind].first) {
            continue;
        }
        next_ns = SERVE_AGAIN;
        serve_first(store, kind);
        collect(store);
        if (kind != CLASS_SYNC && store->waiting[CLASS_SYNC].first) {
            serve_first(store, CLASS_SYNC);
        }
    }
    return next_ns;
}
