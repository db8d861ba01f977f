/* Enqueues that are too large for one transaction, and are still all or none.
 *
 * 1. The sender stages the jobs in chunks (staging.c). Their rows, dependencies and child records are written, but the
 *    rows are in no list and no count. Only their ids are taken: a put that names one waits for the batch.
 * 2. One small transaction checks what can refuse the batch, and commits it.
 * 3. The jobs are applied in order and in chunks (batches.c), by the sender or by any other process. Each joins its
 *    key's line and takes its unique key as a new put would at that moment, or else turns out to be a duplicate.
 * 4. The sender reads which were duplicates, and deletes the batch.
 *
 * If the sender dies, others delete a batch that is not committed, and finish one that is. */
#ifndef MOONQ_STORE_SQLITE_BATCHES_H
#define MOONQ_STORE_SQLITE_BATCHES_H

#include "store/sqlite/state.h"

/* The state in the row of a job that has not been applied. */
#define STAGED "staged"

/* Such a row has no use for its `turn`, and keeps these bits there. */
enum {
    STAGED_HAS_FLOW = 1,
    STAGED_REPLACES = 2,
    STAGED_IS_COUNTED = 4,   /* in its queue's `staged`, since it was not expected to be a duplicate */
    STAGED_HAS_KEY = 8,      /* for idempotency */
    STAGED_IS_DUPLICATE = 16 /* already, and has a row only so that its key is recorded */
};

/* The numbers are stored. */
enum batch_phase {
    BATCH_STAGING = 1,
    BATCH_APPLYING,   /* `cursor` is the place of the next job */
    BATCH_CORRECTING, /* the child records of its duplicates. `cursor` is the rowid of the last that is right. */
    BATCH_APPLIED
};

/* A row of `batches`. One that is not there is zeroed. */
struct stored_batch {
    int64_t number;
    struct run places;
    int64_t parent;
    enum batch_phase phase;
    int64_t cursor;
};

/* What became of a job whose unique key had a holder. */
struct duplicate {
    struct job_id final_id;
    bool replaces;
};

/* ---- batches.c ---- */

/* The batch that has reserved a place. */
struct stored_batch batch_at(struct sqlite_store *store, int64_t place);
void batch_write(struct sqlite_store *store, const struct stored_batch *batch);
/* Both work until the chunk is full, and return whether they have finished. The first is for a committed batch, and the
 * second for one that is applied or was never committed. */
bool batch_apply(struct sqlite_store *store, struct stored_batch *batch);
bool batch_delete(struct sqlite_store *store, struct stored_batch *batch);

/* Whether any batch is being applied or has lost its sender. */
bool batches_need_upkeep(struct sqlite_store *store);
/* Whether any has lost its sender while only some of its jobs can be seen. */
bool batches_have_half_applied_orphan(struct sqlite_store *store);
/* Works on those that need upkeep, until the chunk is full. */
void batches_run(struct sqlite_store *store);

/* ---- duplicates.c ---- */

/* Gives a staged job's dependants to the holder of its key, and deletes it. Returns false if the chunk was full first.
 */
bool duplicate_merge(struct sqlite_store *store, const struct stored_batch *batch, int64_t place,
                     const struct enqueue_item *put);
void duplicate_note(struct sqlite_store *store, const struct stored_batch *batch, const struct enqueue_item *put);
bool duplicate_find(struct sqlite_store *store, const struct stored_batch *batch, struct job_id id,
                    struct duplicate *duplicate);
bool duplicates_exist(struct sqlite_store *store, const struct stored_batch *batch);
/* Both work until the chunk is full, and return whether they have finished. */
bool duplicates_correct_children(struct sqlite_store *store, struct stored_batch *batch);
bool duplicates_delete(struct sqlite_store *store, const struct stored_batch *batch);

/* ---- staging.c ---- */

/* Does one chunk of the sender's part. When that is finished, the puts are stored or refused as by puts_write. */
enum step staging_advance(struct sqlite_store *store, struct store_enqueue *enqueue);
/* After each of those transactions that has been committed. */
void staging_note_commit(struct sqlite_store *store, const struct store_enqueue *enqueue);
/* When the batch has ended in any way. Accepts one that was not staged. Returns whether it had been committed. */
bool staging_close(struct sqlite_store *store, const struct store_enqueue *enqueue);

#endif
