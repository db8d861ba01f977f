/* The store's methods. */
#include "store/redis/redis.h"

#include "os/platform.h"
#include "store/redis/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { WINDOW = 256 };

static void exchange(struct store *store, struct store_batch *batch) {
    tray_hand_in_batch(&((struct redis_store *)store)->tray, batch);
}

static void query(struct store *store, struct store_query *query) {
    query->jobs = NULL;
    tray_hand_in_query(&((struct redis_store *)store)->tray, query);
}

static void wind_down(struct store *interface, struct instant now, struct instant until) {
    (void)now;
    (void)until;
    struct redis_store *store = (struct redis_store *)interface;
    lock_acquire(&store->lock);
    atomic_store(&store->winding_down, true);
    signal_listener(store, store->claims.count > 0 ? STORE_NOTHING_TO_START : STORE_WOUND_DOWN);
    lock_release(&store->lock);
    tray_seal(&store->tray);
}

static void close_store(struct store *interface) {
    struct redis_store *store = (struct redis_store *)interface;
    thread_stop(store);
    while (store->claims.first) {
        job_release(claims_remove(&store->claims, store->claims.first));
    }
    shards_close(store);
    loop_close(store->loop);
    tls_close(store->tls);
    watches_close(store);
    aliases_close(&store->aliases);
    ring_free(&store->endings);
    buffer_free(&store->nodes);
    buffer_free(&store->script);
    buffer_free(&store->scratch);
    msgpack_zone_destroy(&store->arena);
    free(store);
}

static moonq_code prepare(struct redis_store *store, moonq_error *error) {
    uint64_t process;
    int failure = platform_random(&process, sizeof process);
    if (failure) {
        return error_system(error, "draw a random number", failure);
    }
    snprintf(store->process, sizeof store->process, "%016" PRIx64, process);
    if (!script_assemble(store) || !shards_open(store) || !discovery_open(store)) {
        return error_no_memory(error);
    }
    bool is_secure = store->settings->url.is_secure || store->settings->tls.is_on;
    moonq_code code = is_secure ? tls_open(&store->settings->tls, &store->tls, error) : MOONQ_OK;
    return code ? code : loop_open(&store->loop, error);
}

moonq_code redis_store_open(const struct store_setup *setup, struct store **opened, moonq_error *error) {
    struct redis_store *store = calloc(1, sizeof *store);
    if (!store || !msgpack_zone_init(&store->arena, MSGPACK_ZONE_CHUNK_SIZE)) {
        free(store);
        return error_no_memory(error);
    }
    store->setup = *setup;
    store->settings = &setup->settings->store;
    store->interface = (struct store){exchange, query, wind_down, close_store, .is_shared = true, .window = WINDOW};
    moonq_code code = prepare(store, error);
    if (!code) {
        code = thread_start(store, error);
    }
    if (code) {
        close_store(&store->interface);
        return code;
    }
    *opened = &store->interface;
    return MOONQ_OK;
}
