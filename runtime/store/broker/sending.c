/* New jobs. The batches that wait go to the store together, and none of their jobs is sent again once it is stored. */
#include "store/broker/state.h"

/* In the `store_flags` of an item that the broker has stored. */
enum { MARK_SENT = 1 };

moonq_code broker_put(struct broker *broker, const struct ring *messages) {
    moonq_store_message *const *list = (moonq_store_message *const *)messages->items;
    int64_t started_ns = os_monotonic_ns();
    moonq_code code =
        broker_check(broker, broker->methods->put(broker->store, list, messages->count, &broker->trouble));
    size_t weight = 0;
    bool has_stored_any = false;
    for (size_t i = 0; i < messages->count; i++) {
        list[i]->is_stored |= !code;
        has_stored_any |= list[i]->is_stored;
        weight += chunk_weight(list[i]->size);
    }
    if (has_stored_any) {
        store_note_progress(&broker->io.interface);
    }
    if (!code) {
        chunk_size_adapt(&broker->put_size, weight, os_monotonic_ns() - started_ns, broker->io.claims.count > 0);
    }
    return code;
}

/* FEATURE_COUNT for none. */
static enum feature feature_needed_by(const struct enqueue_item *put) {
    const struct job_constraints *constraints = job_constraints(put->job);
    if (constraints) {
        return constraints->unique ? FEATURE_UNIQUE : constraints->key ? FEATURE_KEY : FEATURE_AFTER;
    }
    if (put->tick || put->may_exist) {
        return put->tick ? FEATURE_SCHEDULES : FEATURE_ID;
    }
    return job_priority(put->job) != 0 ? FEATURE_PRIORITY : FEATURE_COUNT;
}

static moonq_code check(const struct broker *broker, const struct store_enqueue *enqueue, moonq_error *error) {
    const struct store_claim *parent =
        enqueue->items[0].parent ? claims_find(&broker->io.claims, enqueue->items[0].parent) : NULL;
    if (enqueue->items[0].parent && (!parent || atomic_load(&parent->lost))) {
        return refuse_stopped_parent(error);
    }
    if (!parent && enqueue->request.came_after_shutdown) {
        return refuse_during_shutdown(error);
    }
    for (size_t i = 0; i < enqueue->item_count; i++) {
        if (feature_needed_by(&enqueue->items[i]) != FEATURE_COUNT) {
            return feature_refuse(feature_needed_by(&enqueue->items[i]), broker->io.setup.settings, error);
        }
    }
    return MOONQ_OK;
}

static void prepare(const struct broker *broker, struct store_enqueue *enqueue) {
    moonq_error refusal;
    enqueue->request.has_begun = true;
    enqueue->request.code = MOONQ_OK;
    for (struct enqueue_item *put = enqueue->items; put < enqueue->items + enqueue->item_count; put++) {
        put->id = put->job->entry.id;
        put->store_flags = 0;
        put->existed = false;
        put->existing = NULL;
    }
    if (check(broker, enqueue, &refusal)) {
        io_thread_defer_refusal(enqueue, &refusal);
    }
}

/* The puts of one call.  */
struct load {
    struct request_queue batches;
    struct ring messages;
    struct ring items; /* in the same order */
    size_t weight;
    size_t limit; /* of that */
    bool has_stored_any;
};

static bool is_full(const struct load *load) {
    return load->weight >= load->limit;
}

static bool load_batch(struct load *load, struct store_enqueue *enqueue) {
    for (size_t i = broker_request_of(&enqueue->request)->stored_count;
         i < enqueue->item_count && !enqueue->request.code && !is_full(load); i++) {
        struct enqueue_item *put = &enqueue->items[i];
        if (put->store_flags == MARK_SENT) {
            continue;
        }
        bool has_room = ring_reserve(&load->messages, 1) && ring_reserve(&load->items, 1);
        struct outgoing *outgoing = has_room ? envelope_seal_waiting(put->job, 0) : NULL;
        if (!outgoing) {
            return false;
        }
        ring_push(&load->messages, outgoing);
        ring_push(&load->items, put);
        load->weight += chunk_weight(outgoing->bytes.size);
    }
    return true;
}

static bool may_join(const struct load *load, struct store_request *request) {
    return request && request->type == STORE_ENQUEUE && !is_full(load) &&
           (!load->batches.first ||
            (!broker_request_of(load->batches.first)->goes_alone && !broker_request_of(request)->goes_alone));
}

static moonq_code send_load(struct broker *broker, struct request_queue *source, struct load *load) {
    moonq_code code = MOONQ_OK;
    while (!code && may_join(load, source->first)) {
        struct store_enqueue *enqueue = enqueue_of(request_queue_pop(source));
        request_queue_push(&load->batches, &enqueue->request);
        if (!enqueue->request.has_begun) {
            prepare(broker, enqueue);
        }
        code = load_batch(load, enqueue) ? MOONQ_OK : error_no_memory(&broker->trouble);
    }
    if (!code && load->messages.count > 0) {
        code = broker_put(broker, &load->messages);
    }
    for (size_t i = 0; i < load->messages.count; i++) {
        struct outgoing *outgoing = ring_at(&load->messages, i);
        ((struct enqueue_item *)ring_at(&load->items, i))->store_flags = outgoing->message.is_stored ? MARK_SENT : 0;
        broker->totals.submitted += outgoing->message.is_stored;
        load->has_stored_any |= outgoing->message.is_stored;
        outgoing_free(outgoing);
    }
    ring_free(&load->messages);
    ring_free(&load->items);
    return code;
}

/* Returns whether all of it is stored. */
static bool note_progress(struct store_enqueue *enqueue, moonq_code code) {
    struct store_request *request = &enqueue->request;
    size_t stored = broker_request_of(request)->stored_count;
    while (stored < enqueue->item_count && enqueue->items[stored].store_flags == MARK_SENT) {
        stored++;
    }
    for (size_t i = stored; code && i < enqueue->item_count; i++) {
        request->may_be_done |= enqueue->items[i].store_flags == MARK_SENT;
    }
    request->may_be_done |= stored > 0 || code == MOONQ_UNKNOWN;
    broker_request_of(request)->stored_count = stored;
    return stored == enqueue->item_count;
}

static void refuse(const struct broker *broker, struct store_enqueue *enqueue) {
    moonq_error refusal = broker->trouble;
    if (enqueue->request.may_be_done && enqueue->item_count > 1) {
        refusal.code = MOONQ_UNKNOWN;
        error_suffix(&refusal, "; some of the other jobs have been stored");
    }
    io_thread_defer_refusal(enqueue, &refusal);
}

int64_t broker_timeout_ns(const struct broker *broker, const struct store_request *request) {
    /* One that fails by itself gains nothing from the success of others. */
    int64_t progressed_ns = broker_request_of(request)->goes_alone ? 0 : broker->last_stored_ns;
    return io_thread_deadline_ns(&broker->io, request, progressed_ns);
}

static void go_alone(const struct broker *broker, struct store_request *request) {
    if (!broker_request_of(request)->goes_alone) {
        request->arrived_ns = max_i64(request->arrived_ns, broker->last_stored_ns);
        broker_request_of(request)->goes_alone = true;
    }
}

/* Returns the batches that are still to be sent. After a refusal they go one at a time, so that only those that caused
 * it fail. */
static struct request_queue finish_load(struct broker *broker, struct load *load, moonq_code code) {
    bool is_refused = code && !is_passing(code);
    bool was_alone = load->batches.first == load->batches.last;
    struct request_queue unfinished = {0};
    while (load->batches.first) {
        struct store_enqueue *enqueue = enqueue_of(request_queue_pop(&load->batches));
        bool is_over = enqueue->request.code || note_progress(enqueue, code);
        if (!is_over && is_refused && was_alone) {
            refuse(broker, enqueue);
        }
        if (is_over || enqueue->request.code) {
            io_thread_complete(&broker->io, &enqueue->request);
            continue;
        }
        if (is_refused) {
            go_alone(broker, &enqueue->request);
        }
        enqueue->request.arrived_ns = load->has_stored_any ? broker->last_stored_ns : enqueue->request.arrived_ns;
        request_queue_push(&unfinished, &enqueue->request);
    }
    return unfinished;
}

/* When a call stores nothing, its first batch may be the cause. So that goes to the end of `failed_puts`. */
static void serve_line(struct broker *broker, struct request_queue *source, struct backoff *pause) {
    enum { QUICK_TRIES = 8 };
    struct load load = {.limit = broker->put_size.limit};
    int64_t started_ns = os_monotonic_ns();
    moonq_code code = send_load(broker, source, &load);
    bool is_stuck = is_passing(code) && !load.has_stored_any;
    if (load.has_stored_any) {
        broker->last_stored_ns = os_monotonic_ns();
        broker->waiting_pause = (struct backoff){0};
        io_thread_signal(&broker->io, STORE_WORK_ARRIVED);
    }
    if (code) {
        broker->put_trouble = broker->trouble;
    }
    /* Slow failures that go on must leave the thread time for other jobs. */
    backoff_note(pause, is_stuck, pause->failures < QUICK_TRIES ? 0 : os_monotonic_ns() - started_ns);
    struct request_queue unfinished = finish_load(broker, &load, code);
    struct store_request *failed = is_stuck && unfinished.first ? request_queue_pop(&unfinished) : NULL;
    request_queue_prepend(source, &unfinished);
    if (failed) {
        go_alone(broker, failed);
        request_queue_push(&broker->failed_puts, failed);
        /* Any that failed before it keep their turn. */
        broker->failed_puts_pause.until_ns =
            broker->failed_puts.first == failed ? pause->until_ns : broker->failed_puts_pause.until_ns;
    }
}

void broker_serve_puts(struct broker *broker) {
    serve_line(broker, &broker->io.waiting, &broker->waiting_pause);
}

void broker_retry_put(struct broker *broker) {
    serve_line(broker, &broker->failed_puts, &broker->failed_puts_pause);
}
