#include "engine/outbox.h"

#include "engine/engine.h"
#include "engine/outbox_room.h"
#include "store/requests.h"

#include <inttypes.h>

/* The store keeps to store.timeout by itself, unless it hangs in the middle of a write. */
static const int64_t LATE_ANSWER_NS = MOONQ_SECOND;
enum { MOST_BYTES = 64 << 20 };

/* How soon a task that waits for the store notices that it must stop. */
static const int64_t STOP_CHECK_PERIOD_NS = 10 * MOONQ_MILLISECOND;

moonq_code outbox_take_room(struct engine *engine, size_t bytes, moonq_error *error) {
    struct outbox *outbox = &engine->outbox;
    int64_t limit = engine->settings->store.outbox;
    if (outbox->sealed) {
        return refuse_during_shutdown(error);
    }
    if (outbox->parcels >= (uint64_t)limit || outbox->bytes >= MOST_BYTES) {
        return error_set(error, MOONQ_FULL,
                         "the outbox is full; store.outbox lets %" PRId64 " jobs, or 64MiB, wait for the store", limit);
    }
    outbox->parcels++;
    outbox->bytes += bytes;
    return MOONQ_OK;
}

void outbox_give_room_back(struct outbox *outbox, size_t bytes) {
    outbox->parcels--;
    outbox->bytes -= bytes;
    if (outbox->parcels == 0 && outbox->sealed) {
        condition_broadcast(&outbox->changed);
    }
}

void outbox_answer(struct outbox *outbox, struct waiter *waiter, moonq_code code) {
    waiter->answered = true;
    waiter->code = code ? error_set(waiter->error, code, "%s", outbox->refusal.message) : MOONQ_OK;
    condition_broadcast(&outbox->changed);
}

void outbox_count_parcel(struct outbox *outbox) {
    lock_acquire(&outbox->lock);
    outbox->parcels++;
    lock_release(&outbox->lock);
}

/* A request that is large, or waits behind others, is not late while the store gets on. */
static int64_t answer_deadline_ns(struct engine *engine, int64_t asked_ns) {
    int64_t since_ns = max_i64(asked_ns, depot_progressed_ns(engine->depot));
    return time_after(since_ns + LATE_ANSWER_NS, engine->settings->store.timeout_ns);
}

moonq_code outbox_await_answer(struct engine *engine, struct waiter *waiter, struct waiter **link,
                               struct attempt *attempt) {
    struct outbox *outbox = &engine->outbox;
    int64_t asked_ns = os_monotonic_ns();
    lock_acquire(&outbox->lock);
    while (!waiter->answered) {
        int64_t now_ns = os_monotonic_ns();
        int64_t until_ns = answer_deadline_ns(engine, asked_ns);
        if (now_ns >= until_ns) {
            break;
        }
        int64_t check_ns = attempt ? min_i64(until_ns, now_ns + STOP_CHECK_PERIOD_NS) : until_ns;
        if (!condition_wait(&outbox->changed, &outbox->lock, check_ns) && attempt &&
            attempt_stop_state(attempt).phase >= PHASE_HOOKED) {
            break;
        }
    }
    if (!waiter->answered) {
        *link = NULL;
        waiter->code = error_set(waiter->error, MOONQ_UNKNOWN, "the store has not answered in time, and may yet do it");
    }
    lock_release(&outbox->lock);
    return waiter->code;
}

void outbox_seal(struct outbox *outbox) {
    lock_acquire(&outbox->lock);
    outbox->sealed = true;
    lock_release(&outbox->lock);
}

void outbox_flush(struct outbox *outbox) {
    lock_acquire(&outbox->lock);
    while (outbox->parcels > 0) {
        condition_wait(&outbox->changed, &outbox->lock, NEVER);
    }
    lock_release(&outbox->lock);
}
