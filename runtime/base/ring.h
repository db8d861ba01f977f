/* A growable ring buffer of pointers, used as a FIFO queue and as a plain list. A zeroed ring is empty. */
#ifndef MOONQ_BASE_RING_H
#define MOONQ_BASE_RING_H

#include <stdbool.h>
#include <stddef.h>

struct ring {
    void **items;
    size_t capacity; /* 0 or a power of two */
    size_t head;
    size_t count;
};

/* A filter's predicate. When it returns false the item is removed, and the predicate must free the item if need be. */
typedef bool (*item_test)(void *item);

/* The slow path of ring_reserve. */
bool ring_grow(struct ring *ring, size_t extra);

/* Makes sure that `extra` pushes will succeed. */
static inline bool ring_reserve(struct ring *ring, size_t extra) {
    return ring->capacity - ring->count >= extra || ring_grow(ring, extra);
}

/* The item at `position`, where 0 is the oldest. */
static inline void *ring_at(const struct ring *ring, size_t position) {
    return ring->items[(ring->head + position) & (ring->capacity - 1)];
}

/* Adds an item at the back. Returns false without memory. */
static inline bool ring_push(struct ring *ring, void *item) {
    if (!ring_reserve(ring, 1)) {
        return false;
    }
    ring->items[(ring->head + ring->count) & (ring->capacity - 1)] = item;
    ring->count++;
    return true;
}

/* Removes and returns the oldest item. The ring must not be empty. */
static inline void *ring_pop(struct ring *ring) {
    void *item = ring->items[ring->head];
    ring->head = (ring->head + 1) & (ring->capacity - 1);
    ring->count--;
    return item;
}

/* Removes the items for which `keep` returns false, and leaves the rest in order. */
void ring_filter(struct ring *ring, item_test keep);

/* Frees the memory of a large ring if the ring is empty. */
void ring_shrink(struct ring *ring);

/* Frees the ring, not its items. */
void ring_free(struct ring *ring);

#endif
