/* The store's methods, and the jobs that are running. */
#include "store/memory/memory.h"

#include "store/memory/state.h"

#include <stdlib.h>

static void enter(struct memory_store *store, struct instant now) {
    if (!lock_try(&store->lock)) {
        lock_await(&store->lock);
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
    if (store->winding_down) {
        waiting_catch_up(store);
        bonds_release(store);
        if (!waiting_has_any(store)) {
            signal_listener(store, store->claims.count > 0 ? STORE_NOTHING_TO_START : STORE_WOUND_DOWN);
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
    job_result_free(holder->report);
    holder->report = NULL;
    holder->attempts = 0;
    holder->started_ns = 0;
}

static void merge(struct memory_store *store, struct store_put *put) {
    moonq_job *existing = index_find(store, put->id);
    existing = existing ? existing : unique_recall(store, put->id);
    if (put->replaces && existing && !state_is_final(existing->state)) {
        start_afresh(store, existing, job_payload(put->job));
    }
    put->existing = put->watched && existing ? job_retain(existing) : NULL;
    put->is_gone = !existing;
    job_release(put->job);
}

static void admit(struct memory_store *store, struct store_put *put) {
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
static bool may_take_breaks(const struct store_batch *batch) {
    for (size_t i = 0; i < batch->put_count; i++) {
        const struct job_constraints *constraints = job_constraints(batch->puts[i].job);
        if (constraints && constraints->replaces) {
            return false;
        }
    }
    return true;
}

static void take_break(void *store) {
    break_if_due(store);
}

static bool reserve_keys(struct memory_store *store, const struct store_batch *batch) {
    for (size_t i = 0; i < batch->put_count; i++) {
        if (batch->puts[i].has_new_key && !idempotency_reserve(store, &batch->puts[i])) {
            return false;
        }
    }
    return true;
}

static moonq_code put_vetted(struct memory_store *store, struct store_batch *batch) {
    struct lookups lookups = {has_job, unique_find_holder, ticks_is_due, idempotency_find};
    lookups.between_puts = may_take_breaks(batch) ? take_break : NULL;
    waiting_catch_up(store);
    index_build(store);
    unique_expire(store);
    idempotency_trim(store, batch->put_count);
    /* Nothing is trimmed meanwhile, or a job could lose sight of one that it was vetted against. */
    store->holds_archive = true;
    moonq_code code = puts_vet(batch->puts, batch->put_count, &lookups, store, batch->error);
    if (!code) {
        code = reserve_keys(store, batch) && waiting_reserve_timers(store, batch->put_count)
                   ? inbox_let_through(&store->inbox, batch->puts, batch->put_count, batch->error)
                   : error_no_memory(batch->error);
    }
    for (size_t i = 0; i < batch->put_count && !code; i++) {
        store->incoming_count = batch->put_count - i - 1;
        admit(store, &batch->puts[i]);
        if (lookups.between_puts) {
            break_if_due(store);
        }
    }
    store->holds_archive = false;
    archive_trim(store);
    return code;
}

/* Two puts of one id or key must not both find it free, and children must not be stored without their records. */
static __attribute__((cold)) moonq_code put_under_lock(struct memory_store *store, struct store_batch *batch,
                                                       bool needs_vetting) {
    enter(store, batch->now);
    if (needs_vetting) {
        await_long_work(store);
    }
    struct buffer *records = NULL;
    moonq_code code = batch->puts[0].child_key ? bonds_reserve_children(store, batch, &records) : MOONQ_OK;
    if (!code) {
        code = needs_vetting ? put_vetted(store, batch)
                             : inbox_accept(&store->inbox, batch->puts, batch->put_count, batch->error);
    }
    /* The parent's attempt can end during a break, if its thread is given up. */
    if (!code && records && claims_find(&store->claims, batch->puts[0].parent)) {
        puts_append_child_records(batch->puts, batch->put_count, records);
    }
    leave(store);
    return code;
}

static void put(struct memory_store *store, struct store_batch *batch) {
    bool needs_vetting = false;
    const struct gate *first_gate = &store->inbox.gates[batch->puts[0].job->queue->index];
    for (size_t i = 0; i < batch->put_count; i++) {
        needs_vetting |= put_needs_vetting(&batch->puts[i]);
    }
    batch->put_code = needs_vetting || batch->puts[0].child_key
                          ? put_under_lock(store, batch, needs_vetting)
                          : inbox_accept(&store->inbox, batch->puts, batch->put_count, batch->error);
    if (!batch->put_code && (batch->put_count > 1 || !atomic_load(&first_gate->paused))) {
        signal_listener(store, STORE_WORK_ARRIVED);
    }
}

static void hold(struct memory_store *store, struct store_claim *claim, moonq_job *job) {
    set_state(store, job, MOONQ_STATE_RUNNING);
    claim->job = job;
    claim->token = ++store->last_token;
    atomic_store_explicit(&claim->cancelled, false, memory_order_relaxed);
    claim_begin_attempt(claim, store->now.wall_ns);
    claims_add(&store->claims, claim);
}

static void apply_decision(struct memory_store *store, moonq_job *job, const struct store_settle *settle) {
    const struct decision *decision = &settle->decision;
    if (settle->report || (job->report && decision->state == MOONQ_STATE_DONE)) {
        job->report = job_result_supersede(job->report, settle->report);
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
    job->store_marks = decision->is_retry ? MARK_RETRYING : 0;
    job->due_ns = decision->due_ns;
    waiting_schedule(store, job);
}

static void settle(struct memory_store *store, struct store_settle *settle) {
    struct store_claim *claim = settle->claim;
    settle->refused = claim->job == NULL;
    if (settle->refused || atomic_load_explicit(&claim->cancelled, memory_order_relaxed)) {
        job_result_free(settle->report);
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

static void claim(struct memory_store *store, struct store_batch *batch) {
    moonq_job *job;
    while (batch->claim_count < batch->claims_wanted && (job = waiting_take(store))) {
        hold(store, batch->claims[batch->claim_count++], job);
    }
    batch->ran_dry = !waiting_can_start(store);
    batch->more_ready = !batch->ran_dry || atomic_load(&store->inbox.summary) != INBOX_EMPTY;
    batch->next_due_ns = waiting_next_due_ns(store);
}

static void serve_workers(struct memory_store *store, struct store_batch *batch) {
    enter(store, batch->now);
    for (size_t i = 0; i < batch->progress_count; i++) {
        claims_take_progress(&store->claims, &batch->progress[i]);
    }
    for (size_t i = 0; i < batch->settle_count; i++) {
        settle(store, &batch->settles[i]);
    }
    if (store->first_ended) {
        bonds_release(store);
    }
    if (batch->claims_wanted > 0) {
        claim(store, batch);
    } else if (batch->settle_count > 0) {
        signal_listener(store, STORE_WORK_ARRIVED);
    }
    batch->now = store->now;
    leave(store);
}

static void exchange(struct store *interface, struct store_batch *batch) {
    struct memory_store *store = (struct memory_store *)interface;
    batch->put_code = MOONQ_OK;
    batch->claim_count = 0;
    if (batch->put_count > 0) {
        put(store, batch);
    }
    if (batch->progress_count > 0 || batch->settle_count > 0 || batch->claims_wanted > 0) {
        serve_workers(store, batch);
    }
    batch->done(batch);
}

static void query(struct store *interface, struct store_query *query) {
    struct memory_store *store = (struct memory_store *)interface;
    enter(store, query->now);
    bool looks_at_many = query->action == STORE_LIST && !query->filter->has_id;
    if (looks_at_many || query->action >= STORE_CANCEL) {
        await_long_work(store);
    }
    waiting_catch_up(store);
    archive_trim(store);
    if (!store->is_on_break) {
        unique_expire(store);
        idempotency_trim(store, 0);
    }
    if (query->recalls) {
        query->digest = idempotency_find(store, query->filter->id, &(struct job_id){0});
    }
    query->code = query_answer(store, query);
    if (query->action == STORE_RETRY || query->action == STORE_RESUME) {
        signal_listener(store, STORE_WORK_ARRIVED);
    }
    leave(store);
    query->done(query);
}

static void wind_down(struct store *interface, struct instant now, struct instant until) {
    struct memory_store *store = (struct memory_store *)interface;
    enter(store, now);
    await_long_work(store);
    inbox_seal(&store->inbox);
    waiting_catch_up(store);
    if (!store->winding_down || until.monotonic_ns < store->last_start.monotonic_ns) {
        store->last_start = until;
    }
    store->winding_down = true;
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
        .interface = {exchange, query, wind_down, close_store, .completes_at_once = true},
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
