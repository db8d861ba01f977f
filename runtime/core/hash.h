/* 128-bit hashes, which have the type of a job id so that an id_table can hold them. Child records store these hashes,
 * so they must be the same on every machine and in every version. */
#ifndef MOONQ_CORE_HASH_H
#define MOONQ_CORE_HASH_H

#include "core/id.h"
#include "value/value.h"

struct job_id hash_bytes(struct slice bytes);

/* The hash of two things whose order matters. */
struct job_id hash_pair(struct job_id first, struct job_id second);

/* Adds a member to the hash of a set, whose order does not matter. The empty set is zero. */
struct job_id hash_add_member(struct job_id set, struct job_id member);

/* Equal values have the same hash, whatever the order of their keys. */
struct job_id hash_value(const msgpack_object *value);

/* A hash for in-memory tables only. Its seed differs from process to process, so that no client can prepare names that
 * collide. */
uint64_t hash_name(const char *name);

#endif
