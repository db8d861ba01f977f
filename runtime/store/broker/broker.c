/* Opening and freeing the broker adapter, and what it offers to the store behind it. */
#include "store/broker/state.h"

#include <stdlib.h>

unsigned broker_lacks(const moonq_store_methods *methods) {
    unsigned all = (1U << FEATURE_COUNT) - 1;
    return methods->count ? all & ~(1U << FEATURE_COUNTS) : all;
}

static void destroy(struct io_thread *io) {
    struct broker *broker = (struct broker *)io;
    msgpack_zone_destroy(&broker->arena);
    ring_free(&broker->unread);
    free(broker->queue_names);
    free(broker->lanes);
    free(broker);
}

static const struct io_thread_methods METHODS = {
    .thread_name = "moonq-broker",
    .max_prefetch = 256,
    .open = broker_connect,
    .serve = broker_serve,
    .wait = broker_wait,
    .wake = broker_wake,
    .close = broker_disconnect,
    .destroy = destroy,
};

static const struct broker *broker_of(const moonq_store_host *host) {
    return (const struct broker *)((const char *)host - offsetof(struct broker, host));
}

static void wake(const moonq_store_host *host) {
    io_thread_signal(&broker_of(host)->io, STORE_WORK_ARRIVED);
}

static void write_to_log(const moonq_store_host *host, moonq_level level, const char *message) {
    io_thread_log(&broker_of(host)->io, level <= MOONQ_LOG_ERROR ? level : MOONQ_LOG_ERROR, "%s",
                  message ? message : "");
}

static bool open_lanes(struct broker *broker) {
    broker->lanes = calloc(count_lanes(broker), sizeof *broker->lanes);
    broker->queue_names = calloc(count_lanes(broker), sizeof(const char *));
    for (size_t i = 0; broker->lanes && broker->queue_names && i < count_lanes(broker); i++) {
        const struct queue_settings *settings = ring_at(&broker->io.setup.settings->queues, i);
        broker->lanes[i] = (struct lane){{settings->weight}, &broker->io.setup.catalog->queues[i], settings->served};
        TAILQ_INIT(&broker->lanes[i].arrivals);
        broker->queue_names[i] = broker->lanes[i].queue->name;
    }
    TAILQ_INIT(&broker->leaving);
    TAILQ_INIT(&broker->retrying);
    TAILQ_INIT(&broker->dead);
    TAILQ_INIT(&broker->spared);
    return broker->lanes && broker->queue_names;
}

/* The depot takes each trip to renew its claims for a whole lease. They last half as long again, so that most trips
 * need not extend them. A method must leave time for that. */
static moonq_store_host make_host(const struct broker *broker) {
    const struct settings *settings = broker->io.setup.settings;
    int64_t lease_ns = settings->limits.lease_ns;
    int64_t timeout_ns = min_i64(settings->store.timeout_ns / 2, max_i64(lease_ns / 4, 2 * MOONQ_SECOND));
    return (moonq_store_host){MOONQ_STORE_VERSION,
                              settings->store.url.text,
                              broker->queue_names,
                              count_lanes(broker),
                              time_after(lease_ns, lease_ns / 2),
                              max_i64(timeout_ns, 200 * MOONQ_MILLISECOND),
                              settings->limits.crashes,
                              letters_deliver,
                              wake,
                              write_to_log};
}

moonq_code broker_open(const struct store_setup *setup, const moonq_store_methods *methods, void *user,
                       struct store **store, moonq_error *error) {
    struct broker *broker = calloc(1, sizeof *broker);
    if (!broker || !msgpack_zone_init(&broker->arena, MSGPACK_ZONE_CHUNK_SIZE)) {
        free(broker);
        return error_no_memory(error);
    }
    io_thread_init(&broker->io, &METHODS, setup);
    broker->io.interface.missing_features = broker_lacks(methods);
    broker->methods = methods;
    broker->user = user;
    broker->next_poll_ns = NEVER;
    broker->put_size = chunk_size_start(setup->settings->limits.lease_ns, setup->settings->store.timeout_ns);
    broker->settle_size = broker->put_size;
    moonq_code code = open_lanes(broker) ? MOONQ_OK : error_no_memory(error);
    broker->host = make_host(broker);
    if (!code) {
        code = io_thread_start(&broker->io, store, error);
    }
    if (code) {
        broker->io.interface.close(&broker->io.interface);
    }
    return code;
}
