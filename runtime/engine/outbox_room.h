/* What every kind of parcel needs from outbox.c: room in the outbox, and a way to wait for the store's answer. */
#ifndef MOONQ_ENGINE_OUTBOX_ROOM_H
#define MOONQ_ENGINE_OUTBOX_ROOM_H

#include "engine/outbox.h"

/* A caller that waits, and what it wants to be told. */
struct waiter {
    bool answered;
    moonq_code code;
    moonq_error *error;
    struct enqueue_item *items;
    struct buffer *value;
};

/* ---- With the outbox's lock ---- */

/* Counts one more parcel, unless the outbox is full or sealed. */
moonq_code outbox_take_room(struct engine *engine, size_t bytes, moonq_error *error);
void outbox_give_room_back(struct outbox *outbox, size_t bytes);
/* Wakes the waiter. The message of a failure is the outbox's `refusal`. */
void outbox_answer(struct outbox *outbox, struct waiter *waiter, moonq_code code);

/* ---- Without it ---- */

/* Takes room of no bytes for a parcel whose sender waits, which is never refused. */
void outbox_count_parcel(struct outbox *outbox);
/* If no answer comes in time, it clears `*link`, so that the parcel forgets the waiter. `attempt` may be NULL. */
moonq_code outbox_await_answer(struct engine *engine, struct waiter *waiter, struct waiter **link,
                               struct attempt *attempt);

#endif
