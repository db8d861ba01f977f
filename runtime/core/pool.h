/* Recycles the memory of small jobs. Producers allocate jobs and workers free them, a pattern under which malloc's
 * per-thread caches never help and its shared lists bounce between the cores. Here memory goes back in bundles.
 *
 * Every block comes from malloc, so one that is never recycled simply goes to free(). */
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
    atomic_flag busy; /* guards `spare`. Nobody waits for it: they use malloc or try later. */
    struct pool_list spare[POOL_CLASSES];
};

/* Blocks on their way back, for one thread at a time. A zeroed one is empty. */
struct pool_returns {
    struct pool_list bundles[POOL_CLASSES];
};

/* NULL without memory. `pool` may be NULL. */
void *pool_take(struct pool *pool, size_t size);

/* `size` is the one that the block was taken with. */
void pool_give(struct pool *pool, struct pool_returns *returns, void *block, size_t size);

void pool_close(struct pool *pool);
void pool_close_returns(struct pool_returns *returns);

#endif
