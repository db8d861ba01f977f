/* Job ids, and a table that finds things by them. */
#ifndef MOONQ_CORE_ID_H
#define MOONQ_CORE_ID_H

#include "base/buffer.h"

/* A runtime draws its origin once and counts on from a random sequence, so ids need no coordination. */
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

/* The first member of whatever an id_table holds. */
struct id_entry {
    struct job_id id;
    struct id_entry *next;
};

/* Consecutive ids take consecutive buckets, so a busy queue walks through memory in order. */
struct id_table {
    struct id_entry **buckets;
    size_t bucket_count;
    size_t count;
};

bool id_table_open(struct id_table *table);
/* Frees the table, not its entries. */
void id_table_close(struct id_table *table);

/* Cannot fail: without memory the table only gets slower. Ids may repeat. */
void id_table_add(struct id_table *table, struct id_entry *entry);
void id_table_remove(struct id_table *table, struct id_entry *entry);
void id_table_clear(struct id_table *table);
struct id_entry *id_table_find(const struct id_table *table, struct job_id id);

/* The entry after `previous`, or with NULL the first. The table must not change during a walk. */
struct id_entry *id_table_next(const struct id_table *table, const struct id_entry *previous);

#endif
