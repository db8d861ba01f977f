/* Opening and closing the Redis store. */
#include "store/redis/redis.h"

#include "os/platform.h"
#include "store/redis/ops/events.h"
#include "store/redis/serving.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The shard forgets this process, and wakes another process in its place. */
static void close_process(struct redis_store *store, struct shard *shard) {
    struct call call = {shard, "close_process"};
    struct wire *wire = &call.argument;
    wire_begin_map(wire);
    wire_flag(wire, "holds_jobs", store->io.claims.count > 0 || state_of(shard)->wants_resync);
    wire_begin_list(wire_key(wire, "queues"));
    if (store->rpc.has_workers) {
        shard_write_served(store, shard, wire);
    }
    call_make(&store->rpc, &call);
    call_close(&call);
}

static void thread_close(struct io_thread *io) {
    struct redis_store *store = (struct redis_store *)io;
    for (size_t i = 0; i < store->rpc.shards.count; i++) {
        struct shard *shard = shard_at(store, i);
        shard->endpoint.wants_wakeups = false;
        if (connection_is_open(&shard->endpoint.commands) && !shard->is_new_connection) {
            close_process(store, shard);
        }
        endpoint_disconnect(&shard->endpoint);
    }
    connection_close(&store->rpc.client.sentinel);
    probes_close(&store->rpc.client);
}

/* A server that is only out of reach does not keep the store from opening. */
static moonq_code thread_open(struct io_thread *io, moonq_error *error) {
    struct redis_store *store = (struct redis_store *)io;
    if (maintenance_poll(store, home_shard(store)) || store->rpc.client.error.code == MOONQ_UNAVAILABLE ||
        store->rpc.is_deferred) {
        return MOONQ_OK;
    }
    *error = store->rpc.client.error;
    if (error->code) {
        thread_close(io);
    }
    return error->code;
}

static void turn_loop(struct io_thread *io, int64_t until_ns) {
    loop_turn(((struct redis_store *)io)->rpc.client.loop, until_ns);
}

static void wake_loop(struct io_thread *io) {
    loop_wake(((struct redis_store *)io)->rpc.client.loop);
}

static void destroy(struct io_thread *io) {
    struct redis_store *store = (struct redis_store *)io;
    shards_close(store);
    loop_close(store->rpc.client.loop);
    tls_close(store->rpc.client.tls);
    rewatch_close(store);
    id_remap_close(&store->id_remap);
    ring_free(&store->finished);
    buffer_free(&store->rpc.client.nodes);
    buffer_free(&store->rpc.script);
    buffer_free(&store->scratch);
    msgpack_zone_destroy(&store->arena);
    free(store);
}

static const struct io_thread_methods METHODS = {
    .thread_name = "moonq-redis",
    .max_prefetch = 256,
    .open = thread_open,
    .serve = serving_run,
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
    snprintf(store->rpc.client.process, sizeof store->rpc.client.process, "%016" PRIx64, process);
    if (!script_assemble(&store->rpc) || !shards_open(store) || !discovery_open(&store->rpc.client)) {
        return error_no_memory(error);
    }
    const struct store_settings *settings = store->rpc.client.settings;
    bool is_secure = settings->url.is_secure || settings->tls.is_on;
    moonq_code code = is_secure ? tls_open(&settings->tls, &store->rpc.client.tls, error) : MOONQ_OK;
    return code ? code : loop_open(&store->rpc.client.loop, error);
}

moonq_code redis_store_open(const struct store_setup *setup, struct store **opened, moonq_error *error) {
    struct redis_store *store = calloc(1, sizeof *store);
    if (!store || !msgpack_zone_init(&store->arena, MSGPACK_ZONE_CHUNK_SIZE)) {
        free(store);
        return error_no_memory(error);
    }
    io_thread_init(&store->io, &METHODS, setup);
    store->rpc = (struct rpc){.client = {&store->io, &setup->settings->store, serving_wait},
                              .setup = &store->io.setup,
                              .listener = {events_connected, events_take, events_answered, serving_resume}};
    moonq_code code = prepare(store, error);
    if (!code) {
        code = io_thread_start(&store->io, opened, error);
    }
    if (code) {
        store->io.interface.close(&store->io.interface);
    }
    return code;
}
