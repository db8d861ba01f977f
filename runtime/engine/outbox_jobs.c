/* The outbox's parcels of jobs, and telling their futures and callbacks how the store has answered. */
#include "engine/engine.h"
#include "engine/outbox_room.h"
#include "store/requests.h"

#include <stdlib.h>

struct parcel {
    struct store_enqueue enqueue;
    struct engine *engine;
    moonq_future *future;
    struct notices notices; /* under the lock */
    struct waiter *waiter;  /* likewise */
    size_t bytes;
    struct enqueue_item items[];
};

/* A tick has to outlast a scheduler that has stopped waiting. */
struct own_tick {
    struct store_tick tick;
    char schedule[LONGEST_NAME + 1];
};

static void release_puts(const struct enqueue_item *items, size_t count, bool with_jobs) {
    for (size_t i = 0; i < count; i++) {
        job_release(with_jobs ? items[i].job : NULL);
        item_release_outcomes(&items[i]);
    }
}

static void tell_future(struct parcel *parcel, const moonq_error *outcome) {
    struct tracker *tracker = &parcel->engine->tracker;
    const struct enqueue_item *put = &parcel->items[0];
    if (outcome->code) {
        tracker_end_unheard(tracker, parcel->future, MOONQ_STATE_REJECTED, outcome);
    } else if (feature_is_in(FEATURE_RESULTS, parcel->engine->store->missing_features)) {
        moonq_error reason;
        feature_refuse(FEATURE_RESULTS, parcel->engine->settings, &reason);
        tracker_end_unheard(tracker, parcel->future, MOONQ_STATE_CLOSED, &reason);
    } else if (put->existing) {
        tracker_resolve_id(tracker, put->existing);
        job_release(put->existing);
    } else if (put->is_gone) {
        tracker_end_dropped(tracker, parcel->future);
    }
    parcel->future->parcel = NULL;
    future_end_sending(parcel->future);
}

/* A future gets its last id before on_stored is due, and its outcome after. */
static void parcel_done(struct store_request *request) {
    static const moonq_error STORED = {MOONQ_OK};
    struct parcel *parcel = (struct parcel *)request;
    struct outbox *outbox = &parcel->engine->outbox;
    const struct enqueue_item *first = &parcel->items[0];
    release_puts(parcel->items, parcel->enqueue.item_count, request->code != MOONQ_OK);
    moonq_code code = request->code;
    if (meters_note_answer(&parcel->engine->meters, code)) {
        /* Idle workers would not learn of the trouble. Once they ask for work, they tell of it and of its end. */
        depot_hear(parcel->engine->depot, STORE_WORK_ARRIVED);
    }
    const moonq_error *outcome = code ? &outbox->refusal : &STORED;
    lock_acquire(&outbox->lock);
    for (size_t i = 0; parcel->waiter && !code && i < parcel->enqueue.item_count; i++) {
        parcel->waiter->items[i].id = parcel->items[i].id;
    }
    if (parcel->waiter) {
        outbox_answer(outbox, parcel->waiter, code);
    }
    if (parcel->future && !code && first->existed) {
        tracker_redirect(&parcel->engine->tracker, parcel->future, first->id);
    }
    if (parcel->notices.first) {
        id_format(first->id, parcel->notices.first->id);
        tracker_post(&parcel->engine->tracker, &parcel->notices, outcome);
    }
    if (parcel->future) {
        tell_future(parcel, outcome);
    }
    outbox_give_room_back(outbox, parcel->bytes);
    lock_release(&outbox->lock);
    free((void *)first->tick);
    free(parcel);
}

/* Otherwise such a job would vanish without a word. */
static void unheard_parcel_done(struct store_request *request) {
    struct parcel *parcel = (struct parcel *)request;
    if (request->code && !(parcel->future && future_is_wanted(parcel->future))) {
        log_format(&parcel->engine->log, MOONQ_LOG_ERROR, "a submitted job of task %s was rejected: %s",
                   parcel->items[0].job->task->name, request->error->message);
    }
    parcel_done(request);
}

/* Child keys have to outlast a task that has stopped waiting, so their copies follow the puts. */
static void copy_child_keys(struct enqueue_item *items, size_t count) {
    struct child_key *keys = (struct child_key *)(items + count);
    for (size_t i = 0; i < count; i++) {
        keys[i] = *items[i].child_key;
        items[i].child_key = &keys[i];
    }
}

static struct parcel *parcel_new(struct engine *engine, const struct enqueue_item *items, size_t count) {
    size_t key_size = items[0].child_key ? sizeof(struct child_key) : 0;
    struct parcel *parcel = malloc(sizeof *parcel + count * (sizeof *items + key_size));
    if (!parcel) {
        return NULL;
    }
    *parcel = (struct parcel){.engine = engine};
    parcel->enqueue = (struct store_enqueue){{clock_now(&engine->clock), &engine->outbox.refusal, parcel_done},
                                             memcpy(parcel->items, items, count * sizeof *items),
                                             count};
    if (key_size > 0) {
        copy_child_keys(parcel->items, count);
    }
    return parcel;
}

moonq_code outbox_send(struct engine *engine, struct enqueue_item put, struct recipients recipients,
                       moonq_error *error) {
    put.has_future = recipients.future != NULL;
    struct parcel *parcel = parcel_new(engine, &put, 1);
    lock_acquire(&engine->outbox.lock);
    moonq_code code = parcel ? outbox_take_room(engine, put.job->payload_size, error) : error_no_memory(error);
    lock_release(&engine->outbox.lock);
    if (code) {
        release_puts(&put, 1, true);
        free(parcel);
        return code;
    }
    parcel->bytes = put.job->payload_size;
    parcel->notices = (struct notices){recipients.notice, recipients.notice};
    parcel->future = recipients.future;
    parcel->enqueue.request.waits_for_store = !recipients.fails_fast;
    parcel->enqueue.request.done = recipients.notice ? parcel_done : unheard_parcel_done;
    if (parcel->future) {
        future_begin_sending(parcel->future, parcel, put.job);
    }
    engine->store->enqueue(engine->store, &parcel->enqueue);
    return MOONQ_OK;
}

static const struct store_tick *copy_tick(const struct store_tick *tick) {
    struct own_tick *own = malloc(sizeof *own);
    if (own) {
        own->tick = *tick;
        own->tick.schedule = memcpy(own->schedule, tick->schedule, strlen(tick->schedule) + 1);
    }
    return (const struct store_tick *)own;
}

moonq_code outbox_send_and_wait(struct engine *engine, struct enqueue_item *items, size_t count,
                                struct attempt *attempt, moonq_error *error) {
    struct waiter waiter = {.error = error, .items = items};
    struct parcel *parcel = parcel_new(engine, items, count);
    if (!parcel || (items[0].tick && !(parcel->items[0].tick = copy_tick(items[0].tick)))) {
        free(parcel);
        release_puts(items, count, true);
        return error_no_memory(error);
    }
    parcel->waiter = &waiter;
    outbox_count_parcel(&engine->outbox);
    engine->store->enqueue(engine->store, &parcel->enqueue);
    return outbox_await_answer(engine, &waiter, &parcel->waiter, attempt);
}

void outbox_confirm(moonq_future *future, struct notice *notice) {
    struct engine *engine = future->engine;
    struct notices notices = {notice, notice};
    lock_acquire(&engine->outbox.lock);
    if (future->parcel) {
        notices_move(&notices, &future->parcel->notices);
    } else {
        moonq_error outcome = {MOONQ_OK};
        future_describe_rejection(future, &outcome);
        tracker_post(&engine->tracker, &notices, &outcome);
    }
    lock_release(&engine->outbox.lock);
}

moonq_code outbox_await_storing(moonq_future *future, moonq_error *error) {
    struct outbox *outbox = &future->engine->outbox;
    struct waiter waiter = {.error = error, .items = &(struct enqueue_item){0}};
    lock_acquire(&outbox->lock);
    struct parcel *parcel = future->parcel;
    bool is_awaited = parcel && parcel->waiter;
    if (parcel && !is_awaited) {
        parcel->waiter = &waiter;
    }
    lock_release(&outbox->lock);
    if (is_awaited) {
        return error_set(error, MOONQ_CONFLICT, "another thread is waiting for this job to be stored");
    }
    if (parcel) {
        return outbox_await_answer(future->engine, &waiter, &parcel->waiter, NULL);
    }
    moonq_error outcome = {MOONQ_OK};
    future_describe_rejection(future, &outcome);
    return outcome.code ? error_set(error, outcome.code, "%s", outcome.message) : MOONQ_OK;
}
