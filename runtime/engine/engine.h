/* The engine: workers, the watchdog and the tracker around one store and the executors.
 *
 * Locks are taken in this order: the store's, the depot's, the crew's or the outbox's, the tracker's. */
#ifndef MOONQ_ENGINE_ENGINE_H
#define MOONQ_ENGINE_ENGINE_H

#include "engine/crew.h"
#include "engine/depot.h"
#include "engine/drops.h"
#include "engine/executor.h"
#include "engine/outbox.h"
#include "engine/reload.h"
#include "engine/scheduler.h"
#include "engine/tracker.h"
#include "engine/watchdog.h"
#include "store/store.h"

#include <stdalign.h>

struct shutdown {
    _Atomic int64_t halt_ns; /* when the grace ends; NEVER until a shutdown begins */
    _Atomic bool begun;
    _Atomic bool noticed; /* nothing is left to start */
    _Atomic bool halted;  /* the grace has ended */
};

/* What the layers above choose. */
struct engine_parts {
    moonq_code (*resolve)(const moonq_config *config, struct watch_list *watch_list, struct settings **settings,
                          moonq_error *error);
    options_reader read_options;
    store_opener open_store;
    /* Opens the server's socket, if there is to be one. It comes first, so that a port in use starts no job. */
    moonq_code (*listen)(const struct settings *settings, int *listener, moonq_error *error);
    const struct executor *executors[ISOLATION_COUNT];
};

struct engine {
    /* Read for every job, and seldom or never written. */
    const struct settings *settings;       /* the first edition's, for what a reload cannot change */
    struct generation *_Atomic generation; /* the current one, which is replaced and retained under the crew's lock */
    struct store *store;
    struct depot *depot;   /* NULL unless the store is shared, and then the same as `store` */
    struct runner *runner; /* NULL unless it takes the place of the threads */
    struct clock clock;
    struct log log;
    struct shutdown shutdown;
    const volatile char *fork_guard;
    uint64_t id_origin;
    _Atomic bool closed;
    struct drops drops;
    struct catalog catalog;

    alignas(CACHE_LINE) _Atomic uint64_t next_sequence;
    _Atomic size_t references;   /* the host's and each stuck worker's */
    _Atomic size_t name_holders; /* the futures that the host holds, and one for all references together */
    struct pool pool;
    alignas(CACHE_LINE) struct watchdog watchdog;
    alignas(CACHE_LINE) struct crew crew;
    alignas(CACHE_LINE) struct tracker tracker;
    alignas(CACHE_LINE) struct outbox outbox;

    alignas(CACHE_LINE) struct blob_map shared; /* what the host has given to tasks */
    const struct engine_parts *parts;
    struct generation *first_generation;
    struct reloads reloads;
    struct scheduler scheduler;
    struct watch_list watch_list;
    struct meters meters;
    int listener; /* -1 if there is none, or once the layer above has taken it */
};

/* Keeps `parts`. Returns once every worker has loaded its scripts. */
moonq_code engine_open(const moonq_config *config, const struct engine_parts *parts, struct engine **engine,
                       moonq_error *error);

/* Acts on a signal of the store that the workers use. */
void engine_hear(struct engine *engine, enum store_signal signal);

/* Does not block. */
void engine_shut_down(struct engine *engine, int64_t grace_ns);

/* Shuts down and waits for every thread that is not stuck. Only the first call succeeds. */
moonq_code engine_close(struct engine *engine, int64_t grace_ns, moonq_error *error);

void engine_retain(struct engine *engine);
/* The last release, which may be a stuck worker's, frees the engine. It must have been closed. */
void engine_release(struct engine *engine);

/* A future can outlive the rest, because a collector frees it. It needs only the names that its job points to. */
void engine_hold_names(struct engine *engine);
void engine_release_names(struct engine *engine);

moonq_code engine_advance_clock(struct engine *engine, int64_t duration_ns, moonq_error *error);

/* The current edition, for the caller to release. */
struct generation *engine_take_generation(struct engine *engine);

/* In the child of a fork the threads are gone and their locks may be held, so nothing may be touched. */
static inline bool engine_is_inherited(const struct engine *engine) {
    return *engine->fork_guard == 0;
}

static inline struct meter *engine_take_meter(struct engine *engine) {
    return engine->settings->metrics ? meters_take(&engine->meters) : NULL;
}

static inline int engine_stop_signal(const struct engine *engine) {
    return (int)engine->settings->limits.stop_signal;
}

static inline struct job_id engine_next_id(struct engine *engine) {
    return (struct job_id){engine->id_origin,
                           atomic_fetch_add_explicit(&engine->next_sequence, 1, memory_order_relaxed)};
}

#endif
