/* The depot stands between the workers and a shared store, and looks like a store that completes at once. It claims
 * jobs ahead of need, carries outcomes back in bulk, and renews leases. Its own thread sends the store one batch at a
 * time, a trip.
 *
 * A trip tells the store how long after its departure the jobs that it brings may start. A pause or cancel waits until
 * that window has closed, so no delay of a reply can make a job start after it. A job that comes too late goes back if
 * it was prefetched. Otherwise it has taken from its queue's rate, so the next trip asks whether it may still start. */
#ifndef MOONQ_ENGINE_DEPOT_H
#define MOONQ_ENGINE_DEPOT_H

#include "store/store.h"

struct engine;
struct depot;

/* A job that has not started this long after it has arrived goes back, so that slow jobs are not hoarded. */
#define DEPOT_SHELF_LIFE_NS (50 * MOONQ_MILLISECOND)

/* Puts a depot in front of `engine->store`, which closes with it, and sets `engine->depot`. */
moonq_code depot_open(struct engine *engine, moonq_error *error);

/* Takes the store's signals. */
void depot_hear(struct depot *depot, enum store_signal signal);
/* Whether the lease of the running job with this token has run out. While none has, it takes no lock. */
bool depot_has_lapsed(struct depot *depot, uint64_t token);
/* Tells it how many workers can take jobs. */
void depot_staff(struct depot *depot, size_t workers);
/* MOONQ_UNAVAILABLE, with the reason, once the store has failed for good. */
moonq_code depot_health(struct depot *depot, moonq_error *error);
/* See `progressed_ns` in store.h. */
int64_t depot_progressed_ns(struct depot *depot);
/* Whether the last trip has failed. */
bool depot_is_failing(struct depot *depot);

#endif
