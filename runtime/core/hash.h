/* Hashes of 128 bits, in the shape of an id so that an id_table can hold them. They are stored in child records, so
 * they are the same on every machine and must never change. */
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

/* For a table in memory. Unlike the others it differs from process to process, so that no client can prepare names
 * that collide. */
uint64_t hash_name(const char *name);

#endif
