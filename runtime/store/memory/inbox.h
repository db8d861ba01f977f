/* Where producers leave new jobs. It has a lock of its own, so that a producer and a worker seldom meet: the worker
 * takes everything at once, and only when a new job could be the next to run. Capacity is enforced here. */
#ifndef MOONQ_STORE_MEMORY_INBOX_H
#define MOONQ_STORE_MEMORY_INBOX_H

#include "core/inputs.h"
#include "os/platform.h"
#include "store/claims.h"
#include "store/next_state.h"
#include "store/requests.h"

#include <stdalign.h>

/* What the inbox holds, if that is not just ready jobs of priority 0 for the queue with this index. */
enum { INBOX_EMPTY = -1, INBOX_MIXED = -2 };

struct gate {
    /* Under the inbox's lock. */
    alignas(CACHE_LINE) uint64_t entered;
    uint64_t left_when_last_seen;
    uint64_t capacity;
    uint64_t producer_capacity;
    _Atomic bool paused; /* then a new job is no reason to wake a worker */
    /* Written under the store's lock, and read by producers only when the queue looks full. */
    alignas(CACHE_LINE) _Atomic uint64_t left;
};

struct inbox {
    alignas(CACHE_LINE) struct lock lock;    /* taken after the store's */
    struct ring jobs;                        /* under `lock` */
    bool sealed;                             /* under `lock` */
    struct store_claim *cancelled;           /* under `lock`; those still held, linked by `next_cancelled` */
    alignas(CACHE_LINE) _Atomic int summary; /* written under `lock`, and only when it changes */
    struct gate *gates;                      /* one for each queue */
};

/* Close the inbox even after a failure. */
bool inbox_open(struct inbox *inbox, const struct settings *settings);
void inbox_close(struct inbox *inbox);

/* Takes all of the jobs or none. */
moonq_code inbox_accept(struct inbox *inbox, const struct enqueue_item *items, size_t count, moonq_error *error);
/* Only counts them, for the caller to admit, and passes over those marked `existed`. */
moonq_code inbox_let_through(struct inbox *inbox, const struct enqueue_item *items, size_t count, moonq_error *error);

/* Trades the contents for `jobs`, which is empty. Returns their summary. */
int inbox_collect(struct inbox *inbox, struct ring *jobs);

/* Refuses jobs from outside from now on. */
void inbox_seal(struct inbox *inbox);

/* Refuses the children of a claim that is being cancelled, until it is let go. */
void inbox_bar_children(struct inbox *inbox, struct store_claim *claim);
void inbox_forget_bar(struct inbox *inbox, const struct store_claim *claim);

/* Counts a job that enters its queue by another way and whatever the capacity. */
void inbox_count_entry(struct inbox *inbox, const struct queue *queue);

/* Counts a job that has finished. The caller holds the store's lock. */
static inline void inbox_count_exit(struct inbox *inbox, const struct queue *queue) {
    _Atomic uint64_t *left = &inbox->gates[queue->index].left;
    atomic_store_explicit(left, atomic_load_explicit(left, memory_order_relaxed) + 1, memory_order_release);
}

#endif
