/* The sender's part of a large batch (batches.h). What it keeps in memory is of no use after a transaction has failed,
 * so the batch then ends. */
#include "store/sqlite/staging.h"

#include <stdlib.h>

/* ---- Staging ---- */

/* Returns whether all are written. */
static bool stage_child_records(struct sqlite_store *store, struct staging *staging) {
    const struct store_enqueue *enqueue = staging->enqueue;
    while (staging->stored.parent != 0 && staging->recorded_count < enqueue->item_count) {
        if (chunk_is_full(store->database)) {
            return false;
        }
        size_t count = (size_t)min_i64((int64_t)(enqueue->item_count - staging->recorded_count), CHILD_RECORDS_A_ROW);
        children_write(store, staging->stored.parent, enqueue->items + staging->recorded_count, count,
                       staging->stored.number);
        staging->recorded_count += count;
    }
    return true;
}

static moonq_code commit_batch(struct sqlite_store *store, struct staging *staging, moonq_error *error) {
    const struct store_enqueue *enqueue = staging->enqueue;
    moonq_code code = MOONQ_OK;
    for (size_t i = 1; i < enqueue->item_count && !code; i++) {
        if (enqueue->items[i].parent != enqueue->items[i - 1].parent) {
            code = put_check_sender(store, &enqueue->items[i], enqueue->request.came_after_shutdown, error);
        }
    }
    code = code ? code : staged_puts_reserve_capacity(store, staging, error);
    staging->stored.phase = code ? BATCH_STAGING : BATCH_APPLYING;
    return code;
}

static void begin(struct sqlite_store *store, struct staging *staging) {
    const struct store_enqueue *enqueue = staging->enqueue;
    int64_t first = store->books.last_place + 1;
    store->books.last_place += (int64_t)enqueue->item_count;
    staging->stored = (struct stored_batch){books_next_serial(store),
                                            {first, store->books.last_place},
                                            put_parent_place(store, &enqueue->items[0]),
                                            BATCH_STAGING,
                                            first};
    lockfile_hold(&store->file.lockfile, store->database, staging->stored.number);
}

/* What it has staged is left for upkeep to delete. */
static void abandon(struct sqlite_store *store, struct staging *staging) {
    lockfile_release(&store->file.lockfile, staging->stored.number);
    staged_puts_free(staging);
    *staging = (struct staging){staging->next, staging->enqueue, .awaited_place = staging->awaited_place,
                                .has_dependencies = staging->has_dependencies};
}

/* Two batches that are being staged could wait for each other, so the one that notices starts again later. */
static void give_way(struct sqlite_store *store, struct staging *staging) {
    staging->awaited_place = store->transaction.met_staged;
    struct stored_batch other = batch_at(store, staging->awaited_place);
    if (other.number == 0) {
        database_fail(store->database, TROUBLE_LASTING, MOONQ_INVALID, "is damaged: a staged job has no batch");
    }
    if (other.phase == BATCH_STAGING && lockfile_shows_held(&store->file.lockfile, other.number)) {
        abandon(store, staging);
    }
}

static bool must_wait(struct sqlite_store *store, const struct staging *staging) {
    return row_take_integer(SELECT(store->database, "SELECT state = '" STAGED "' FROM jobs WHERE place = ?",
                                   as_integer(staging->awaited_place)),
                            false);
}

static enum step stage(struct sqlite_store *store, struct staging *staging) {
    struct store_enqueue *enqueue = staging->enqueue;
    if (must_wait(store, staging)) {
        return STEP_WAITS;
    }
    if (staging->stored.number == 0) {
        begin(store, staging);
    }
    moonq_error refusal;
    int64_t *met_staged = &store->transaction.met_staged;
    *met_staged = 0;
    moonq_code code = put_check_sender(store, &enqueue->items[0], enqueue->request.came_after_shutdown, &refusal);
    while (!code && staging->staged_count < enqueue->item_count && !*met_staged && !chunk_is_full(store->database)) {
        code = staged_puts_write_next(store, staging, &refusal);
    }
    if (!code && staging->staged_count == enqueue->item_count && stage_child_records(store, staging)) {
        code = commit_batch(store, staging, &refusal);
    }
    batch_write(store, &staging->stored);
    if (code) {
        io_thread_defer_refusal(enqueue, &refusal);
        store->transaction.leaves_work = true;
        return STEP_FINISHED;
    }
    if (*met_staged) {
        give_way(store, staging);
    }
    return STEP_CONTINUES;
}

/* ---- Answering ---- */

static void answer_put(struct sqlite_store *store, const struct stored_batch *stored, struct enqueue_item *put) {
    struct duplicate duplicate;
    if (!duplicate_find(store, stored, put->id, &duplicate)) {
        return;
    }
    if (id_equals(duplicate.final_id, put->id)) {
        put->supersedes = !put->existed;
        return;
    }
    put->existed = true;
    put->replaces = duplicate.replaces && job_constraints(put->job) && job_constraints(put->job)->replaces;
    put->id = duplicate.final_id;
}

/* Returns whether every put has its final id. */
static bool answer_puts(struct sqlite_store *store, struct staging *staging) {
    struct store_enqueue *enqueue = staging->enqueue;
    bool has_duplicates = duplicates_exist(store, &staging->stored);
    for (; staging->answered_count < enqueue->item_count && !chunk_is_full(store->database);
         staging->answered_count++) {
        struct enqueue_item *put = &enqueue->items[staging->answered_count];
        if (has_duplicates) {
            answer_put(store, &staging->stored, put);
        }
        if (put->existed) {
            put_follow_existing(store, put);
        }
    }
    return staging->answered_count == enqueue->item_count;
}

/* Others may have applied some of it. */
static enum step finish(struct sqlite_store *store, struct staging *staging) {
    struct stored_batch stored = batch_at(store, staging->stored.places.first);
    if (stored.number == 0) {
        database_fail(store->database, TROUBLE_PASSING, MOONQ_UNAVAILABLE, "has been changed by another program");
    }
    bool is_finished = batch_apply(store, &stored) && answer_puts(store, staging) && batch_delete(store, &stored);
    return is_finished ? STEP_FINISHED : STEP_CONTINUES;
}

/* ---- The batches at hand ---- */

static struct staging **link_to(struct sqlite_store *store, const struct store_enqueue *enqueue) {
    struct staging **link = &store->stagings;
    while (*link && (*link)->enqueue != enqueue) {
        link = &(*link)->next;
    }
    return link;
}

static struct staging *staging_new(struct store_enqueue *enqueue) {
    struct staging *staging = calloc(1, sizeof *staging);
    if (!staging) {
        return NULL;
    }
    staging->enqueue = enqueue;
    enqueue->request.code = MOONQ_OK;
    for (size_t i = 0; i < enqueue->item_count; i++) {
        const struct job_constraints *constraints = job_constraints(enqueue->items[i].job);
        staging->has_dependencies |= constraints && constraints->after_count > 0;
        enqueue->items[i].existing = NULL;
    }
    return staging;
}

enum step staging_advance(struct sqlite_store *store, struct store_enqueue *enqueue) {
    struct staging **link = link_to(store, enqueue);
    if (!*link && !(*link = staging_new(enqueue))) {
        database_lack_memory(store->database);
        return STEP_CONTINUES;
    }
    struct staging *staging = *link;
    return staging->stored.phase > BATCH_STAGING ? finish(store, staging) : stage(store, staging);
}

void staging_note_commit(struct sqlite_store *store, const struct store_enqueue *enqueue) {
    struct staging *staging = *link_to(store, enqueue);
    staging->is_committed = staging->stored.phase > BATCH_STAGING;
}

bool staging_close(struct sqlite_store *store, const struct store_enqueue *enqueue) {
    struct staging **link = link_to(store, enqueue);
    struct staging *staging = *link;
    if (!staging) {
        return false;
    }
    bool is_committed = staging->is_committed;
    *link = staging->next;
    abandon(store, staging);
    free(staging);
    return is_committed;
}
