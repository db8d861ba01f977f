/* Job ids: 128 bits, written as 26 characters of base 32. */
#ifndef MOONQ_CORE_ID_H
#define MOONQ_CORE_ID_H

#include "base/buffer.h"

/* A runtime picks `origin` once, from its start time and random bits, and counts `sequence` up from a random start. So
 * processes need no coordination to make unique ids. */
struct job_id {
    uint64_t origin;
    uint64_t sequence;
};

/* The first id of a runtime that starts at `wall_ns`. Ids of later runtimes sort later. */
struct job_id id_first(int64_t wall_ns, uint64_t entropy);

static inline bool id_equals(struct job_id one, struct job_id other) {
    return one.origin == other.origin && one.sequence == other.sequence;
}

void id_format(struct job_id id, char text[MOONQ_ID_SIZE]);
bool id_parse(struct slice text, struct job_id *id);

/* The stored form of an id: two big-endian numbers. */
enum { ID_BYTES = 16 };
void id_to_bytes(struct job_id id, char bytes[ID_BYTES]);
struct job_id id_from_bytes(const char bytes[ID_BYTES]);

#endif
