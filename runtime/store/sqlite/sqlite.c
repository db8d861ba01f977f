/* Opening and freeing the SQLite store. */
#include "store/sqlite/sqlite.h"

#include "store/sqlite/state.h"

#include <stdlib.h>

static void destroy(struct io_thread *io) {
    struct sqlite_store *store = (struct sqlite_store *)io;
    file_close(&store->file);
    books_close(store);
    ring_free(&store->finished);
    buffer_free(&store->ended);
    id_remap_close(&store->id_remap);
    buffer_free(&store->grants);
    buffer_free(&store->scratch);
    msgpack_zone_destroy(&store->arena);
    free(store);
}

static const struct io_thread_methods METHODS = {
    .thread_name = "moonq-sqlite",
    .max_prefetch = 1024,
    .serve = desk_serve,
    .destroy = destroy,
};

moonq_code sqlite_store_open(const struct store_setup *setup, struct store **opened, moonq_error *error) {
    struct sqlite_store *store = calloc(1, sizeof *store);
    if (!store || !msgpack_zone_init(&store->arena, MSGPACK_ZONE_CHUNK_SIZE)) {
        free(store);
        return error_no_memory(error);
    }
    io_thread_init(&store->io, &METHODS, setup);
    store->desk.store = store;
    store->database = &store->file.database;
    store->reported_due_ns = NEVER;
    store->boot = setup->clock->manual ? 0 : platform_boot_id();
    moonq_code code =
        books_open(store) ? file_open(&store->file, &setup->settings->store, error) : error_no_memory(error);
    store->process = store->file.lockfile.process;
    if (!code) {
        code = io_thread_start(&store->io, opened, error);
    }
    if (code) {
        store->io.interface.close(&store->io.interface);
    }
    return code;
}
