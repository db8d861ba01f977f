/* New jobs. The batches that wait go in one call, unless they are large. */
#include "store/redis/state.h"

/* ---- Refusing ---- */

static moonq_code refuse_across_queues(const char *what, moonq_error *error) {
    return error_set(error, MOONQ_UNSUPPORTED, "on a Redis Cluster, %s must be in one queue", what);
}

static moonq_code refuse_distant_dependency(moonq_error *error) {
    return refuse_across_queues("a job and those that it is to follow", error);
}

static moonq_code check_queues(const struct store_enqueue *enqueue, moonq_error *error) {
    for (const struct enqueue_item *put = enqueue->items; put < enqueue->items + enqueue->item_count; put++) {
        if (put->job->queue != enqueue->items[0].job->queue) {
            return refuse_across_queues("the jobs that are enqueued together", error);
        }
        for (size_t i = 0; i < put->outcome_count; i++) {
            if (put->outcomes[i] && put->outcomes[i]->queue != put->job->queue) {
                return refuse_distant_dependency(error);
            }
        }
    }
    return MOONQ_OK;
}

/* What can be told without the server. */
static moonq_code check(const struct redis_store *store, const struct store_enqueue *enqueue, moonq_error *error) {
    if (enqueue->items[0].parent && !children_find_parent(store, enqueue)) {
        return refuse_stopped_parent(error);
    }
    if (!enqueue->items[0].parent && enqueue->request.came_after_shutdown) {
        return refuse_during_shutdown(error);
    }
    return is_cluster(store) && !enqueue->request.has_begun ? check_queues(enqueue, error) : MOONQ_OK;
}

void puts_refuse_at_maxmemory(struct store_enqueue *enqueue) {
    moonq_error refusal;
    error_describe(&refusal, MOONQ_FULL, "Redis takes no new job, because it has reached its maxmemory");
    io_thread_defer_refusal(enqueue, &refusal);
}

/* ---- Hearing ---- */

static void hear_refusal(struct redis_store *store, struct store_enqueue *enqueue, const msgpack_object *decision) {
    struct slice reason = text_of(member(decision, "refusal"));
    const struct queue *queue = enqueue->items[size_of(member(decision, "index")) % enqueue->item_count].job->queue;
    moonq_error refusal;
    if (slice_equals(reason, "missing")) {
        id_parse(text_of(member(decision, "id")), &enqueue->items[0].id);
        refuse_missing_dependency(enqueue->items[0].id, &refusal);
    } else if (slice_equals(reason, "reused_key")) {
        refuse_reused_key(&refusal);
    } else if (slice_equals(reason, "full")) {
        refuse_when_full(queue, (uint64_t)store->lanes[queue->index].settings->capacity, &refusal);
    } else {
        refuse_stopped_parent(&refusal);
    }
    io_thread_defer_refusal(enqueue, &refusal);
}

static bool hear_of_stand_in(struct redis_store *store, struct enqueue_item *put, const msgpack_object *decision) {
    put->existed = true;
    put->replaces = has(decision, "replaces");
    put->is_gone = has(decision, "is_gone");
    id_parse(text_of(member(decision, "id")), &put->id);
    if (has(decision, "existing") && !put->existing &&
        !(put->existing = record_read_job(store, member(decision, "existing")))) {
        return false;
    }
    id_remap_add(&store->id_remap, put, store->io.setup.settings);
    return true;
}

/* A refusal may be for several batches in a row. */
bool puts_hear(struct redis_store *store, struct store_enqueue *enqueue, const msgpack_object *decision) {
    int64_t first = integer_of(member(decision, "batch"));
    int64_t last = has(decision, "last_batch") ? integer_of(member(decision, "last_batch")) : first;
    size_t index = size_of(member(decision, "index"));
    if (redis_request_of(&enqueue->request)->serial < first || redis_request_of(&enqueue->request)->serial > last ||
        index >= enqueue->item_count) {
        return true;
    }
    if (has(decision, "refusal")) {
        hear_refusal(store, enqueue, decision);
    } else if (has(decision, "supersedes")) {
        enqueue->items[index].supersedes = true;
    } else {
        return hear_of_stand_in(store, &enqueue->items[index], decision);
    }
    return true;
}

/* Any of the batches that were sent may have been given up since. */
static bool hear_all(struct redis_store *store, const msgpack_object *result) {
    const msgpack_object *verdicts = member(result, "verdicts");
    bool succeeded = true;
    for (struct store_request *request = store->serving.first; request; request = request->next) {
        for (size_t i = 0; succeeded && i < count_of(verdicts); i++) {
            succeeded = puts_hear(store, enqueue_of(request), item(verdicts, i));
        }
        if (has(result, "is_full") && !enqueue_of(request)->items[0].parent) {
            puts_refuse_at_maxmemory(enqueue_of(request));
        }
    }
    return succeeded;
}

/* ---- Beginning and ending ---- */

static void prepare(struct redis_store *store, struct store_enqueue *enqueue) {
    if (enqueue->request.has_begun) {
        return;
    }
    enqueue->request.has_begun = true;
    redis_request_of(&enqueue->request)->serial = ++store->last_serial;
    enqueue->request.code = MOONQ_OK;
    for (struct enqueue_item *put = enqueue->items; put < enqueue->items + enqueue->item_count; put++) {
        put->id = put->job->entry.id;
        put->existed = false;
        put->replaces = false;
        put->supersedes = false;
        put->existing = NULL;
        puts_destination(store, enqueue)->listens |= put->has_future;
        id_remap_apply(&store->id_remap, put->job);
    }
}

/* hear_refusal has left the id of the missing job in the first put. */
static void explain_missing(struct redis_store *store, struct store_enqueue *enqueue) {
    moonq_error refusal;
    for (size_t i = 0; is_cluster(store) && enqueue->request.code == MOONQ_NOT_FOUND && i < store->shards.count; i++) {
        if (search_finds_id(store, shard_at(store, i), enqueue->items[0].id)) {
            refuse_distant_dependency(&refusal);
            io_thread_defer_refusal(enqueue, &refusal);
        }
    }
}

static void conclude_all(struct redis_store *store) {
    struct request_queue all = {0};
    request_queue_append(&all, &store->serving);
    while (all.first) {
        struct store_enqueue *enqueue = enqueue_of(request_queue_pop(&all));
        request_queue_push(&store->serving, &enqueue->request);
        large_puts_forget(store, enqueue);
        explain_missing(store, enqueue);
        io_thread_complete(&store->io, request_queue_pop(&store->serving));
    }
}

/* ---- Sending ---- */

/* A batch that is sent again may have lost its parent since. No job has the place 0. */
void puts_begin_batch(struct redis_store *store, struct wire *wire, const struct store_enqueue *enqueue) {
    const struct enqueue_item *first = enqueue->items;
    const struct store_claim *parent = children_find_parent(store, enqueue);
    wire_begin_map(wire);
    wire_integer(wire_key(wire, "serial"), redis_request_of(&enqueue->request)->serial);
    wire_flag(wire, "is_child", first->parent);
    if (first->parent && !children_are_distant(store, enqueue)) {
        wire_place(wire_key(wire, "parent"), parent ? redis_claim_of(parent)->place : 0);
        wire_flag(wire, "is_in_step", first->child_key && first->child_key->is_in_step);
    }
}

/* Only a full queue can refuse such a batch, and then all behind it too, so the script can take many as one. */
static bool is_simple(const struct store_enqueue *enqueue) {
    return enqueue->item_count == 1 && !enqueue->request.code && !enqueue->items->parent &&
           put_is_plain(enqueue->items);
}

static bool continues_bundle(struct store_request *request, const struct store_enqueue *first, int64_t position) {
    return request && position < LONGEST_RUN &&
           redis_request_of(request)->serial == redis_request_of(&first->request)->serial + position &&
           is_simple(enqueue_of(request)) && puts_are_alike(first->items, enqueue_of(request)->items);
}

/* Returns the first errand that it has not written. */
static struct store_request *write_bundle(struct redis_store *store, struct wire *wire, struct store_request *request) {
    const struct store_enqueue *first = enqueue_of(request);
    puts_begin_batch(store, wire, first);
    wire_flag(wire, "is_bundle", true);
    wire_begin_list(wire_key(wire, "puts"));
    run_begin(store, wire, first->items, 0, false);
    for (int64_t position = 0; continues_bundle(request, first, position); position++) {
        record_write_body(store, wire, enqueue_of(request)->items->job);
        request = request->next;
    }
    wire_end(wire);
    wire_end(wire);
    wire_end(wire);
    wire_end(wire);
    return request;
}

static void write_batches(struct redis_store *store, struct wire *wire) {
    wire_begin_list(wire);
    for (struct store_request *request = store->serving.first; request;) {
        const struct store_enqueue *enqueue = enqueue_of(request);
        if (is_simple(enqueue)) {
            request = write_bundle(store, wire, request);
            continue;
        }
        struct packing packing = puts_begin_packing(enqueue);
        puts_begin_batch(store, wire, enqueue);
        puts_pack(store, wire_key(wire, "puts"), enqueue, &packing);
        wire_end(wire);
        request = request->next;
    }
    wire_end(wire);
}

/* A later job may follow this one by its own id, which must first be known to be a duplicate's or not. */
static bool may_become_alias(const struct store_enqueue *enqueue) {
    return enqueue->items[0].has_future && job_constraints(enqueue->items[0].job) &&
           job_constraints(enqueue->items[0].job)->unique;
}

static bool has_same_destination(struct redis_store *store, struct store_request *request) {
    return request && request->type == STORE_ENQUEUE &&
           puts_destination(store, enqueue_of(request)) == puts_destination(store, enqueue_of(store->serving.first));
}

static bool may_join(struct redis_store *store, struct store_request *request, bool awaits_alias) {
    moonq_error refusal;
    return has_same_destination(store, request) && !request->may_be_done &&
           !children_are_distant(store, enqueue_of(request)) && !check(store, enqueue_of(request), &refusal) &&
           !(awaits_alias && puts_begin_packing(enqueue_of(request)).names_jobs);
}

static void gather_company(struct redis_store *store) {
    struct request_queue *waiting = &store->waiting[store->line];
    const struct store_enqueue *last = enqueue_of(store->serving.first);
    size_t weight = puts_weigh(last);
    bool awaits_alias = may_become_alias(last);
    while (!children_are_distant(store, last) && may_join(store, waiting->first, awaits_alias)) {
        struct store_enqueue *enqueue = enqueue_of(waiting->first);
        enqueue->request.code = MOONQ_OK;
        bool shares_run = is_simple(enqueue) && is_simple(last);
        weight += shares_run ? put_weigh(enqueue->items, last->items) : puts_weigh(enqueue);
        if (weight > MOST_WEIGHT) {
            return;
        }
        request_queue_push(&store->serving, request_queue_pop(waiting));
        prepare(store, enqueue);
        awaits_alias |= may_become_alias(enqueue);
        last = enqueue;
    }
}

/* The shard knows the request by its number, so it must have no batch that it did not have the first time. */
static void gather_same_company(struct redis_store *store) {
    struct request_queue *waiting = &store->waiting[store->line];
    while (has_same_destination(store, waiting->first) && waiting->first->may_be_done) {
        request_queue_push(&store->serving, request_queue_pop(waiting));
    }
}

static bool send_together(struct redis_store *store, struct shard *shard) {
    struct call call = {shard, "enqueue", .is_once = true, .awaits_replicas = true, .write_again = write_batches};
    (store->is_repeat ? gather_same_company : gather_company)(store);
    write_batches(store, &call.argument);
    bool succeeded = call_make(store, &call) && hear_all(store, call.result);
    call_close(&call);
    return succeeded;
}

static enum stride send_small(struct redis_store *store, struct store_enqueue *enqueue) {
    struct shard *shard = puts_destination(store, enqueue);
    bool is_distant = children_are_distant(store, enqueue);
    if (is_distant && !store->is_repeat && !children_record_distant(store, enqueue, false, &(size_t){0})) {
        return STRIDE_HAS_FAILED;
    }
    if (enqueue->request.code) {
        return STRIDE_IS_LAST;
    }
    if (!send_together(store, shard)) {
        return STRIDE_HAS_FAILED;
    }
    if (is_distant) {
        children_confirm_distant(store, enqueue_of(store->serving.first), &(size_t){0});
    }
    news_catch_up(store, shard);
    return STRIDE_IS_LAST;
}

/* Once a batch may have been stored, only the shard can say what has become of it. */
static enum stride advance(struct redis_store *store, struct store_enqueue *enqueue) {
    moonq_error refusal;
    struct shard *shard = puts_destination(store, enqueue);
    bool is_refused = !store->is_repeat && check(store, enqueue, &refusal);
    if (!is_refused && shard->is_down) {
        shard_await(store, shard);
        return STRIDE_HAS_FAILED;
    }
    prepare(store, enqueue);
    if (is_refused) {
        io_thread_defer_refusal(enqueue, &refusal);
        return STRIDE_IS_LAST;
    }
    if (!store->is_in_directory && !shards_try_directory(store)) {
        return STRIDE_HAS_FAILED;
    }
    return puts_are_large(enqueue) ? large_puts_advance(store, enqueue) : send_small(store, enqueue);
}

/* A future that has met a duplicate must learn the job's id before its end. If the first reply was lost, that end may
 * have been announced already. */
void puts_serve(struct redis_store *store) {
    store->holds_endings = true;
    enum stride stride = advance(store, enqueue_of(store->serving.first));
    if (stride == STRIDE_IS_LAST) {
        store->watches.is_due |= store->is_repeat && enqueue_of(store->serving.first)->items[0].has_future;
        conclude_all(store);
    } else {
        thread_set_aside(store, stride);
    }
    store->holds_endings = false;
    news_announce_endings(store);
}
