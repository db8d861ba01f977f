/* Calling the broker: its errors, how much one call may carry, and the pause after a failure. */
#include "store/broker/state.h"

enum { FIRST_LIMIT = 8, HIGHEST_LIMIT = 1024, BYTES_PER_WEIGHT = 16 << 10, MOST_DOUBLINGS = 6 };

static const int64_t USUAL_TARGET_NS = 100 * MOONQ_MILLISECOND;
static const int64_t RELAXED_TARGET_NS = MOONQ_SECOND;
static const int64_t FIRST_PAUSE_NS = 10 * MOONQ_MILLISECOND;
static const int64_t LONGEST_PAUSE_NS = MOONQ_SECOND / 2;

moonq_code broker_check(struct broker *broker, moonq_code code) {
    moonq_error *error = &broker->error;
    if (!code) {
        return code;
    }
    error->code = (unsigned)code < CODE_COUNT ? code : MOONQ_INVALID;
    error->message[sizeof error->message - 1] = '\0';
    if (!error->message[0]) {
        error_describe(error, error->code, "the store has failed, and gives no reason");
    }
    return error->code;
}

void broker_log_status(struct broker *broker, moonq_code code) {
    bool is_new = code && (!broker->logged_code || (is_transient(broker->logged_code) && !is_transient(code)));
    if (is_new) {
        io_thread_log(&broker->io, MOONQ_LOG_ERROR, "%s; the workers will go on when %s", broker->error.message,
                      is_transient(code) ? "it is back" : "that is put right");
    } else if (!code && broker->logged_code) {
        io_thread_log(&broker->io, MOONQ_LOG_INFO, "the store is back");
    }
    broker->logged_code = is_new || !code ? code : broker->logged_code;
}

moonq_code broker_put(struct broker *broker, const struct ring *messages) {
    moonq_store_message *const *list = (moonq_store_message *const *)messages->items;
    int64_t started_ns = os_monotonic_ns();
    moonq_code code =
        broker_check(broker, broker_call(broker, (struct method_call){METHOD_PUT, messages->items, messages->count}));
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

struct chunk_size chunk_size_start(int64_t lease_ns, int64_t timeout_ns) {
    int64_t longest_target_ns = min_i64(lease_ns / 8, max_i64(timeout_ns / 4, USUAL_TARGET_NS));
    return (struct chunk_size){FIRST_LIMIT, min_i64(USUAL_TARGET_NS, longest_target_ns), longest_target_ns, NEVER};
}

size_t chunk_weight(size_t bytes) {
    return 1 + bytes / BYTES_PER_WEIGHT;
}

/* A distant broker is slow even with one message. Smaller calls would not help, so the target rises with latency. */
void chunk_size_adapt(struct chunk_size *size, size_t weight, int64_t duration_ns, bool must_be_short) {
    int64_t usual_ns = must_be_short ? USUAL_TARGET_NS : RELAXED_TARGET_NS;
    size->quickest_call_ns = min_i64(size->quickest_call_ns, duration_ns);
    size->target_ns = min_i64(max_i64(usual_ns, 2 * size->quickest_call_ns), size->longest_target_ns);
    double fitting = (double)weight * (double)size->target_ns / (double)(duration_ns + 1);
    if (duration_ns <= size->target_ns && weight < size->limit) {
        return;
    }
    size_t highest = 2 * size->limit < HIGHEST_LIMIT ? 2 * size->limit : HIGHEST_LIMIT;
    size->limit = fitting < (double)highest ? (size_t)fitting + 1 : highest;
}

void backoff_note(struct backoff *backoff, bool has_failed, int64_t least_ns) {
    if (!has_failed) {
        *backoff = (struct backoff){0};
        return;
    }
    backoff->failures++;
    int64_t pause_ns = FIRST_PAUSE_NS << (backoff->failures < MOST_DOUBLINGS ? backoff->failures : MOST_DOUBLINGS);
    backoff->until_ns = os_monotonic_ns() + max_i64(min_i64(pause_ns, LONGEST_PAUSE_NS), least_ns);
}
