/* How long the store waits for a server, and what becomes of the errands meanwhile. */
#include "base/units.h"
#include "store/redis/state.h"

static const int64_t SWEEP_PERIOD_NS = 20 * MOONQ_MILLISECOND;
static const int64_t LEAST_PATIENCE_NS = 200 * MOONQ_MILLISECOND;

/* There must be time left to connect again before an errand fails or a lease runs out. */
int64_t patience_ns(const struct redis_store *store) {
    int64_t longest_ns = min_i64(store->settings->timeout_ns / 2, store->io.setup.settings->limits.lease_ns / 4);
    return max_i64(longest_ns, LEAST_PATIENCE_NS);
}

/* Neither a trip that has no outcome to tell, nor the closing stats, should hold up a shutdown. */
static bool is_dispensable(struct store_request *request) {
    if (request->type == STORE_SYNC) {
        return sync_of(request)->ack_count == 0;
    }
    return request->came_after_shutdown && is_read(request, STORE_READ_STATS);
}

/* What keeps a line of errands waiting. */
struct delay {
    int64_t since_ns; /* when the last progress was made */
    const moonq_error *trouble;
};

static struct delay delay_of(struct redis_store *store) {
    return (struct delay){atomic_load(&store->io.interface.progressed_ns), &store->trouble};
}

/* A trip waits for as long as there are workers. */
static bool has_run_out(struct redis_store *store, struct store_request *request, struct delay delay, int64_t now_ns) {
    request->waits_for_store |= request->type == STORE_SYNC;
    if (delay.trouble->code && is_dispensable(request)) {
        return io_thread_waiting_since_ns(&store->io, request, delay.since_ns) <= now_ns;
    }
    return io_thread_deadline_ns(&store->io, request, delay.since_ns) <= now_ns;
}

static void fail(struct redis_store *store, struct store_request *request, const moonq_error *trouble) {
    moonq_error error = *trouble;
    if (!error.code) {
        error_describe(&error, MOONQ_UNAVAILABLE, "Redis has not answered within %s",
                       duration_format(store->settings->timeout_ns).text);
    }
    error.code = error.code == MOONQ_NO_MEMORY ? error.code : MOONQ_UNAVAILABLE;
    if (request->may_be_done && request->type != STORE_SYNC) {
        error.code = MOONQ_UNKNOWN;
        error_suffix(&error, "; it may have done what was asked");
    }
    if (request->type == STORE_ENQUEUE) {
        large_puts_forget(store, enqueue_of(request));
    }
    io_thread_fail(&store->io, request, error.code, error.message);
}

/* Returns whether it has failed any. */
static bool sweep(struct redis_store *store, struct request_queue *line, struct delay delay, int64_t now_ns) {
    bool has_failed_any = false;
    struct request_queue all = {0};
    request_queue_append(&all, line);
    while (all.first) {
        struct store_request *request = request_queue_pop(&all);
        if (has_run_out(store, request, delay, now_ns)) {
            fail(store, request, delay.trouble);
            has_failed_any = true;
        } else {
            request_queue_push(line, request);
        }
    }
    return has_failed_any;
}

static bool is_awaited(struct redis_store *store, int64_t now_ns) {
    struct store_request *request = store->serving.first;
    while (request && has_run_out(store, request, delay_of(store), now_ns)) {
        request = request->next;
    }
    return request != NULL;
}

static void note_what_may_be_done(struct redis_store *store) {
    for (struct store_request *request = store->serving.first; request; request = request->next) {
        request->may_be_done = store->may_have_written;
    }
}

int64_t patience_sweep_postponed(struct redis_store *store) {
    int64_t next_ns = NEVER;
    for (size_t i = 0; i < store->shards.count; i++) {
        struct shard *shard = shard_at(store, i);
        if (shard->postponed.first && os_monotonic_ns() >= shard->next_sweep_ns) {
            shard->next_sweep_ns = os_monotonic_ns() + SWEEP_PERIOD_NS;
            sweep(store, &shard->postponed, (struct delay){shard->answered_ns, &shard->trouble}, os_monotonic_ns());
        }
        next_ns = min_i64(next_ns, shard->postponed.first ? shard->next_sweep_ns : NEVER);
    }
    return next_ns;
}

bool patience_wait(struct redis_store *store, int64_t until_ns) {
    loop_turn(store->loop, min_i64(until_ns, os_monotonic_ns() + SWEEP_PERIOD_NS));
    int64_t now_ns = os_monotonic_ns();
    if (now_ns < store->next_sweep_ns) {
        return true;
    }
    store->next_sweep_ns = now_ns + SWEEP_PERIOD_NS;
    thread_collect(store);
    for (size_t i = 0; i < LINE_COUNT; i++) {
        sweep(store, &store->waiting[i], delay_of(store), now_ns);
    }
    if (!is_awaited(store, now_ns)) {
        return !store->serving.first;
    }
    note_what_may_be_done(store);
    store->has_thinned |= sweep(store, &store->serving, delay_of(store), now_ns) && !store->may_have_written;
    return true;
}

void patience_give_up(struct redis_store *store) {
    note_what_may_be_done(store);
    while (store->serving.first) {
        fail(store, request_queue_pop(&store->serving), &store->trouble);
    }
}
