/* Opening and freeing the Redis store. */
#include "store/redis/redis.h"

#include "os/platform.h"
#include "store/redis/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void turn_loop(struct io_thread *io, int64_t until_ns) {
    loop_turn(((struct redis_store *)io)->loop, until_ns);
}

static void wake_loop(struct io_thread *io) {
    loop_wake(((struct redis_store *)io)->loop);
}

static void destroy(struct io_thread *io) {
    struct redis_store *store = (struct redis_store *)io;
    shards_close(store);
    loop_close(store->loop);
    tls_close(store->tls);
    watches_close(store);
    id_remap_close(&store->id_remap);
    ring_free(&store->endings);
    buffer_free(&store->nodes);
    buffer_free(&store->script);
    buffer_free(&store->scratch);
    msgpack_zone_destroy(&store->arena);
    free(store);
}

static const struct io_thread_methods METHODS = {
    .thread_name = "moonq-redis",
    .max_prefetch = 256,
    .open = thread_open,
    .serve = thread_serve,
    .wait = turn_loop,
    .wake = wake_loop,
    .close = thread_close,
    .destroy = destroy,
};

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
    io_thread_init(&store->io, &METHODS, setup);
    store->settings = &setup->settings->store;
    moonq_code code = prepare(store, error);
    if (!code) {
        code = io_thread_start(&store->io, opened, error);
    }
    if (code) {
        store->io.interface.close(&store->io.interface);
    }
    return code;
}
