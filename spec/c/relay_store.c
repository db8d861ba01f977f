#include "relay_store.h"

#include "check.h"
#include "store/memory/memory.h"
#include "store/requests.h"

#include <stdlib.h>

struct relay_store {
    struct store interface;
    struct store *inner;
    pthread_t thread;
    struct lock lock;
    struct condition changed;
    struct ring requests;
    bool closing;
};

static void *relay(void *argument) {
    struct relay_store *store = argument;
    lock_acquire(&store->lock);
    while (!store->closing) {
        if (store->requests.count == 0) {
            condition_wait(&store->changed, &store->lock, NEVER);
            continue;
        }
        struct store_request *request = ring_pop(&store->requests);
        lock_release(&store->lock);
        store_submit(store->inner, request);
        lock_acquire(&store->lock);
    }
    lock_release(&store->lock);
    return NULL;
}

static void hand_over(struct store *interface, struct store_request *request, enum store_request_type type) {
    struct relay_store *store = (struct relay_store *)interface;
    request->type = type;
    lock_acquire(&store->lock);
    CHECK(ring_push(&store->requests, request));
    condition_broadcast(&store->changed);
    lock_release(&store->lock);
}

static void relay_enqueue(struct store *store, struct store_enqueue *enqueue) {
    hand_over(store, &enqueue->request, STORE_ENQUEUE);
}

static void relay_sync(struct store *store, struct store_sync *sync) {
    hand_over(store, &sync->request, STORE_SYNC);
}

static void relay_read(struct store *store, struct store_read *read) {
    hand_over(store, &read->request, STORE_READ);
}

static void relay_command(struct store *store, struct store_command *command) {
    hand_over(store, &command->request, STORE_COMMAND);
}

static void begin_shutdown(struct store *store, struct instant now, struct instant until) {
    struct store *inner = ((struct relay_store *)store)->inner;
    inner->shutdown(inner, now, until);
}

static void close_store(struct store *interface) {
    struct relay_store *store = (struct relay_store *)interface;
    lock_acquire(&store->lock);
    store->closing = true;
    condition_broadcast(&store->changed);
    lock_release(&store->lock);
    pthread_join(store->thread, NULL);
    store->inner->close(store->inner);
    ring_free(&store->requests);
    free(store);
}

moonq_code relay_store_open(const struct store_setup *setup, struct store **opened, moonq_error *error) {
    struct relay_store *store = calloc(1, sizeof *store);
    CHECK(store && memory_store_open(setup, &store->inner, error) == MOONQ_OK);
    store->interface =
        (struct store){relay_enqueue, relay_sync, relay_read, relay_command, begin_shutdown, close_store};
    CHECK(pthread_create(&store->thread, NULL, relay, store) == 0);
    *opened = &store->interface;
    return MOONQ_OK;
}
