/* New jobs. The batches that wait go in one call, unless they are large. */
#include "store/redis/state.h"

/* ---- Refusing ---- */

static moonq_code refuse_across_queues(const char *what, moonq_error *error) {
    return error_set(error, MOONQ_UNSUPPORTED, "on a Redis Cluster, %s must be in one queue", what);
}

static moonq_code refuse_distant_dependency(moonq_error *error) {
    return refuse_across_queues("a job and those that it is to follow", error);
}

static moonq_code check_queues(const struct store_batch *batch, moonq_error *error) {
    for (const struct store_put *put = batch->puts; put < batch->puts + batch->put_count; put++) {
        if (put->job->queue != batch->puts[0].job->queue) {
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
static moonq_code check(const struct redis_store *store, const struct store_batch *batch, moonq_error *error) {
    if (batch->puts[0].parent && !children_find_parent(store, batch)) {
        return refuse_orphan(error);
    }
    if (!batch->puts[0].parent && batch->errand.is_late) {
        return refuse_when_winding_down(error);
    }
    return is_cluster(store) && !batch->errand.is_prepared ? check_queues(batch, error) : MOONQ_OK;
}

void puts_refuse_at_maxmemory(struct store_batch *batch) {
    moonq_error refusal;
    error_describe(&refusal, MOONQ_FULL, "Redis takes no new job, because it has reached its maxmemory");
    batch_keep_refusal(batch, &refusal);
}

/* ---- Hearing ---- */

static void hear_refusal(struct redis_store *store, struct store_batch *batch, const msgpack_object *decision) {
    struct slice reason = text_of(member(decision, "refusal"));
    const struct queue *queue = batch->puts[size_of(member(decision, "index")) % batch->put_count].job->queue;
    moonq_error refusal;
    if (slice_equals(reason, "missing")) {
        id_parse(text_of(member(decision, "id")), &batch->puts[0].id);
        refuse_missing_dependency(batch->puts[0].id, &refusal);
    } else if (slice_equals(reason, "reused_key")) {
        refuse_reused_key(&refusal);
    } else if (slice_equals(reason, "full")) {
        refuse_when_full(queue, (uint64_t)store->lanes[queue->index].settings->capacity, &refusal);
    } else {
        refuse_orphan(&refusal);
    }
    batch_keep_refusal(batch, &refusal);
}

static bool hear_of_stand_in(struct redis_store *store, struct store_put *put, const msgpack_object *decision) {
    put->existed = true;
    put->replaces = has(decision, "replaces");
    put->is_gone = has(decision, "is_gone");
    id_parse(text_of(member(decision, "id")), &put->id);
    if (has(decision, "existing") && !put->existing &&
        !(put->existing = record_read_job(store, member(decision, "existing")))) {
        return false;
    }
    aliases_note(&store->aliases, put, store->setup.settings);
    return true;
}

/* A refusal may be for several batches in a row. */
bool puts_hear(struct redis_store *store, struct store_batch *batch, const msgpack_object *decision) {
    int64_t first = integer_of(member(decision, "batch"));
    int64_t last = has(decision, "last_batch") ? integer_of(member(decision, "last_batch")) : first;
    size_t index = size_of(member(decision, "index"));
    if (batch->errand.serial < first || batch->errand.serial > last || index >= batch->put_count) {
        return true;
    }
    if (has(decision, "refusal")) {
        hear_refusal(store, batch, decision);
    } else if (has(decision, "supersedes")) {
        batch->puts[index].supersedes = true;
    } else {
        return hear_of_stand_in(store, &batch->puts[index], decision);
    }
    return true;
}

/* Any of the batches that were sent may have been given up since. */
static bool hear_all(struct redis_store *store, const msgpack_object *result) {
    const msgpack_object *verdicts = member(result, "verdicts");
    bool succeeded = true;
    for (struct store_errand *errand = store->serving.first; errand; errand = errand->next) {
        for (size_t i = 0; succeeded && i < count_of(verdicts); i++) {
            succeeded = puts_hear(store, batch_of(errand), item(verdicts, i));
        }
        if (has(result, "is_full") && !batch_of(errand)->puts[0].parent) {
            puts_refuse_at_maxmemory(batch_of(errand));
        }
    }
    return succeeded;
}

/* ---- Beginning and ending ---- */

static void prepare(struct redis_store *store, struct store_batch *batch) {
    if (batch->errand.is_prepared) {
        return;
    }
    batch->errand.is_prepared = true;
    batch->errand.serial = ++store->last_serial;
    batch->put_code = MOONQ_OK;
    for (struct store_put *put = batch->puts; put < batch->puts + batch->put_count; put++) {
        put->id = put->job->entry.id;
        put->existed = false;
        put->replaces = false;
        put->supersedes = false;
        put->existing = NULL;
        puts_destination(store, batch)->listens |= put->watched;
        aliases_apply(&store->aliases, put->job);
    }
}

/* hear_refusal has left the id of the missing job in the first put. */
static void explain_missing(struct redis_store *store, struct store_batch *batch) {
    moonq_error refusal;
    for (size_t i = 0; is_cluster(store) && batch->put_code == MOONQ_NOT_FOUND && i < store->shards.count; i++) {
        if (search_finds_id(store, shard_at(store, i), batch->puts[0].id)) {
            refuse_distant_dependency(&refusal);
            batch_keep_refusal(batch, &refusal);
        }
    }
}

static bool has_more_than_puts(const struct store_batch *batch) {
    return batch->holdings || batch->progress_count + batch->settle_count + batch->claims_wanted > 0;
}

static void conclude_all(struct redis_store *store) {
    struct line all = {0};
    line_join(&all, &store->serving);
    while (all.first) {
        struct store_batch *batch = batch_of(line_pop(&all));
        line_push(&store->serving, &batch->errand);
        large_puts_forget(store, batch);
        explain_missing(store, batch);
        if (has_more_than_puts(batch)) {
            trips_serve(store);
        } else {
            batch_give_refusal(batch_of(line_pop(&store->serving)));
            puts_conclude(batch, true);
            batch->done(batch);
        }
    }
}

/* ---- Sending ---- */

/* A batch that is sent again may have lost its parent since. No job has the place 0. */
void puts_begin_batch(struct redis_store *store, struct wire *wire, const struct store_batch *batch) {
    const struct store_put *first = batch->puts;
    const struct store_claim *parent = children_find_parent(store, batch);
    wire_begin_map(wire);
    wire_integer(wire_key(wire, "serial"), batch->errand.serial);
    wire_flag(wire, "is_child", first->parent);
    if (first->parent && !children_are_distant(store, batch)) {
        wire_place(wire_key(wire, "parent"), parent ? parent->place : 0);
        wire_flag(wire, "is_in_step", first->child_key && first->child_key->is_in_step);
    }
}

/* Only a full queue can refuse such a batch, and then all behind it too, so the script can take many as one. */
static bool is_simple(const struct store_batch *batch) {
    return batch->put_count == 1 && !batch->put_code && !batch->puts->parent && put_is_plain(batch->puts);
}

static bool continues_bundle(struct store_errand *errand, const struct store_batch *first, int64_t position) {
    return errand && position < LONGEST_RUN && errand->serial == first->errand.serial + position &&
           is_simple(batch_of(errand)) && puts_are_alike(first->puts, batch_of(errand)->puts);
}

/* Returns the first errand that it has not written. */
static struct store_errand *write_bundle(struct redis_store *store, struct wire *wire, struct store_errand *errand) {
    const struct store_batch *first = batch_of(errand);
    puts_begin_batch(store, wire, first);
    wire_flag(wire, "is_bundle", true);
    wire_begin_list(wire_key(wire, "puts"));
    run_begin(store, wire, first->puts, 0, false);
    for (int64_t position = 0; continues_bundle(errand, first, position); position++) {
        record_write_body(store, wire, batch_of(errand)->puts->job);
        errand = errand->next;
    }
    wire_end(wire);
    wire_end(wire);
    wire_end(wire);
    wire_end(wire);
    return errand;
}

static void write_batches(struct redis_store *store, struct wire *wire) {
    wire_begin_list(wire);
    for (struct store_errand *errand = store->serving.first; errand;) {
        const struct store_batch *batch = batch_of(errand);
        if (is_simple(batch)) {
            errand = write_bundle(store, wire, errand);
            continue;
        }
        struct packing packing = puts_begin_packing(batch);
        puts_begin_batch(store, wire, batch);
        puts_pack(store, wire_key(wire, "puts"), batch, &packing);
        wire_end(wire);
        errand = errand->next;
    }
    wire_end(wire);
}

/* A later job may follow this one by its own id, which must first be known to be a duplicate's or not. */
static bool may_become_alias(const struct store_batch *batch) {
    return batch->puts[0].watched && job_constraints(batch->puts[0].job) && job_constraints(batch->puts[0].job)->unique;
}

static bool has_same_destination(struct redis_store *store, struct store_errand *errand) {
    return errand && !errand->is_query && batch_of(errand)->put_count > 0 &&
           puts_destination(store, batch_of(errand)) == puts_destination(store, batch_of(store->serving.first));
}

static bool goes_alone(struct redis_store *store, const struct store_batch *batch) {
    return has_more_than_puts(batch) || children_are_distant(store, batch);
}

static bool may_join(struct redis_store *store, struct store_errand *errand, bool awaits_alias) {
    moonq_error refusal;
    return has_same_destination(store, errand) && !errand->may_be_done && !goes_alone(store, batch_of(errand)) &&
           !check(store, batch_of(errand), &refusal) &&
           !(awaits_alias && puts_begin_packing(batch_of(errand)).names_jobs);
}

static void gather_company(struct redis_store *store) {
    struct line *waiting = &store->waiting[store->line];
    const struct store_batch *last = batch_of(store->serving.first);
    size_t weight = puts_weigh(last);
    bool awaits_alias = may_become_alias(last);
    while (!goes_alone(store, last) && may_join(store, waiting->first, awaits_alias)) {
        struct store_batch *batch = batch_of(waiting->first);
        batch->put_code = MOONQ_OK;
        bool shares_run = is_simple(batch) && is_simple(last);
        weight += shares_run ? put_weigh(batch->puts, last->puts) : puts_weigh(batch);
        if (weight > MOST_WEIGHT) {
            return;
        }
        line_push(&store->serving, line_pop(waiting));
        prepare(store, batch);
        awaits_alias |= may_become_alias(batch);
        last = batch;
    }
}

/* The shard knows the request by its number, so it must have no batch that it did not have the first time. */
static void gather_same_company(struct redis_store *store) {
    struct line *waiting = &store->waiting[store->line];
    while (has_same_destination(store, waiting->first) && waiting->first->may_be_done) {
        line_push(&store->serving, line_pop(waiting));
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

static enum stride send_small(struct redis_store *store, struct store_batch *batch) {
    struct shard *shard = puts_destination(store, batch);
    bool is_distant = children_are_distant(store, batch);
    if (is_distant && !store->is_repeat && !children_record_distant(store, batch, false, &(size_t){0})) {
        return STRIDE_HAS_FAILED;
    }
    if (batch->put_code) {
        return STRIDE_IS_LAST;
    }
    if (!send_together(store, shard)) {
        return STRIDE_HAS_FAILED;
    }
    if (is_distant) {
        children_confirm_distant(store, batch_of(store->serving.first), &(size_t){0});
    }
    news_catch_up(store, shard);
    return STRIDE_IS_LAST;
}

/* Once a batch may have been stored, only the shard can say what has become of it. */
static enum stride advance(struct redis_store *store, struct store_batch *batch) {
    moonq_error refusal;
    struct shard *shard = puts_destination(store, batch);
    bool is_refused = !store->is_repeat && check(store, batch, &refusal);
    if (!is_refused && shard->is_down) {
        shard_await(store, shard);
        return STRIDE_HAS_FAILED;
    }
    prepare(store, batch);
    if (is_refused) {
        batch_keep_refusal(batch, &refusal);
        return STRIDE_IS_LAST;
    }
    if (!store->is_in_directory && !shards_try_directory(store)) {
        return STRIDE_HAS_FAILED;
    }
    return puts_are_large(batch) ? large_puts_advance(store, batch) : send_small(store, batch);
}

/* A future that has met a duplicate must learn the job's id before its end. If the first reply was lost, that end may
 * have been announced already. */
void puts_serve(struct redis_store *store) {
    store->holds_endings = true;
    enum stride stride = advance(store, batch_of(store->serving.first));
    if (stride == STRIDE_IS_LAST) {
        store->watches.is_due |= store->is_repeat && batch_of(store->serving.first)->puts[0].watched;
        conclude_all(store);
    } else {
        thread_set_aside(store, stride);
    }
    store->holds_endings = false;
    news_announce_endings(store);
}
