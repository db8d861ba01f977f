/* Making a request from a thread that can afford to wait for the store. Each function sets the request's `type`, `done`
 * and `context` as it needs them, and returns its code once it is complete. */
#ifndef MOONQ_STORE_WAIT_H
#define MOONQ_STORE_WAIT_H

#include "store/store.h"

moonq_code store_submit_and_wait(struct store *store, struct store_request *request, enum store_request_type type);

/* The `done` of a request that is known to be complete when its method returns. */
void store_ignore_completion(struct store_request *request);

/* Every job takes an enqueue and a sync, so these two have a fast path for the memory store. */
static inline moonq_code store_enqueue_and_wait(struct store *store, struct store_enqueue *enqueue) {
    if (!store->completes_at_once) {
        return store_submit_and_wait(store, &enqueue->request, STORE_ENQUEUE);
    }
    enqueue->request.done = store_ignore_completion;
    store->enqueue(store, enqueue);
    return enqueue->request.code;
}

static inline moonq_code store_sync_and_wait(struct store *store, struct store_sync *sync) {
    if (!store->completes_at_once) {
        return store_submit_and_wait(store, &sync->request, STORE_SYNC);
    }
    sync->request.done = store_ignore_completion;
    store->sync(store, sync);
    return sync->request.code;
}

#endif
