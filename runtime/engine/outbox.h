/* Jobs and cancels on their way to a shared store. Each travels in a parcel of its own, so that nobody has to wait for
 * it, and so that whoever does can stop waiting. Any thread may call any of this. A zeroed outbox is empty. */
#ifndef MOONQ_ENGINE_OUTBOX_H
#define MOONQ_ENGINE_OUTBOX_H

#include "engine/attempt.h"
#include "engine/future.h"
#include "engine/notice.h"
#include "os/sync.h"
#include "store/store.h"

struct outbox {
    struct lock lock; /* guards all but `refusal`, and is taken before the tracker's */
    struct condition changed;
    size_t parcels;
    size_t bytes;
    bool sealed;
    moonq_error refusal; /* where the store says why, for one parcel at a time */
};

/* Who is to hear of a job that nobody waits for. All may be left zero. */
struct recipients {
    moonq_future *future;
    struct notice *notice; /* the outbox's if the call succeeds */
    bool fails_fast;       /* see moonq_request_reject_when_unavailable */
};

/* A request with a struct attempt_data. Its head's `type` says which it is. */
union attempt_request {
    struct store_request head;
    struct store_read read;
    struct store_command command;
};

/* After either of these, the jobs and outcomes are not the caller's. */
moonq_code outbox_send(struct engine *engine, struct enqueue_item put, struct recipients recipients,
                       moonq_error *error);
/* Gives MOONQ_UNKNOWN if the store has made no progress for a little more than store.timeout, or once `attempt`, which
 * may be NULL, is stopped by force. */
moonq_code outbox_send_and_wait(struct engine *engine, struct enqueue_item *items, size_t count,
                                struct attempt *attempt, moonq_error *error);
/* Waits likewise for a query about the attempt's inputs or steps. */
moonq_code outbox_ask(struct attempt *attempt, const union attempt_request *request, moonq_error *error);

moonq_code outbox_send_cancel(struct engine *engine, struct job_id id, moonq_error *error);

/* Takes the notice, and posts it once the future's job has been stored or refused. */
void outbox_confirm(moonq_future *future, struct notice *notice);
/* Waits for the same, and fails as outbox_send_and_wait does. */
moonq_code outbox_await_storing(moonq_future *future, moonq_error *error);

/* Refuses what nobody would wait for from now on. */
void outbox_seal(struct outbox *outbox);
/* Waits until the store has answered every parcel. */
void outbox_flush(struct outbox *outbox);

#endif
