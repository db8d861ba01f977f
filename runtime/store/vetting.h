/* Deciding, before anything is stored, which puts of a batch make a job. The rules are the same for every store, which
 * only answers questions about what it has. */
#ifndef MOONQ_STORE_VETTING_H
#define MOONQ_STORE_VETTING_H

#include "store/store.h"

/* The job that holds a unique key. */
struct key_holder {
    struct job_id id;
    enum { HOLDER_WAITS, HOLDER_RUNS, HOLDER_HAS_FINISHED } standing;
};

struct lookups {
    bool (*has_job)(void *store, struct job_id id);
    bool (*find_holder)(void *store, const struct queue *queue, const char *unique, struct key_holder *holder);
    bool (*is_due)(void *store, const struct store_tick *tick);
    /* The digest of the idempotency key with this id, or 0 if it is not remembered. If it is, sets `job`. */
    int64_t (*find_key)(void *store, struct job_id id, struct job_id *job);
    /* NULL, or is called after each put, so that a store can let others in during a large batch. */
    void (*between_puts)(void *store);
};

static inline bool put_needs_vetting(const struct store_put *put) {
    return put->may_exist || put->tick || job_constraints(put->job);
}

/* Sets `id`, `existed`, `replaces`, `supersedes` and `has_new_key` in each put. Where a job is to follow one that turns
 * out to exist already, its `after` is changed to that. Gives MOONQ_NOT_FOUND if it is to follow one that is nowhere,
 * and MOONQ_CONFLICT if its idempotency key is remembered with another digest. */
moonq_code puts_vet(struct store_put *puts, size_t count, const struct lookups *lookups, void *store,
                    moonq_error *error);

#endif
