/* Storing acks: a delivery's successors are put, and then the delivery is settled. Deliveries share calls until a call
 * achieves nothing. Each delivery of that call is then tried alone while its lease is renewed, so that a message which
 * the broker never takes holds up no other, and its job does not run again early. */
#include "store/broker/deliveries.h"

enum { MOST_FAILED_ACKS = 256, FAILURES_BEFORE_DROPPING_THE_DELAY = 3, FAILURES_BEFORE_LOGGING = 4 };

/* A message that is released may come straight back, and its job would then run in a tight loop. */
static const int64_t PAUSE_BEFORE_RELEASE_NS = MOONQ_SECOND;

/* The deliveries of one call, and in the same order their messages or claims. Nothing is popped from the rings. */
struct chunk {
    struct ring deliveries;
    struct ring items;
};

static void chunk_free(struct chunk *chunk) {
    ring_free(&chunk->deliveries);
    ring_free(&chunk->items);
}

/* The next message to put, or NULL. They go one by one, so that no on_failure job is stored without its dead letter. */
static struct outgoing *next_successor(const struct delivery *delivery) {
    for (size_t i = 0; i < 2 && !delivery->is_lost; i++) {
        if (delivery->successors[i] && !delivery->successors[i]->message.is_stored) {
            return delivery->successors[i];
        }
    }
    return NULL;
}

/* Adds what the delivery needs next: its next successor, or else its claim. Returns false without memory. */
static bool chunk_add(struct chunk *chunk, struct delivery *delivery) {
    struct outgoing *successor = next_successor(delivery);
    void *item = successor ? &successor->message : delivery->claim;
    return ring_reserve(&chunk->deliveries, 1) && ring_push(&chunk->items, item) &&
           ring_push(&chunk->deliveries, delivery);
}

/* Settles and frees the chunk's deliveries, which are in `list`. */
static moonq_code settle(struct broker *broker, struct delivery_list *list, const struct chunk *chunk) {
    int64_t started_ns = os_monotonic_ns();
    moonq_code code = broker_call(broker, (struct method_call){METHOD_SETTLE, chunk->items.items, chunk->items.count});
    if (code) {
        return broker_check(broker, code);
    }
    /* No jobs are claimed until these are settled, so shorter calls would only add round trips. */
    chunk_size_adapt(&broker->settle_size, chunk->items.count, os_monotonic_ns() - started_ns, false);
    store_note_progress(&broker->io.interface);
    if (!broker->failed_enqueues.first) {
        broker->waiting_backoff = (struct backoff){0};
    }
    for (size_t i = 0; i < chunk->deliveries.count; i++) {
        struct delivery *delivery = ring_at(&chunk->deliveries, i);
        TAILQ_REMOVE(list, delivery, link);
        delivery_free(delivery);
    }
    return MOONQ_OK;
}

/* ---- Together ---- */

static void retry_later(struct broker *broker, struct delivery *delivery) {
    if (TAILQ_EMPTY(&broker->failed_acks)) {
        broker->failed_acks_backoff = (struct backoff){0};
        backoff_note(&broker->failed_acks_backoff, true, 0);
    }
    delivery->failures = 1;
    delivery_move(delivery, &broker->acking, &broker->failed_acks);
}

static bool is_any_stored(const struct ring *messages) {
    bool found = false;
    for (size_t i = 0; i < messages->count; i++) {
        found |= ((const moonq_store_message *)ring_at(messages, i))->is_stored;
    }
    return found;
}

enum call { PUT, SETTLE };

/* Makes one call for the deliveries in `acking` that need that call next. A put fails only if it has stored nothing. */
static moonq_code call_together(struct broker *broker, enum call call) {
    struct chunk chunk = {0};
    size_t limit = call == PUT ? broker->put_size.limit : broker->settle_size.limit;
    size_t weight = 0;
    moonq_code code = MOONQ_OK;
    for (struct delivery *delivery = TAILQ_FIRST(&broker->acking); delivery && weight < limit;
         delivery = TAILQ_NEXT(delivery, link)) {
        const struct outgoing *successor = next_successor(delivery);
        if (call != (successor ? PUT : SETTLE)) {
            continue;
        }
        if (!chunk_add(&chunk, delivery)) {
            code = error_no_memory(&broker->error);
            retry_later(broker, delivery);
            break;
        }
        weight += successor ? chunk_weight(successor->message.size) : 1;
    }
    moonq_code failure = MOONQ_OK;
    if (chunk.items.count > 0) {
        failure = call == PUT ? broker_put(broker, &chunk.items) : settle(broker, &broker->acking, &chunk);
    }
    if (failure && (call == SETTLE || !is_any_stored(&chunk.items))) {
        for (size_t i = 0; i < chunk.deliveries.count; i++) {
            retry_later(broker, ring_at(&chunk.deliveries, i));
        }
        code = failure;
    }
    chunk_free(&chunk);
    return code;
}

static void release_lost(struct broker *broker, struct delivery_list *list) {
    int64_t now_ns = os_monotonic_ns();
    for (struct delivery *delivery = TAILQ_FIRST(list), *next; delivery; delivery = next) {
        next = TAILQ_NEXT(delivery, link);
        if (delivery->is_lost && delivery->release_ns <= now_ns) {
            TAILQ_REMOVE(list, delivery, link);
            delivery_release(broker, delivery);
        }
    }
}

moonq_code broker_flush_acks(struct broker *broker) {
    int64_t until_ns = os_monotonic_ns() + broker->put_size.target_ns;
    moonq_code result = MOONQ_OK;
    release_lost(broker, &broker->acking);
    for (bool has_time = true; has_time && !TAILQ_EMPTY(&broker->acking); has_time = os_monotonic_ns() < until_ns) {
        moonq_code put_code = call_together(broker, PUT);
        moonq_code settle_code = call_together(broker, SETTLE);
        result = is_transient(settle_code) ? settle_code : is_transient(put_code) ? put_code : result;
    }
    return result;
}

/* ---- Alone ---- */

/* The broker may be objecting to the delay. The due time is in the message too, so the job starts no sooner. */
static bool drop_delay(struct outgoing *outgoing) {
    bool had_delay = outgoing && outgoing->message.due_ns != 0;
    if (had_delay) {
        outgoing->message.due_ns = 0;
    }
    return had_delay;
}

/* If nothing helps, the delivery is released and its message stays in the broker. */
static void handle_refusal(struct broker *broker, struct delivery *delivery) {
    struct outgoing *refused = next_successor(delivery);
    if (refused && (drop_delay(refused) || envelope_shorten(refused, &broker->arena))) {
        return;
    }
    if (refused && refused == delivery->successors[1]) {
        io_thread_log(&broker->io, MOONQ_LOG_ERROR, "an on_failure job could not be stored: %s", broker->error.message);
        outgoing_free(refused);
        delivery->successors[1] = NULL;
        return;
    }
    io_thread_log(&broker->io, MOONQ_LOG_ERROR, "the outcome of a job could not be stored, so it will run again: %s",
                  broker->error.message);
    delivery->is_lost = true;
    delivery->release_ns = os_monotonic_ns() + PAUSE_BEFORE_RELEASE_NS;
}

static void handle_failure(struct broker *broker, struct delivery *delivery, moonq_code code) {
    delivery->failures++;
    if (delivery->failures >= FAILURES_BEFORE_DROPPING_THE_DELAY) {
        drop_delay(next_successor(delivery));
    }
    if (broker_has_ack_backlog(broker)) {
        broker_log_status(broker, code);
    } else if (delivery->failures >= FAILURES_BEFORE_LOGGING && !broker->has_logged_failed_ack &&
               !broker->logged_code) {
        io_thread_log(&broker->io, MOONQ_LOG_ERROR,
                      "the outcome of a job has yet to be stored, and is being tried again: %s", broker->error.message);
        broker->has_logged_failed_ack = true;
    }
    delivery_move(delivery, &broker->failed_acks, &broker->failed_acks);
}

/* Makes the delivery's next call. The delivery is freed if that call has settled it. */
static moonq_code call_alone(struct broker *broker, struct delivery *delivery) {
    struct chunk chunk = {0};
    moonq_code code;
    if (!chunk_add(&chunk, delivery)) {
        code = error_no_memory(&broker->error);
    } else if (next_successor(delivery)) {
        code = broker_put(broker, &chunk.items);
    } else {
        code = settle(broker, &broker->failed_acks, &chunk);
    }
    chunk_free(&chunk);
    return code;
}

static struct delivery *first_to_retry(const struct broker *broker) {
    struct delivery *delivery = TAILQ_FIRST(&broker->failed_acks);
    while (delivery && delivery->is_lost) {
        delivery = TAILQ_NEXT(delivery, link);
    }
    return delivery;
}

/* Stops at the first transient failure. The pause after it is as long as these calls took, which leaves the thread time
 * for other jobs. */
static void retry_failed_acks(struct broker *broker) {
    broker_extend_leases(broker);
    release_lost(broker, &broker->failed_acks);
    int64_t started_ns = os_monotonic_ns();
    moonq_code code = MOONQ_OK;
    struct delivery *delivery;
    while ((delivery = first_to_retry(broker)) && !is_transient(code) &&
           os_monotonic_ns() < started_ns + broker->put_size.target_ns) {
        code = call_alone(broker, delivery);
        if (is_transient(code)) {
            handle_failure(broker, delivery, code);
        } else if (code) {
            handle_refusal(broker, delivery);
        }
    }
    backoff_note(&broker->failed_acks_backoff, is_transient(code) || !delivery, os_monotonic_ns() - started_ns);
    broker->has_logged_failed_ack &= !TAILQ_EMPTY(&broker->failed_acks);
}

bool broker_has_ack_backlog(const struct broker *broker) {
    size_t count = 0;
    for (const struct delivery *delivery = TAILQ_FIRST(&broker->failed_acks); delivery && count < MOST_FAILED_ACKS;
         delivery = TAILQ_NEXT(delivery, link)) {
        count++;
    }
    return count == MOST_FAILED_ACKS || !TAILQ_EMPTY(&broker->acking);
}

int64_t broker_continue_acks(struct broker *broker) {
    if (!TAILQ_EMPTY(&broker->acking)) {
        broker_flush_acks(broker);
        /* The last sync may have claimed no jobs because of the backlog. */
        broker->has_new_arrival |= TAILQ_EMPTY(&broker->acking);
    } else if (!TAILQ_EMPTY(&broker->failed_acks) && os_monotonic_ns() >= broker->failed_acks_backoff.until_ns) {
        retry_failed_acks(broker);
    }
    if (!TAILQ_EMPTY(&broker->acking)) {
        return 0;
    }
    return TAILQ_EMPTY(&broker->failed_acks) ? NEVER : broker->failed_acks_backoff.until_ns;
}
