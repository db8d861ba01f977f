/* A free list for the memory of small jobs. Producers allocate jobs and workers free them, so malloc's per-thread
 * caches never help and its shared lists bounce between the cores. Here a thread collects freed blocks, and returns
 * them to the pool in bundles.
 *
 * Every block comes from malloc, so a block may also be passed straight to free(). */
#ifndef MOONQ_CORE_POOL_H
#define MOONQ_CORE_POOL_H

#include "os/platform.h"

#include <stddef.h>

enum { POOL_CLASSES = 32 };

struct pool_block {
    struct pool_block *next;
};

struct pool_list {
    struct pool_block *first;
    struct pool_block *last;
    size_t count;
};

/* Any thread may use it. A zeroed pool is empty. */
struct pool {
    atomic_flag busy; /* guards `spare`. A thread that finds it set uses malloc, or tries later. */
    struct pool_list spare[POOL_CLASSES];
};

/* The freed blocks that have not been returned to the pool yet. It is not thread-safe. Zeroed, it is empty. */
struct pool_returns {
    struct pool_list bundles[POOL_CLASSES];
};

/* NULL without memory. `pool` may be NULL. */
void *pool_take(struct pool *pool, size_t size);

/* `size` must be the size that was passed to pool_take. */
void pool_give(struct pool *pool, struct pool_returns *returns, void *block, size_t size);

void pool_close(struct pool *pool);
void pool_close_returns(struct pool_returns *returns);

#endif
