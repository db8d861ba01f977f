#include "core/pool.h"

#include <stdlib.h>

/* The classes follow malloc's own sizes, so rounding up wastes nothing. */
enum { CLASS_STEP = 16, CLASS_OFFSET = 8, BUNDLE_SIZE = 64, MOST_SPARE = 2048 };

static size_t class_of(size_t size) {
#ifdef __SANITIZE_ADDRESS__
    /* Recycling would hide a use after free. */
    size += (size_t)POOL_CLASSES * CLASS_STEP;
#endif
    return (size + CLASS_STEP - CLASS_OFFSET - 1) / CLASS_STEP;
}

static bool try_lock(struct pool *pool) {
    return !atomic_flag_test_and_set_explicit(&pool->busy, memory_order_acquire);
}

static void unlock(struct pool *pool) {
    atomic_flag_clear_explicit(&pool->busy, memory_order_release);
}

static struct pool_block *pop(struct pool_list *list) {
    struct pool_block *block = list->first;
    if (block) {
        list->first = block->next;
        list->count--;
    }
    if (list->first) {
        __builtin_prefetch(list->first, 1);
        __builtin_prefetch((char *)list->first + CACHE_LINE, 1);
    }
    return block;
}

void *pool_take(struct pool *pool, size_t size) {
    size_t size_class = class_of(size);
    if (size_class >= POOL_CLASSES) {
        return malloc(size);
    }
    void *block = NULL;
    if (pool && try_lock(pool)) {
        block = pop(&pool->spare[size_class]);
        unlock(pool);
    }
    return block ? block : malloc(size_class * CLASS_STEP + CLASS_OFFSET);
}

static void free_all(struct pool_list *list) {
    while (list->first) {
        free(pop(list));
    }
}

static void return_bundle(struct pool *pool, struct pool_list *spare, struct pool_list *bundle) {
    if (!try_lock(pool)) {
        return;
    }
    if (spare->count < MOST_SPARE) {
        bundle->last->next = spare->first;
        spare->first = bundle->first;
        spare->count += bundle->count;
        *bundle = (struct pool_list){0};
    }
    unlock(pool);
    free_all(bundle);
}

void pool_give(struct pool *pool, struct pool_returns *returns, void *block, size_t size) {
    size_t size_class = class_of(size);
    if (size_class >= POOL_CLASSES) {
        free(block);
        return;
    }
    struct pool_list *bundle = &returns->bundles[size_class];
    struct pool_block *given = block;
    given->next = bundle->first;
    bundle->last = bundle->first ? bundle->last : given;
    bundle->first = given;
    if (++bundle->count >= BUNDLE_SIZE) {
        return_bundle(pool, &pool->spare[size_class], bundle);
    }
}

void pool_close(struct pool *pool) {
    for (size_t size_class = 0; size_class < POOL_CLASSES; size_class++) {
        free_all(&pool->spare[size_class]);
    }
}

void pool_close_returns(struct pool_returns *returns) {
    for (size_t size_class = 0; size_class < POOL_CLASSES; size_class++) {
        free_all(&returns->bundles[size_class]);
    }
}
