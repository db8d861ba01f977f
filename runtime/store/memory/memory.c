/* The store's methods, and the jobs that are running. */
#include "store/memory/memory.h"

#include "store/memory/state.h"

#include <stdlib.h>

static void enter(struct memory_store *store, struct instant now) {
    if (!lock_try(&store->lock)) {
        lock_acquire_slow(&store->lock);
        now = clock_now(store->clock);
    }
    /* Another thread may have read the clock later and got here sooner. */
    if (now.monotonic_ns >= store->now.monotonic_ns) {
        store->now = now;
    }
    store->work_done = 0;
}

static void leave(struct memory_store *store) {
    if (store->first_ended) {
        bonds_release(store);
    }
    if (store->is_shutting_down) {
        waiting_catch_up(store);
        bonds_release(store);
        if (!waiting_has_any(store)) {
            signal_listener(store, store->claims.count > 0 ? STORE_NOTHING_TO_START : STORE_SHUTDOWN_COMPLETE);
        }
    }
    lock_release(&store->lock);
}

static bool has_job(void *store, struct job_id id) {
    return index_find(store, id) || unique_recall(store, id);
}

/* Without memory the holder keeps its payload, as if the put had come a moment after its start. */
static void start_afresh(struct memory_store *store, moonq_job *holder, struct slice payload) {
    job_replace_payload(holder, payload);
    bonds_drop_steps(store, holder);
    job_result_free(holder->result);
    holder->result = NULL;
    holder->attempts = 0;
    holder->started_ns = 0;
}

static void merge(struct memory_store *store, struct enqueue_item *put) {
    moonq_job *existing = index_find(store, put->id);
    existing = existing ? existing : unique_recall(store, put->id);
    if (put->replaces && existing && !state_is_final(existing->state)) {
        start_afresh(store, existing, job_payload(put->job));
    }
    put->existing = put->has_future && existing ? job_retain(existing) : NULL;
    put->is_gone = !existing;
    job_release(put->job);
}

static void admit(struct memory_store *store, struct enqueue_item *put) {
    if (put->tick) {
        ticks_record(store, put);
    }
    if (put->has_new_key) {
        idempotency_record(store, put);
    }
    if (put->existed) {
        merge(store, put);
    } else {
        waiting_admit_directly(store, put->job, put->outcomes);
    }
}

/* A holder that has been vetted as waiting or running must stay so until it has been replaced. */
static bool may_take_breaks(const struct store_enqueue *enqueue) {
    for (size_t i = 0; i < enqueue->item_count; i++) {
        const struct job_constraints *constraints = job_constraints(enqueue->items[i].job);
        if (constraints && constraints->replaces) {
            return false;
        }
    }
    return true;
}

static void take_break(void *store) {
    break_if_due(store);
}

static bool reserve_keys(struct memory_store *store, const struct store_enqueue *enqueue) {
    for (size_t i = 0; i < enqueue->item_count; i++) {
        if (enqueue->items[i].has_new_key && !idempotency_reserve(store, &enqueue->items[i])) {
            return false;
        }
    }
    return true;
}

static moonq_code put_vetted(struct memory_store *store, struct store_enqueue *enqueue) {
    struct dedupe_lookups lookups = {has_job, unique_find_holder, ticks_is_due, idempotency_find};
    lookups.after_each_item = may_take_breaks(enqueue) ? take_break : NULL;
    waiting_catch_up(store);
    index_build(store);
    unique_expire(store);
    idempotency_trim(store, enqueue->item_count);
    /* Nothing is trimmed meanwhile, or a job could lose sight of one that it was vetted against. */
    store->holds_archive = true;
    moonq_code code = dedupe_items(enqueue->items, enqueue->item_count, &lookups, store, enqueue->request.error);
    if (!code) {
        code = reserve_keys(store, enqueue) && waiting_reserve_timers(store, enqueue->item_count)
                   ? inbox_let_through(&store->inbox, enqueue->items, enqueue->item_count, enqueue->request.error)
                   : error_no_memory(enqueue->request.error);
    }
    for (size_t i = 0; i < enqueue->item_count && !code; i++) {
        store->incoming_count = enqueue->item_count - i - 1;
        admit(store, &enqueue->items[i]);
        if (lookups.after_each_item) {
            break_if_due(store);
        }
    }
    store->holds_archive = false;
    archive_trim(store);
    return code;
}

/* Two puts of one id or key must not both find it free, and children must not be stored without their records. */
static __attribute__((cold)) moonq_code put_under_lock(struct memory_store *store, struct store_enqueue *enqueue,
                                                       bool needs_dedupe) {
    enter(store, enqueue->request.now);
    if (needs_dedupe) {
        await_long_work(store);
    }
    struct buffer *records = NULL;
    moonq_code code = enqueue->items[0].child_key ? bonds_reserve_children(store, enqueue, &records) : MOONQ_OK;
    if (!code) {
        code = needs_dedupe ? put_vetted(store, enqueue)
                            : inbox_accept(&store->inbox, enqueue->items, enqueue->item_count, enqueue->request.error);
    }
    /* The parent's attempt can end during a break, if its thread is given up. */
    if (!code && records && claims_find(&store->claims, enqueue->items[0].parent)) {
        items_append_child_records(enqueue->items, enqueue->item_count, records);
    }
    leave(store);
    return code;
}

static void serve_enqueue(struct store *interface, struct store_enqueue *enqueue) {
    struct memory_store *store = (struct memory_store *)interface;
    bool needs_dedupe = false;
    const struct gate *first_gate = &store->inbox.gates[enqueue->items[0].job->queue->index];
    for (size_t i = 0; i < enqueue->item_count; i++) {
        needs_dedupe |= item_needs_dedupe(&enqueue->items[i]);
    }
    enqueue->request.code =
        needs_dedupe || enqueue->items[0].child_key
            ? put_under_lock(store, enqueue, needs_dedupe)
            : inbox_accept(&store->inbox, enqueue->items, enqueue->item_count, enqueue->request.error);
    if (!enqueue->request.code && (enqueue->item_count > 1 || !atomic_load(&first_gate->paused))) {
        signal_listener(store, STORE_WORK_ARRIVED);
    }
    enqueue->request.done(&enqueue->request);
}

static void hold(struct memory_store *store, struct store_claim *claim, moonq_job *job) {
    set_state(store, job, MOONQ_STATE_RUNNING);
    claim->job = job;
    claim->token = ++store->last_token;
    atomic_store_explicit(&claim->cancelled, false, memory_order_relaxed);
    claim_begin_attempt(claim, store->now.wall_ns);
    claims_add(&store->claims, claim);
}

static void apply_decision(struct memory_store *store, moonq_job *job, const struct store_ack *settle) {
    const struct decision *decision = &settle->decision;
    if (settle->result || (job->result && decision->state == MOONQ_STATE_DONE)) {
        job->result = job_result_supersede(job->result, settle->result);
    }
    job->attempts -= decision->refunds_attempt;
    if (decision->state != MOONQ_STATE_SCHEDULED) {
        archive_finish(store, job, decision->state);
        return;
    }
    if (job_constraints(job) && job_constraints(job)->unique && unique_is_superseded(store, job)) {
        archive_finish(store, job, MOONQ_STATE_CANCELLED);
        return;
    }
    if (decision->is_snooze) {
        bonds_drop_plain_children(store, job);
    }
    store->totals.retried += decision->is_retry;
    job->store_flags = decision->is_retry ? MARK_RETRYING : 0;
    job->due_ns = decision->due_ns;
    waiting_schedule(store, job);
}

static void settle(struct memory_store *store, struct store_ack *settle) {
    struct store_claim *claim = settle->claim;
    settle->refused = claim->job == NULL;
    if (settle->refused || atomic_load_explicit(&claim->cancelled, memory_order_relaxed)) {
        job_result_free(settle->result);
        job_release(settle->failure_job);
        if (!settle->refused) {
            inbox_forget_bar(&store->inbox, claim);
            archive_finish(store, claims_remove(&store->claims, claim), MOONQ_STATE_CANCELLED);
        }
        return;
    }
    moonq_job *job = claims_remove(&store->claims, claim);
    if (settle->failure_job) {
        waiting_admit_follow_up(store, settle->failure_job);
    }
    apply_decision(store, job, settle);
}

static void claim(struct memory_store *store, struct store_sync *sync) {
    moonq_job *job;
    while (sync->claim_count < sync->claims_wanted && (job = waiting_take(store))) {
        hold(store, sync->claims[sync->claim_count++], job);
    }
    sync->no_job_left = !waiting_can_start(store);
    sync->more_ready = !sync->no_job_left || atomic_load(&store->inbox.summary) != INBOX_EMPTY;
    sync->next_due_ns = waiting_next_due_ns(store);
}

static void serve_workers(struct memory_store *store, struct store_sync *sync) {
    enter(store, sync->request.now);
    for (size_t i = 0; i < sync->progress_count; i++) {
        claims_take_progress(&store->claims, &sync->progress[i]);
    }
    for (size_t i = 0; i < sync->ack_count; i++) {
        settle(store, &sync->acks[i]);
    }
    if (store->first_ended) {
        bonds_release(store);
    }
    if (sync->claims_wanted > 0) {
        claim(store, sync);
    } else if (sync->ack_count > 0) {
        signal_listener(store, STORE_WORK_ARRIVED);
    }
    sync->request.now = store->now;
    leave(store);
}

static void serve_sync(struct store *interface, struct store_sync *sync) {
    sync->claim_count = 0;
    if (sync->progress_count > 0 || sync->ack_count > 0 || sync->claims_wanted > 0) {
        serve_workers((struct memory_store *)interface, sync);
    }
    sync->request.done(&sync->request);
}

/* Takes the lock for a read or a command, and brings the store up to date. */
static void enter_and_catch_up(struct memory_store *store, struct instant now, bool may_be_long) {
    enter(store, now);
    if (may_be_long) {
        await_long_work(store);
    }
    waiting_catch_up(store);
    archive_trim(store);
    if (!store->is_on_break) {
        unique_expire(store);
        idempotency_trim(store, 0);
    }
}

static void serve_read(struct store *interface, struct store_read *read) {
    struct memory_store *store = (struct memory_store *)interface;
    enter_and_catch_up(store, read->request.now, read->kind == STORE_LIST && !read->list.filter->has_id);
    read->request.code = query_read(store, read);
    leave(store);
    read->request.done(&read->request);
}

static void serve_command(struct store *interface, struct store_command *command) {
    struct memory_store *store = (struct memory_store *)interface;
    bool is_always_short = command->kind == STORE_WRITE_STEP || command->kind == STORE_REGISTER_SCHEDULE;
    enter_and_catch_up(store, command->request.now, !is_always_short);
    command->request.code = query_command(store, command);
    if (command->kind == STORE_RETRY || command->kind == STORE_RESUME) {
        signal_listener(store, STORE_WORK_ARRIVED);
    }
    leave(store);
    command->request.done(&command->request);
}

static void begin_shutdown(struct store *interface, struct instant now, struct instant until) {
    struct memory_store *store = (struct memory_store *)interface;
    enter(store, now);
    await_long_work(store);
    inbox_seal(&store->inbox);
    waiting_catch_up(store);
    if (!store->is_shutting_down || until.monotonic_ns < store->last_start.monotonic_ns) {
        store->last_start = until;
    }
    store->is_shutting_down = true;
    query_cancel_hopeless(store);
    leave(store);
}

static void close_store(struct store *interface) {
    struct memory_store *store = (struct memory_store *)interface;
    index_build(store);
    bonds_close(store);
    unique_close(store);
    idempotency_close(store);
    ticks_close(store);
    waiting_close(store);
    archive_close(store);
    for (struct id_entry *entry = id_table_next(&store->index, NULL), *next; entry; entry = next) {
        next = id_table_next(&store->index, entry);
        job_release((moonq_job *)entry);
    }
    id_table_close(&store->index);
    pool_close_returns(&store->returns);
    inbox_close(&store->inbox);
    free(store->lanes);
    free(store);
}

static bool open_lanes(struct memory_store *store, const struct ring *queues) {
    store->lanes = platform_allocate_aligned(queues->count * sizeof *store->lanes);
    for (; store->lanes && store->lane_count < queues->count; store->lane_count++) {
        const struct queue_settings *queue = ring_at(queues, store->lane_count);
        store->lanes[store->lane_count] = (struct lane){
            .share.weight = queue->weight,
            .served = queue->served,
            .is_limited = queue->concurrency > 0 || queue->rate.count > 0,
            .concurrency = queue->concurrency,
            .rate = queue->rate,
            .name = queue->name,
        };
        store->has_rates |= queue->rate.count > 0;
    }
    return store->lanes != NULL;
}

moonq_code memory_store_open(const struct store_setup *setup, struct store **opened, moonq_error *error) {
    const struct settings *settings = setup->settings;
    struct memory_store *store = platform_allocate_aligned(sizeof *store);
    if (!store) {
        return error_no_memory(error);
    }
    *store = (struct memory_store){
        .interface = {serve_enqueue, serve_sync, serve_read, serve_command, begin_shutdown, close_store,
                      .completes_at_once = true},
        .listener = setup->listener,
        .clock = setup->clock,
        .pool = setup->pool,
    };
    if (!inbox_open(&store->inbox, settings) || !open_lanes(store, &settings->queues) ||
        !archive_open(store, settings)) {
        close_store(&store->interface);
        return error_no_memory(error);
    }
    *opened = &store->interface;
    return MOONQ_OK;
}
