/* New jobs. The batches that wait go to the store together, and none of their jobs is sent again once it is stored. */
#include "store/broker/state.h"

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
        store_note_progress(&broker->interface);
    }
    if (!code) {
        chunk_size_adapt(&broker->put_size, weight, os_monotonic_ns() - started_ns, broker->claims.count > 0);
    }
    return code;
}

/* FEATURE_COUNT for none. */
static enum feature feature_needed_by(const struct store_put *put) {
    const struct job_constraints *constraints = job_constraints(put->job);
    if (constraints) {
        return constraints->unique ? FEATURE_UNIQUE : constraints->key ? FEATURE_KEY : FEATURE_AFTER;
    }
    if (put->tick || put->may_exist) {
        return put->tick ? FEATURE_SCHEDULES : FEATURE_ID;
    }
    return job_priority(put->job) != 0 ? FEATURE_PRIORITY : FEATURE_COUNT;
}

static moonq_code check(const struct broker *broker, const struct store_batch *batch, moonq_error *error) {
    const struct store_claim *parent =
        batch->puts[0].parent ? claims_find(&broker->claims, batch->puts[0].parent) : NULL;
    if (batch->puts[0].parent && (!parent || atomic_load(&parent->lost))) {
        return refuse_orphan(error);
    }
    if (!parent && batch->errand.is_late) {
        return refuse_when_winding_down(error);
    }
    for (size_t i = 0; i < batch->put_count; i++) {
        if (feature_needed_by(&batch->puts[i]) != FEATURE_COUNT) {
            return feature_refuse(feature_needed_by(&batch->puts[i]), broker->setup.settings, error);
        }
    }
    return MOONQ_OK;
}

static void prepare(const struct broker *broker, struct store_batch *batch) {
    moonq_error refusal;
    batch->errand.is_prepared = true;
    batch->put_code = MOONQ_OK;
    for (struct store_put *put = batch->puts; put < batch->puts + batch->put_count; put++) {
        put->id = put->job->entry.id;
        put->is_sent = false;
        put->existed = false;
        put->existing = NULL;
    }
    if (check(broker, batch, &refusal)) {
        batch_keep_refusal(batch, &refusal);
    }
}

/* The puts of one call. A batch's `serial` counts those at its front that have been stored. */
struct load {
    struct line batches;
    struct ring messages;
    struct ring puts; /* in the same order */
    size_t weight;
    size_t limit; /* of that */
    bool has_stored_any;
};

static bool is_full(const struct load *load) {
    return load->weight >= load->limit;
}

static bool load_batch(struct load *load, struct store_batch *batch) {
    for (size_t i = (size_t)batch->errand.serial; i < batch->put_count && !batch->put_code && !is_full(load); i++) {
        struct store_put *put = &batch->puts[i];
        if (put->is_sent) {
            continue;
        }
        bool has_room = ring_reserve(&load->messages, 1) && ring_reserve(&load->puts, 1);
        struct outgoing *outgoing = has_room ? envelope_seal_waiting(put->job, 0) : NULL;
        if (!outgoing) {
            return false;
        }
        ring_push(&load->messages, outgoing);
        ring_push(&load->puts, put);
        load->weight += chunk_weight(outgoing->bytes.size);
    }
    return true;
}

static bool may_join(const struct load *load, struct store_errand *errand) {
    return errand && !errand->is_query && batch_of(errand)->put_count > 0 && !is_full(load) &&
           (!load->batches.first || (!load->batches.first->goes_alone && !errand->goes_alone));
}

static moonq_code send_load(struct broker *broker, struct line *source, struct load *load) {
    moonq_code code = MOONQ_OK;
    while (!code && may_join(load, source->first)) {
        struct store_batch *batch = batch_of(line_pop(source));
        line_push(&load->batches, &batch->errand);
        if (!batch->errand.is_prepared) {
            prepare(broker, batch);
        }
        code = load_batch(load, batch) ? MOONQ_OK : error_no_memory(&broker->trouble);
    }
    if (!code && load->messages.count > 0) {
        code = broker_put(broker, &load->messages);
    }
    for (size_t i = 0; i < load->messages.count; i++) {
        struct outgoing *outgoing = ring_at(&load->messages, i);
        ((struct store_put *)ring_at(&load->puts, i))->is_sent = outgoing->message.is_stored;
        broker->totals.submitted += outgoing->message.is_stored;
        load->has_stored_any |= outgoing->message.is_stored;
        outgoing_free(outgoing);
    }
    ring_free(&load->messages);
    ring_free(&load->puts);
    return code;
}

/* Returns whether all of it is stored. */
static bool note_progress(struct store_batch *batch, moonq_code code) {
    struct store_errand *errand = &batch->errand;
    size_t stored = (size_t)errand->serial;
    while (stored < batch->put_count && batch->puts[stored].is_sent) {
        stored++;
    }
    for (size_t i = stored; code && i < batch->put_count; i++) {
        errand->may_be_done |= batch->puts[i].is_sent;
    }
    errand->may_be_done |= stored > 0 || code == MOONQ_UNKNOWN;
    errand->serial = (int64_t)stored;
    return stored == batch->put_count;
}

static void refuse(const struct broker *broker, struct store_batch *batch) {
    moonq_error refusal = broker->trouble;
    if (batch->errand.may_be_done && batch->put_count > 1) {
        refusal.code = MOONQ_UNKNOWN;
        error_suffix(&refusal, "; some of the other jobs have been stored");
    }
    batch_keep_refusal(batch, &refusal);
}

static void complete(struct broker *broker, struct store_batch *batch) {
    if (batch->holdings || batch->progress_count + batch->settle_count + batch->claims_wanted > 0) {
        broker_serve_trip(broker, batch);
        return;
    }
    batch_give_refusal(batch);
    puts_conclude(batch, true);
    batch->done(batch);
}

int64_t broker_timeout_ns(const struct broker *broker, const struct store_errand *errand) {
    /* One that fails by itself gains nothing from the success of others. */
    int64_t progressed_ns = errand->goes_alone ? 0 : broker->last_stored_ns;
    int64_t since_ns = max_i64(tray_waits_since_ns(&broker->tray, errand), progressed_ns);
    return time_after(since_ns, broker->setup.settings->store.timeout_ns);
}

static void go_alone(const struct broker *broker, struct store_errand *errand) {
    if (!errand->goes_alone) {
        errand->arrived_ns = max_i64(errand->arrived_ns, broker->last_stored_ns);
        errand->goes_alone = true;
    }
}

/* Returns the batches that are still to be sent. After a refusal they go one at a time, so that only those that caused
 * it fail. */
static struct line finish_load(struct broker *broker, struct load *load, moonq_code code) {
    bool is_refused = code && !is_passing(code);
    bool was_alone = load->batches.first == load->batches.last;
    struct line unfinished = {0};
    while (load->batches.first) {
        struct store_batch *batch = batch_of(line_pop(&load->batches));
        bool is_over = batch->put_code || note_progress(batch, code);
        if (!is_over && is_refused && was_alone) {
            refuse(broker, batch);
        }
        if (is_over || batch->put_code) {
            complete(broker, batch);
            continue;
        }
        if (is_refused) {
            go_alone(broker, &batch->errand);
        }
        batch->errand.arrived_ns = load->has_stored_any ? broker->last_stored_ns : batch->errand.arrived_ns;
        line_push(&unfinished, &batch->errand);
    }
    return unfinished;
}

/* When a call stores nothing, its first batch may be the cause. So that goes to the end of `failed_puts`. */
static void serve_line(struct broker *broker, struct line *source, struct backoff *pause) {
    enum { QUICK_TRIES = 8 };
    struct load load = {.limit = broker->put_size.limit};
    int64_t started_ns = os_monotonic_ns();
    moonq_code code = send_load(broker, source, &load);
    bool is_stuck = is_passing(code) && !load.has_stored_any;
    if (load.has_stored_any) {
        broker->last_stored_ns = os_monotonic_ns();
        broker->waiting_pause = (struct backoff){0};
        tell_listener(broker, STORE_WORK_ARRIVED);
    }
    if (code) {
        broker->put_trouble = broker->trouble;
    }
    /* Slow failures that go on must leave the thread time for other jobs. */
    backoff_note(pause, is_stuck, pause->failures < QUICK_TRIES ? 0 : os_monotonic_ns() - started_ns);
    struct line unfinished = finish_load(broker, &load, code);
    struct store_errand *failed = is_stuck && unfinished.first ? line_pop(&unfinished) : NULL;
    line_join(&unfinished, source);
    *source = unfinished;
    if (failed) {
        go_alone(broker, failed);
        line_push(&broker->failed_puts, failed);
        /* Any that failed before it keep their turn. */
        broker->failed_puts_pause.until_ns =
            broker->failed_puts.first == failed ? pause->until_ns : broker->failed_puts_pause.until_ns;
    }
}

void broker_serve_puts(struct broker *broker) {
    serve_line(broker, &broker->tray.waiting, &broker->waiting_pause);
}

void broker_retry_put(struct broker *broker) {
    serve_line(broker, &broker->failed_puts, &broker->failed_puts_pause);
}
