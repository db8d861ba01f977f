/* What the sender of a large batch knows of it (batches.h). */
#ifndef MOONQ_STORE_SQLITE_STAGING_H
#define MOONQ_STORE_SQLITE_STAGING_H

#include "core/name_table.h"
#include "store/sqlite/batches.h"

struct staging {
    struct staging *next;
    struct store_enqueue *enqueue;
    struct stored_batch stored; /* its number is 0 until it begins */
    int64_t awaited_place;      /* 0, or that of another batch's staged job, which it has met */
    bool is_committed;
    bool has_dependencies; /* any of its puts has */

    size_t staged_count;
    bool is_vetted;       /* the next put is, and its dependencies are being written */
    int bits;             /* for that put's row */
    size_t written_after; /* how many of them have been */
    size_t recorded_count;
    size_t answered_count;

    struct repeat *repeats; /* NULL, or one for each put */
    struct id_table repeats_by_id;
    struct name_table keys; /* the staged puts that have a unique key */
    struct buffer demands;  /* of struct demand */
};

/* Stages the next put, or as much of it as fits into the chunk. It stops at a staged job of another batch, and sets the
 * transaction's `met_staged`. */
moonq_code staged_puts_write_next(struct sqlite_store *store, struct staging *staging, moonq_error *error);
/* Takes room in their queues for all of them, or for none. */
moonq_code staged_puts_reserve_capacity(struct sqlite_store *store, const struct staging *staging, moonq_error *error);
void staged_puts_free(struct staging *staging);

#endif
