/* The store's thread. It serves the errands a call or a few at a time, and in between attends to what other processes
 * have done. The waiting lines take turns, so a long errand holds up only those behind it in its own line. */
#include "os/platform.h"
#include "store/redis/state.h"

/* While it is busy, the thread finds new errands by itself, and a flood of them should cost no system calls. */
static void ring(struct tray *tray) {
    struct redis_store *store = (struct redis_store *)((char *)tray - offsetof(struct redis_store, tray));
    if (atomic_load(&store->is_idle)) {
        loop_wake(store->loop);
    }
}

/* ---- The waiting lines ---- */

static enum line_kind line_for(struct store_errand *errand) {
    if (errand->is_query) {
        return is_of_attempt(query_of(errand)) ? LINE_OF_ATTEMPTS : LINE_OF_OTHERS;
    }
    const struct store_batch *batch = batch_of(errand);
    if (batch->put_count == 0) {
        return LINE_OF_TRIPS;
    }
    if (!batch->puts[0].parent) {
        return LINE_OF_OTHERS;
    }
    return puts_are_large(batch) ? LINE_OF_LARGE_CHILDREN : LINE_OF_ATTEMPTS;
}

static void sort_into(struct line *lines, struct line *errands) {
    while (errands->first) {
        struct store_errand *errand = line_pop(errands);
        line_push(&lines[line_for(errand)], errand);
    }
}

bool thread_collect(struct redis_store *store) {
    bool is_open = tray_collect(&store->tray);
    sort_into(store->waiting, &store->tray.waiting);
    return is_open;
}

static void put_first(struct line *line, struct line *errands) {
    line_join(errands, line);
    line_join(line, errands);
}

/* A large batch that has begun stays first, because others for its shard wait until it has ended. */
void thread_resume_postponed(struct redis_store *store, struct shard *shard) {
    struct line lines[LINE_COUNT] = {0};
    for (size_t i = 0; i < LINE_COUNT; i++) {
        struct store_errand *first = store->waiting[i].first;
        if (first && !first->is_query && large_puts_have_begun(store, batch_of(first))) {
            line_push(&lines[i], line_pop(&store->waiting[i]));
        }
    }
    sort_into(lines, &shard->postponed);
    for (size_t i = 0; i < LINE_COUNT; i++) {
        put_first(&store->waiting[i], &lines[i]);
    }
}

void thread_set_aside(struct redis_store *store, enum stride stride) {
    bool takes_turns = store->line == LINE_OF_ATTEMPTS && store->serving.first->is_query;
    for (struct store_errand *errand = store->serving.first; errand; errand = errand->next) {
        errand->may_be_done = store->may_have_written;
    }
    if (stride == STRIDE_HAS_FAILED && store->awaited_shard) {
        line_join(&store->awaited_shard->postponed, &store->serving);
    } else if (stride == STRIDE_HAS_FAILED && !store->is_deferred) {
        patience_give_up(store);
    } else if (takes_turns) {
        line_join(&store->waiting[store->line], &store->serving);
    } else {
        put_first(&store->waiting[store->line], &store->serving);
    }
}

static void serve_first(struct redis_store *store, enum line_kind line) {
    struct store_errand *first = line_pop(&store->waiting[line]);
    line_push(&store->serving, first);
    store->line = line;
    store->may_have_written = first->may_be_done;
    store->is_repeat = first->may_be_done;
    store->is_deferred = false;
    store->awaited_shard = NULL;
    if (first->is_query) {
        queries_serve(store);
    } else if (batch_of(first)->put_count > 0) {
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
    wire_flag(wire, "holds_jobs", store->claims.count > 0 || shard->doubts);
    wire_begin_list(wire_key(wire, "queues"));
    for (size_t i = 0; store->works && i < store->setup.catalog->queue_count; i++) {
        if (store->lanes[i].shard == shard && store->lanes[i].settings->served) {
            wire_text(wire, store->lanes[i].queue->name);
        }
    }
    wire_end(wire);
    wire_end(wire);
    call_make(store, &call);
    call_close(&call);
}

static void leave(struct redis_store *store) {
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

static void *serve(void *argument) {
    struct redis_store *store = argument;
    platform_name_thread("moonq-redis");
    if (!news_look(store, home_shard(store)) && store->trouble.code != MOONQ_UNAVAILABLE && !store->is_deferred) {
        store->first_refusal = store->trouble;
    }
    latch_open(&store->has_tried);
    for (bool is_open = true; is_open;) {
        int64_t next_ns = news_attend(store);
        next_ns = min_i64(next_ns, patience_sweep_postponed(store));
        atomic_store(&store->is_idle, true);
        is_open = thread_collect(store) || has_errands(store);
        if (is_open && !has_errands(store)) {
            loop_turn(store->loop, next_ns);
        }
        atomic_store(&store->is_idle, false);
        serve_each_line(store);
    }
    leave(store);
    return NULL;
}

moonq_code thread_start(struct redis_store *store, moonq_error *error) {
    store->tray.ring = ring;
    store->tray.sealed_ns = NEVER;
    int failure = platform_start_masked_thread(&store->thread, serve, store);
    if (failure) {
        return error_system(error, "start the store's thread", failure);
    }
    store->has_thread = true;
    latch_wait(&store->has_tried);
    const moonq_error *refusal = &store->first_refusal;
    return refusal->code ? error_set(error, refusal->code, "%s", refusal->message) : MOONQ_OK;
}

void thread_stop(struct redis_store *store) {
    if (store->has_thread) {
        tray_close(&store->tray);
        pthread_join(store->thread, NULL);
    }
}
