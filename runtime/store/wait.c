#include "store/wait.h"

#include "os/sync.h"
#include "store/requests.h"

struct waiter {
    pthread_t thread;
    bool was_done_inline;
    struct latch latch;
};

/* A request that is completed on the caller's own thread needs no latch. */
static void wake_waiter(struct store_request *request) {
    struct waiter *waiter = request->context;
    if (pthread_equal(waiter->thread, pthread_self())) {
        waiter->was_done_inline = true;
    } else {
        latch_open(&waiter->latch);
    }
}

void store_ignore_completion(struct store_request *request) {
    (void)request;
}

moonq_code store_submit_and_wait(struct store *store, struct store_request *request, enum store_request_type type) {
    struct waiter waiter = {pthread_self()};
    request->type = type;
    request->done = wake_waiter;
    request->context = &waiter;
    store_submit(store, request);
    if (!waiter.was_done_inline) {
        latch_wait(&waiter.latch);
    }
    request->context = NULL;
    return request->code;
}
