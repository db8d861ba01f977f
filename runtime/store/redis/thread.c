/* The work of the I/O thread. It serves the errands a call or a few at a time, and in between attends to what other
 * processes have done. The waiting lines take turns, so a long errand holds up only those behind it in its own line. */
#include "store/redis/state.h"

/* ---- The waiting lines ---- */

static enum line_kind line_for(struct store_request *request) {
    if (is_read_or_command(request)) {
        return attempt_data_of(request) ? LINE_OF_ATTEMPTS : LINE_OF_OTHERS;
    }
    if (request->type == STORE_SYNC) {
        return LINE_OF_TRIPS;
    }
    const struct store_enqueue *enqueue = enqueue_of(request);
    if (!enqueue->items[0].parent) {
        return LINE_OF_OTHERS;
    }
    return puts_are_large(enqueue) ? LINE_OF_LARGE_CHILDREN : LINE_OF_ATTEMPTS;
}

static void sort_into(struct request_queue *lines, struct request_queue *requests) {
    while (requests->first) {
        struct store_request *request = request_queue_pop(requests);
        request_queue_push(&lines[line_for(request)], request);
    }
}

void thread_collect(struct redis_store *store) {
    io_thread_collect(&store->io);
    sort_into(store->waiting, &store->io.waiting);
}

/* A large batch that has begun stays first, because others for its shard wait until it has ended. */
void thread_resume_postponed(struct redis_store *store, struct shard *shard) {
    struct request_queue lines[LINE_COUNT] = {0};
    for (size_t i = 0; i < LINE_COUNT; i++) {
        struct store_request *first = store->waiting[i].first;
        if (first && first->type == STORE_ENQUEUE && large_puts_have_begun(store, enqueue_of(first))) {
            request_queue_push(&lines[i], request_queue_pop(&store->waiting[i]));
        }
    }
    sort_into(lines, &shard->postponed);
    for (size_t i = 0; i < LINE_COUNT; i++) {
        request_queue_prepend(&store->waiting[i], &lines[i]);
    }
}

void thread_set_aside(struct redis_store *store, enum stride stride) {
    bool takes_turns = store->line == LINE_OF_ATTEMPTS && is_read_or_command(store->serving.first);
    for (struct store_request *request = store->serving.first; request; request = request->next) {
        request->may_be_done = store->may_have_written;
    }
    if (stride == STRIDE_HAS_FAILED && store->awaited_shard) {
        request_queue_append(&store->awaited_shard->postponed, &store->serving);
    } else if (stride == STRIDE_HAS_FAILED && !store->is_deferred) {
        patience_give_up(store);
    } else if (takes_turns) {
        request_queue_append(&store->waiting[store->line], &store->serving);
    } else {
        request_queue_prepend(&store->waiting[store->line], &store->serving);
    }
}

static void serve_first(struct redis_store *store, enum line_kind line) {
    struct store_request *first = request_queue_pop(&store->waiting[line]);
    request_queue_push(&store->serving, first);
    store->line = line;
    store->may_have_written = first->may_be_done;
    store->is_repeat = first->may_be_done;
    store->is_deferred = false;
    store->awaited_shard = NULL;
    if (is_read_or_command(first)) {
        queries_serve(store);
    } else if (first->type == STORE_ENQUEUE) {
        puts_serve(store);
    } else {
        trips_serve(store);
    }
}

static bool has_errands(const struct redis_store *store) {
    bool has_any = false;
    for (size_t i = 0; i < LINE_COUNT; i++) {
        has_any |= store->waiting[i].first != NULL;
    }
    return has_any;
}

/* A trip may carry a renewal, so it waits for one stride at most. */
static void serve_each_line(struct redis_store *store) {
    for (enum line_kind line = 0; line < LINE_COUNT; line++) {
        if (!store->waiting[line].first) {
            continue;
        }
        serve_first(store, line);
        thread_collect(store);
        if (line != LINE_OF_TRIPS && store->waiting[LINE_OF_TRIPS].first) {
            serve_first(store, LINE_OF_TRIPS);
        }
    }
}

/* ---- The thread ---- */

/* The shard forgets this process, and wakes another in its place. */
static void depart(struct redis_store *store, struct shard *shard) {
    struct call call = {shard, "close_process"};
    struct wire *wire = &call.argument;
    wire_begin_map(wire);
    wire_flag(wire, "holds_jobs", store->io.claims.count > 0 || shard->doubts);
    wire_begin_list(wire_key(wire, "queues"));
    for (size_t i = 0; store->works && i < store->io.setup.catalog->queue_count; i++) {
        if (store->lanes[i].shard == shard && store->lanes[i].settings->served) {
            wire_text(wire, store->lanes[i].queue->name);
        }
    }
    wire_end(wire);
    wire_end(wire);
    call_make(store, &call);
    call_close(&call);
}

void thread_close(struct io_thread *io) {
    struct redis_store *store = (struct redis_store *)io;
    for (size_t i = 0; i < store->shards.count; i++) {
        struct shard *shard = shard_at(store, i);
        shard->listens = false;
        if (connection_is_open(&shard->commands) && !shard->is_new_connection) {
            depart(store, shard);
        }
        shard_disconnect(shard);
    }
    connection_close(&store->sentinel);
    probes_close(store);
}

/* A server that is only out of reach does not keep the store from opening. */
moonq_code thread_open(struct io_thread *io, moonq_error *error) {
    struct redis_store *store = (struct redis_store *)io;
    if (news_look(store, home_shard(store)) || store->trouble.code == MOONQ_UNAVAILABLE || store->is_deferred) {
        return MOONQ_OK;
    }
    *error = store->trouble;
    if (error->code) {
        thread_close(io);
    }
    return error->code;
}

int64_t thread_serve(struct io_thread *io) {
    struct redis_store *store = (struct redis_store *)io;
    int64_t next_ns = news_attend(store);
    next_ns = min_i64(next_ns, patience_sweep_postponed(store));
    thread_collect(store);
    if (!has_errands(store)) {
        return next_ns;
    }
    serve_each_line(store);
    return SERVE_AGAIN;
}
