/* What lets a task run again without repeating itself: the steps that this attempt has met, and the children that the
 * job has enqueued so far. An attempt gets one when it first uses a step or enqueues. Only the worker's own thread uses
 * it. steps.c and children.c hold the rules. */
#ifndef MOONQ_ENGINE_REPLAY_H
#define MOONQ_ENGINE_REPLAY_H

#include "engine/attempt.h"
#include "store/store.h"

struct step {
    struct id_entry entry; /* under the hash of its name */
    struct step *outer;    /* while it is open */
    uint64_t tries;        /* how often this attempt has begun it */
    bool is_open;
    bool is_finished;
};

struct replay {
    msgpack_zone arena; /* holds the entries of the tables */
    struct id_table steps;
    struct step *innermost;   /* of the open steps, or NULL */
    struct id_table children; /* the job's child records, under each of their keys */
    struct id_table counters; /* how often this attempt has used each key */
    bool has_read_children;
    moonq_error misuse; /* its code is set if the job must fail, whatever the task does next */
};

/* NULL without memory. */
struct replay *replay_of(struct attempt *attempt);

/* The entry under `key` in one of the replay's tables, which is added, zeroed, if need be. NULL without memory. */
void *replay_entry(struct replay *replay, struct id_table *table, struct job_id key, size_t size);

/* Fails the job for good with this problem, which it also gives. */
moonq_code replay_fail(struct replay *replay, const moonq_error *problem, moonq_error *error);

/* Frees the attempt's replay. If it was misused, `outcome` becomes that failure. */
void replay_end(struct attempt *attempt, struct outcome *outcome);

/* Both send the store a request about the attempt's job, with the attempt's token, and wait for it. */
moonq_code replay_read(struct attempt *attempt, enum store_read_kind kind, struct attempt_data data,
                       moonq_error *error);
moonq_code replay_write_step(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error);

#endif
