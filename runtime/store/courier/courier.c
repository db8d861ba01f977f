/* The store's methods. */
#include "store/courier/state.h"

#include <stdlib.h>

enum { WINDOW = 256 };

unsigned courier_lacks(const moonq_store_methods *methods) {
    unsigned all = (1U << FEATURE_COUNT) - 1;
    return methods->count ? all & ~(1U << FEATURE_COUNTS) : all;
}

static void exchange(struct store *store, struct store_batch *batch) {
    tray_hand_in_batch(&((struct courier *)store)->tray, batch);
}

static void query(struct store *store, struct store_query *query) {
    tray_hand_in_query(&((struct courier *)store)->tray, query);
}

static void wind_down(struct store *store, struct instant now, struct instant until) {
    (void)now;
    (void)until;
    struct courier *courier = (struct courier *)store;
    lock_acquire(&courier->lock);
    atomic_store(&courier->winding_down, true);
    tell_listener(courier, courier->claims.count > 0 ? STORE_NOTHING_TO_START : STORE_WOUND_DOWN);
    lock_release(&courier->lock);
    tray_seal(&courier->tray);
}

static void close_store(struct store *store) {
    struct courier *courier = (struct courier *)store;
    courier_stop(courier);
    msgpack_zone_destroy(&courier->zone);
    ring_free(&courier->unread);
    free(courier->queue_names);
    free(courier->lanes);
    free(courier);
}

static const struct courier *courier_of(const moonq_store_host *host) {
    return (const struct courier *)((const char *)host - offsetof(struct courier, host));
}

static void wake(const moonq_store_host *host) {
    tell_listener(courier_of(host), STORE_WORK_ARRIVED);
}

static void write_to_log(const moonq_store_host *host, moonq_level level, const char *message) {
    courier_log(courier_of(host), level <= MOONQ_LOG_ERROR ? level : MOONQ_LOG_ERROR, "%s", message ? message : "");
}

static bool open_lanes(struct courier *courier) {
    courier->lanes = calloc(count_lanes(courier), sizeof *courier->lanes);
    courier->queue_names = calloc(count_lanes(courier), sizeof(const char *));
    for (size_t i = 0; courier->lanes && courier->queue_names && i < count_lanes(courier); i++) {
        const struct queue_settings *settings = ring_at(&courier->setup.settings->queues, i);
        courier->lanes[i] = (struct lane){{settings->weight}, &courier->setup.catalog->queues[i], settings->served};
        TAILQ_INIT(&courier->lanes[i].arrivals);
        courier->queue_names[i] = courier->lanes[i].queue->name;
    }
    TAILQ_INIT(&courier->leaving);
    TAILQ_INIT(&courier->retrying);
    TAILQ_INIT(&courier->dead);
    TAILQ_INIT(&courier->spared);
    return courier->lanes && courier->queue_names;
}

/* The depot takes each trip to renew its claims for a whole lease. They last half as long again, so that most trips
 * need not extend them. A method must leave time for that. */
static moonq_store_host make_host(const struct courier *courier) {
    const struct settings *settings = courier->setup.settings;
    int64_t lease_ns = settings->limits.lease_ns;
    int64_t timeout_ns = time_earlier(settings->store.timeout_ns / 2, time_later(lease_ns / 4, 2 * MOONQ_SECOND));
    return (moonq_store_host){MOONQ_STORE_VERSION,
                              settings->store.url.text,
                              courier->queue_names,
                              count_lanes(courier),
                              time_after(lease_ns, lease_ns / 2),
                              time_later(timeout_ns, 200 * MOONQ_MILLISECOND),
                              settings->limits.crashes,
                              letters_deliver,
                              wake,
                              write_to_log};
}

moonq_code courier_open(const struct store_setup *setup, const moonq_store_methods *methods, void *user,
                        struct store **store, moonq_error *error) {
    struct courier *courier = calloc(1, sizeof *courier);
    if (!courier || !msgpack_zone_init(&courier->zone, MSGPACK_ZONE_CHUNK_SIZE)) {
        free(courier);
        return error_no_memory(error);
    }
    courier->interface = (struct store){
        exchange,        query, wind_down, close_store, .is_shared = true, .lacking = courier_lacks(methods),
        .window = WINDOW};
    courier->setup = *setup;
    courier->methods = methods;
    courier->user = user;
    courier->next_poll_ns = NEVER;
    courier->put_size = chunk_size_start(setup->settings->limits.lease_ns, setup->settings->store.timeout_ns);
    courier->settle_size = courier->put_size;
    moonq_code code = open_lanes(courier) ? MOONQ_OK : error_no_memory(error);
    courier->host = make_host(courier);
    if (code || (code = courier_start(courier, error))) {
        close_store(&courier->interface);
        return code;
    }
    *store = &courier->interface;
    return MOONQ_OK;
}
