/* A priority queue of pointers: the lowest key first, and first in, first out among equal keys. A zeroed heap is
 * empty. Keys sit beside the pointers, so reordering never touches an item. */
#ifndef MOONQ_BASE_HEAP_H
#define MOONQ_BASE_HEAP_H

#include "base/ring.h"

#include <stdint.h>

struct heap_entry {
    int64_t key;
    uint64_t arrival; /* the order of pushing, which breaks ties between equal keys */
    void *item;
};

struct heap {
    struct heap_entry *entries; /* the first is the lowest */
    size_t count;
    size_t capacity;
    uint64_t arrivals;
};

/* The slow path of heap_reserve. */
bool heap_grow(struct heap *heap, size_t extra);

/* Makes sure that `extra` pushes will succeed. */
static inline bool heap_reserve(struct heap *heap, size_t extra) {
    return heap->capacity - heap->count >= extra || heap_grow(heap, extra);
}

/* Returns false without memory. */
bool heap_push(struct heap *heap, int64_t key, void *item);

/* Removes and returns the item with the lowest key. The heap must not be empty. */
void *heap_pop(struct heap *heap);

/* Removes the items for which `keep` returns false. */
void heap_filter(struct heap *heap, item_test keep);

/* An iterator that reads a heap in key order without popping. The heap must not change meanwhile. */
struct heap_walk {
    const struct heap *heap;
    struct heap frontier; /* points to each unread entry whose parent has been read */
    bool has_failed;      /* the walk ended early, for lack of memory */
};

/* Starts with the entry that follows the key and arrival of `after`, or with the lowest if `after` is NULL. The cost is
 * proportional to the number of entries skipped. */
void heap_walk_open(struct heap_walk *walk, const struct heap *heap, const struct heap_entry *after);
/* Returns false at the end. */
bool heap_walk_next(struct heap_walk *walk, struct heap_entry *entry);
void heap_walk_close(struct heap_walk *walk);

/* Frees the heap, not its items. */
void heap_free(struct heap *heap);

#endif
