/* What the memory store records about jobs, apart from where they wait. Nothing here changes a job's state. */
#ifndef MOONQ_STORE_MEMORY_RECORDS_H
#define MOONQ_STORE_MEMORY_RECORDS_H

#include "core/blob_map.h"
#include "store/memory/state.h"

/* ---- extras.c ---- */

/* What relates a job to others, and what its attempts have stored. A job has such a record only if it needs one, so
 * plain jobs pay a single test. The record is deleted when its job ends, unless the job fails and may be retried. */
struct job_extra {
    struct id_entry entry;
    moonq_job *job;
    /* What the job waits for: each dependency that is not done, the job before it in its key, and the running job
     * whose unique key it has taken. */
    size_t pending_count;
    struct buffer dependants;    /* of struct dependant */
    struct key_queue *key_queue; /* NULL unless the job has a key and has yet to be released */
    TAILQ_ENTRY(job_extra) key_link;
    uint64_t blocked_position; /* 0 unless the job is in the store's `blocked` */
    TAILQ_ENTRY(job_extra) blocked_link;
    bool has_ended; /* the record is in the store's `ended`, and holds a reference to the job */
    TAILQ_ENTRY(job_extra) ended_link;
    struct blob_map steps;
    uint64_t step_bytes;
    struct buffer children_in_steps; /* the records of children that were enqueued within steps */
    struct buffer plain_children;    /* the records of the other children */
    uint64_t retained_bytes; /* while the job is failed: what this record counts for against keep.failed.bytes */
    size_t input_count;
    const moonq_job *inputs[]; /* for each dependency, its record once it is done */
};

/* NULL if the job has none. */
static inline struct job_extra *extra_find(const struct memory_store *store, struct job_id id) {
    return store->extras.count > 0 ? (struct job_extra *)id_table_find(&store->extras, id) : NULL;
}

/* Finds or makes the job's record. NULL without memory. */
struct job_extra *extra_ensure(struct memory_store *store, moonq_job *job);
/* Takes the job out of the store's `blocked`, if it is there. */
void extra_leave_blocked(struct memory_store *store, struct job_extra *extra);
/* Deletes the steps and the child records. Accepts NULL. */
void extra_clear_steps(struct job_extra *extra);
void extra_delete(struct memory_store *store, struct job_extra *extra);
void extras_close(struct memory_store *store);

/* ---- key_order.c ---- */

/* Appends the job to its key's queue, and raises its `pending_count` unless it is first. Fails only without memory. */
bool key_order_join(struct memory_store *store, struct job_extra *extra, const char *key);
/* Takes the job out of its key's queue. Returns the job that has thereby become first, or NULL. */
struct job_extra *key_order_leave(struct memory_store *store, struct job_extra *extra);

/* ---- unique.c ---- */

/* The job's unique key, or NULL. */
static inline const char *unique_key_of(const moonq_job *job) {
    return job_constraints(job) ? job_constraints(job)->unique : NULL;
}

bool unique_find_owner(void *store, const struct queue *queue, const char *unique, struct unique_owner *owner);
/* Makes the job the owner of its key, and raises its `pending_count` if it replaces a running owner. Fails only without
 * memory. */
bool unique_take(struct memory_store *store, struct job_extra *extra);
/* Whether another job has taken this running job's key. */
bool unique_is_superseded(const struct memory_store *store, const moonq_job *job);
/* Frees the key of a job that has ended, or starts its `unique_for`. Returns the job that has replaced this one and was
 * waiting for its end, or NULL. */
struct job_extra *unique_note_end(struct memory_store *store, const moonq_job *job);
/* Frees the key at once, if this job owns it. */
void unique_free(struct memory_store *store, const moonq_job *job);
/* A finished job that still owns its key, even if `keep` has deleted the job. NULL if there is none with this id. */
moonq_job *unique_finished_job(const struct memory_store *store, struct job_id id);
/* Frees the keys whose `unique_for` has ended by this time. */
void unique_expire(struct memory_store *store, int64_t monotonic_ns);
void unique_close(struct memory_store *store);

/* ---- idempotency.c ---- */

int64_t idempotency_find(void *store, struct job_id id, struct job_id *job);
/* For an item with `has_new_key`. Reserving fails only without memory, and recording then cannot fail. */
bool idempotency_reserve(struct memory_store *store, const struct enqueue_item *item);
void idempotency_record(struct memory_store *store, const struct enqueue_item *item);
void idempotency_note_end(struct memory_store *store, const moonq_job *job);
/* Deletes expired records. It looks at enough of them to keep up with `item_count` new ones and gain on any backlog. */
void idempotency_trim(struct memory_store *store, size_t item_count);
void idempotency_close(struct memory_store *store);

/* ---- schedules.c ---- */

moonq_code memory_register_schedule(struct memory_store *store, struct store_command *command);
bool memory_is_tick_due(void *store, const struct store_tick *tick);
void memory_record_tick(struct memory_store *store, const struct enqueue_item *item);

/* ---- retention.c ---- */

bool retention_open(struct memory_store *store, const struct settings *settings);
/* Takes a job that has just finished. `keep` may delete the job at once. */
void retention_add(struct memory_store *store, moonq_job *job);
/* Deletes a finished job, whatever `keep` says. */
void retention_delete(struct memory_store *store, moonq_job *job);
/* Deletes the finished jobs that `keep` no longer allows. */
void retention_trim(struct memory_store *store);
/* Lowers `retention_holds`, and trims. */
void retention_end_hold(struct memory_store *store);
void retention_close(struct memory_store *store);

#endif
