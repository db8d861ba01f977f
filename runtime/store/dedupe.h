/* Deciding, before anything is stored, which items of an enqueue make a job and which are duplicates. The rules are the
 * same for every store, which only answers lookups. */
#ifndef MOONQ_STORE_DEDUPE_H
#define MOONQ_STORE_DEDUPE_H

#include "store/store.h"

/* The job that owns a unique key. */
struct unique_owner {
    struct job_id id;
    enum { OWNER_IS_WAITING, OWNER_IS_RUNNING, OWNER_HAS_FINISHED } status;
};

struct dedupe_lookups {
    bool (*has_job)(void *store, struct job_id id);
    /* Returns whether the key has an owner, and if so sets `owner`. */
    bool (*find_unique_owner)(void *store, const struct queue *queue, const char *unique, struct unique_owner *owner);
    bool (*is_tick_due)(void *store, const struct store_tick *tick);
    /* Returns the digest of the idempotency key with this id and sets `job` to the key's job, or else returns 0. */
    int64_t (*find_idempotency_key)(void *store, struct job_id id, struct job_id *job);
    /* May be NULL. It lets a store release its lock for a moment during a large enqueue. */
    void (*after_each_item)(void *store);
};

static inline bool item_needs_dedupe(const struct enqueue_item *item) {
    return item->may_exist || item->tick || job_constraints(item->job);
}

/* Sets `id`, `existed`, `replaces`, `supersedes` and `has_new_key` in each item. Where a job depends on an earlier item
 * that is a duplicate, its `after` is changed to that item's final id. Gives MOONQ_NOT_FOUND if a dependency does not
 * exist, and MOONQ_CONFLICT if an idempotency key is remembered with another digest. */
moonq_code dedupe_items(struct enqueue_item *items, size_t count, const struct dedupe_lookups *lookups, void *store,
                        moonq_error *error);

/* When to look again at the record of an idempotency key that still counts. Past its own time, the record counts
 * because its job is stored, which may last for long. */
static inline int64_t idempotency_next_check_ns(int64_t held_until_ns, int64_t now_ns) {
    return held_until_ns > now_ns ? held_until_ns : time_after(now_ns, 3600 * MOONQ_SECOND);
}

#endif
