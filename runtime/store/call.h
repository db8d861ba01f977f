/* Using a store from a thread that can afford to wait for it. */
#ifndef MOONQ_STORE_CALL_H
#define MOONQ_STORE_CALL_H

#include "os/sync.h"
#include "store/store.h"

struct batch_call {
    struct store_batch batch;
    pthread_t caller;
    bool done_inline;
    struct latch latch;
};

struct query_call {
    struct store_query query;
    struct latch latch;
};

/* The two ways of store_exchange_and_wait. */
void store_ignore_completion(struct store_batch *batch);
void store_exchange_and_sleep(struct store *store, struct batch_call *call);

/* Both set `done` and return once the request is complete. */
static inline void store_exchange_and_wait(struct store *store, struct batch_call *call) {
    if (store->completes_at_once) {
        call->batch.done = store_ignore_completion;
        store->exchange(store, &call->batch);
    } else {
        store_exchange_and_sleep(store, call);
    }
}

moonq_code store_query_and_wait(struct store *store, struct query_call *call);

#endif
