/* The store's methods. */
#include "store/sqlite/sqlite.h"

#include "store/sqlite/state.h"

#include <stdlib.h>

enum { WINDOW = 1024 };

static void exchange(struct store *store, struct store_batch *batch) {
    tray_hand_in_batch(((struct sqlite_store *)store)->tray, batch);
}

static void query(struct store *store, struct store_query *query) {
    /* These are freed if the query fails at any point. */
    query->jobs = NULL;
    if (query->action == STORE_TALLY) {
        query->tally->unlisted = NULL;
    }
    tray_hand_in_query(((struct sqlite_store *)store)->tray, query);
}

static void wind_down(struct store *interface, struct instant now, struct instant until) {
    (void)now;
    (void)until;
    struct sqlite_store *store = (struct sqlite_store *)interface;
    tray_seal(store->tray);
    lock_acquire(&store->lock);
    atomic_store(&store->winding_down, true);
    signal_listener(store, store->claims.count > 0 ? STORE_NOTHING_TO_START : STORE_WOUND_DOWN);
    lock_release(&store->lock);
}

static void close_store(struct store *interface) {
    struct sqlite_store *store = (struct sqlite_store *)interface;
    desk_close(store);
    while (store->claims.first) {
        job_release(claims_remove(&store->claims, store->claims.first));
    }
    file_close(&store->file);
    books_close(store);
    ring_free(&store->finished);
    buffer_free(&store->ended);
    aliases_close(&store->aliases);
    buffer_free(&store->grants);
    buffer_free(&store->scratch);
    msgpack_zone_destroy(&store->arena);
    free(store);
}

moonq_code sqlite_store_open(const struct store_setup *setup, struct store **opened, moonq_error *error) {
    struct sqlite_store *store = calloc(1, sizeof *store);
    if (!store || !msgpack_zone_init(&store->arena, MSGPACK_ZONE_CHUNK_SIZE)) {
        free(store);
        return error_no_memory(error);
    }
    store->interface = (struct store){exchange, query, wind_down, close_store, .is_shared = true, .window = WINDOW};
    store->setup = *setup;
    store->database = &store->file.database;
    store->reported_due_ns = NEVER;
    store->boot = setup->clock->manual ? 0 : platform_boot_id();
    moonq_code code =
        books_open(store) ? file_open(&store->file, &setup->settings->store, error) : error_no_memory(error);
    store->process = store->file.lockfile.process;
    if (!code) {
        code = desk_open(store, error);
    }
    if (code) {
        close_store(&store->interface);
        return code;
    }
    *opened = &store->interface;
    return MOONQ_OK;
}
