/* What ties a job to others: the jobs that it follows and that follow it, its place among the jobs of its key, its
 * steps and its children. A job has a bond only if it needs one, so the rest pay a single test. A bond ends with its
 * job, unless that has failed and may be retried. */
#ifndef MOONQ_STORE_MEMORY_BONDS_H
#define MOONQ_STORE_MEMORY_BONDS_H

#include "core/blob_map.h"
#include "store/memory/state.h"

struct bond {
    struct id_entry entry;
    moonq_job *job;
    size_t
        obstacles; /* dependencies that are not done, the job before it in its key, and a holder that it has replaced */
    struct buffer dependants; /* of struct dependant */
    struct key_line *line;
    struct bond *ahead, *behind;
    uint64_t blocked_turn; /* 0 unless it is in the store's list of blocked jobs */
    struct bond *previous_blocked, *next_blocked;
    struct blob_map steps;
    uint64_t step_bytes;
    uint64_t archived_bytes;         /* what it adds to the weight of its job, while that is failed */
    struct buffer children_in_steps; /* child records */
    struct buffer plain_children;    /* likewise, of those outside steps */
    bool has_ended;                  /* it waits for bonds_release, and holds a reference to its job */
    struct bond *next_ended;
    size_t input_count;
    const moonq_job *inputs[]; /* for each dependency, its record once it is done */
};

/* NULL if the job has none. */
/* A failed job keeps its steps, child records and inputs for a retry, so those count against keep.failed.bytes. The
 * first gives their weight when the job has failed, and the second gives the same figure when it is dropped. */
uint64_t bonds_charge_failed(struct memory_store *store, const moonq_job *job);
uint64_t bonds_refund_failed(struct memory_store *store, const moonq_job *job);

struct bond *bond_find(const struct memory_store *store, struct job_id id);
/* Makes one if need be. NULL without memory. */
struct bond *bond_of(struct memory_store *store, moonq_job *job);
/* Unblocks the job if that was its last. */
void bond_clear_obstacle(struct memory_store *store, struct bond *bond);

/* ---- key_lines.c ---- */

/* Counts an obstacle unless the job is first of its key. Fails only without memory. */
bool key_lines_join(struct memory_store *store, struct bond *bond, const char *key);
void key_lines_leave(struct memory_store *store, struct bond *bond);
void key_lines_close(struct memory_store *store);

#endif
