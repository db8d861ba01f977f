/* The sender's part of a large batch (batches.h). What it keeps in memory is of no use after a transaction has failed,
 * so the batch then ends. */
#include "store/sqlite/batches.h"

#include <search.h>
#include <stdlib.h>

/* A put that makes no job, because an earlier one of its batch has its unique key. */
struct repeat {
    struct id_entry entry;
    struct job_id stands_for;
};

/* The jobs that a batch adds to one queue. */
struct demand {
    struct lane *lane;
    int64_t count;
    const struct store_put *last;
};

struct staging {
    struct staging *next;
    struct store_batch *batch;
    struct stored_batch stored; /* its number is 0 until it begins */
    int64_t awaited_place;      /* 0, or that of another batch's staged job, which it has met */
    bool is_committed;

    size_t staged_count;
    bool is_vetted;       /* the next put is, and its dependencies are being written */
    int bits;             /* for that put's row */
    size_t written_after; /* how many of them have been */
    size_t recorded_count;
    size_t answered_count;

    struct repeat *repeats; /* NULL, or one for each put */
    struct id_table repeats_by_id;
    void *keys;            /* a search tree of the staged puts that have a unique key */
    struct buffer demands; /* of struct demand */
};

static int64_t place_of(const struct staging *staging, const struct store_put *put) {
    return staging->stored.places.first + (put - staging->batch->puts);
}

/* ---- Repeats within the batch ---- */

static int compare_keys(const void *one, const void *other) {
    const moonq_job *left = ((const struct store_put *)one)->job;
    const moonq_job *right = ((const struct store_put *)other)->job;
    int order = strcmp(left->queue->name, right->queue->name);
    return order != 0 ? order : strcmp(job_flow(left)->unique, job_flow(right)->unique);
}

static struct job_id resolve_repeat(const struct staging *staging, struct job_id id) {
    const struct repeat *repeat = staging->repeats ? (struct repeat *)id_table_find(&staging->repeats_by_id, id) : NULL;
    return repeat ? repeat->stands_for : id;
}

static bool note_repeat(struct staging *staging, const struct store_put *put) {
    if (!staging->repeats && (!id_table_open(&staging->repeats_by_id) ||
                              !(staging->repeats = calloc(staging->batch->put_count, sizeof(struct repeat))))) {
        return false;
    }
    struct repeat *repeat = &staging->repeats[put - staging->batch->puts];
    *repeat = (struct repeat){{put->job->entry.id}, put->id};
    id_table_add(&staging->repeats_by_id, &repeat->entry);
    return true;
}

static bool would_supersede(struct sqlite_store *store, const moonq_job *job) {
    const struct job_flow *flow = job_flow(job);
    struct key_holder holder;
    return flow->replaces && holders_find(store, job->queue, flow->unique, &holder) && holder.standing == HOLDER_RUNS;
}

/* This cannot wait until the put is applied, because the earlier job might have finished by then. */
static void merge_repeated_key(struct sqlite_store *store, struct staging *staging, struct store_put *put) {
    struct store_put **first = tsearch(put, &staging->keys, compare_keys);
    if (first && *first != put && !job_flow((*first)->job)->replaces && would_supersede(store, put->job)) {
        /* The earlier put is going to join the running holder, and this one is not. */
        *first = put;
    }
    if (first && *first != put) {
        put->existed = true;
        put->replaces = job_flow(put->job)->replaces;
        put->id = (*first)->id;
    }
    if (!first || (put->existed && !note_repeat(staging, put))) {
        database_lack_memory(store->database);
    } else if (put->replaces) {
        row_write_payload(store, place_of(staging, *first), job_payload(put->job));
        EXECUTE(store->database, "UPDATE jobs SET turn = turn | ? WHERE place = ?", as_integer(STAGED_REPLACES),
                as_integer(place_of(staging, *first)));
    }
}

/* ---- Capacity ---- */

static moonq_code add_demand(struct sqlite_store *store, struct staging *staging, const struct store_put *put,
                             moonq_error *error) {
    struct lane *lane = lane_of(store, put->job->queue);
    struct demand *demands = (struct demand *)staging->demands.data;
    for (size_t i = 0; i < staging->demands.size / sizeof *demands; i++) {
        if (demands[i].lane == lane) {
            demands[i].last = put;
            return put_check_capacity(store, put, demands[i].count++, error);
        }
    }
    buffer_append(&staging->demands, &(struct demand){lane, 1, put}, sizeof(struct demand));
    return staging->demands.failed ? error_no_memory(error) : put_check_capacity(store, put, 0, error);
}

/* Other jobs may have come since each put was checked. */
static moonq_code reserve_capacity(struct sqlite_store *store, const struct staging *staging, moonq_error *error) {
    const struct demand *demands = (const struct demand *)staging->demands.data;
    size_t count = staging->demands.size / sizeof *demands;
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; i < count && !code; i++) {
        code = put_check_capacity(store, demands[i].last, demands[i].count - 1, error);
    }
    for (size_t i = 0; i < count && !code; i++) {
        demands[i].lane->staged += demands[i].count;
        demands[i].lane->changed = true;
    }
    return code;
}

/* ---- Staging ---- */

static moonq_code vet_id(struct sqlite_store *store, const struct staging *staging, struct store_put *put,
                         moonq_error *error) {
    put->id = resolve_repeat(staging, put->id);
    put->existed = !id_equals(put->id, put->job->entry.id);
    if (put->existed) {
        return MOONQ_OK;
    }
    moonq_job *recalled = holders_recall(store, put->id);
    job_release(recalled);
    if (!recalled && row_place_of(store, put->id) == 0) {
        return MOONQ_OK;
    }
    moonq_code code = put_vet_existing(store, put, error);
    int64_t *met = &store->transaction.met_staged;
    *met = *met >= staging->stored.places.first && *met <= staging->stored.places.last ? 0 : *met;
    return *met ? MOONQ_OK : code;
}

static bool is_likely_duplicate(struct sqlite_store *store, const moonq_job *job) {
    const struct job_flow *flow = job_flow(job);
    struct key_holder holder;
    return flow && flow->unique && holders_find(store, job->queue, flow->unique, &holder) &&
           !would_supersede(store, job);
}

static moonq_code vet(struct sqlite_store *store, struct staging *staging, struct store_put *put, moonq_error *error) {
    const struct job_flow *flow = job_flow(put->job);
    put->id = put->job->entry.id;
    put->existed = false;
    put->replaces = false;
    put->supersedes = false;
    moonq_code code = put->may_exist ? vet_id(store, staging, put, error) : MOONQ_OK;
    if (!put->existed && flow && flow->unique) {
        merge_repeated_key(store, staging, put);
    }
    if (put->existed) {
        return code;
    }
    aliases_apply(&store->aliases, put->job);
    staging->bits = (flow ? STAGED_HAS_FLOW : 0) | (flow && flow->replaces ? STAGED_REPLACES : 0);
    if (is_likely_duplicate(store, put->job)) {
        return MOONQ_OK;
    }
    staging->bits |= STAGED_IS_COUNTED;
    code = add_demand(store, staging, put, error);
    return code ? code : put_check_disk(store, put, error);
}

/* A duplicate makes no job, so it does not matter what it was to follow. */
static moonq_code stage_dependencies(struct sqlite_store *store, struct staging *staging, const struct store_put *put,
                                     moonq_error *error) {
    struct job_flow *flow = job_flow(put->job);
    int64_t place = place_of(staging, put);
    for (; flow && staging->written_after < flow->after_count && !chunk_is_full(store->database);
         staging->written_after++) {
        size_t i = staging->written_after;
        flow->after[i] = resolve_repeat(staging, flow->after[i]);
        bool exists = dependency_write(store, place, (int64_t)i, flow->after[i],
                                       put->outcomes ? put->outcomes[i] : NULL, staging->stored.places);
        if (store->transaction.met_staged) {
            break;
        }
        if (!exists && staging->bits & STAGED_IS_COUNTED) {
            return refuse_missing_dependency(flow->after[i], error);
        }
        after_list_write_part(store, place, flow, i);
    }
    return MOONQ_OK;
}

static void stage_row(struct sqlite_store *store, const struct staging *staging, const struct store_put *put) {
    struct job_flow *flow = job_flow(put->job);
    size_t after_count = flow ? flow->after_count : 0;
    if (after_count > IDS_A_PART) {
        flow->after_count = IDS_A_PART;
    }
    row_write(store, put->job, place_of(staging, put), STAGED, staging->bits);
    if (after_count > IDS_A_PART) {
        flow->after_count = after_count;
    }
    if (put->watched) {
        outcomes_watch(store, place_of(staging, put));
    }
}

/* Stages the next put, or as much of it as fits. */
static moonq_code stage_next(struct sqlite_store *store, struct staging *staging, moonq_error *error) {
    struct store_put *put = &staging->batch->puts[staging->staged_count];
    moonq_code code = staging->is_vetted ? MOONQ_OK : vet(store, staging, put, error);
    if (code || store->transaction.met_staged) {
        return code;
    }
    size_t after_count = job_flow(put->job) && !put->existed ? job_flow(put->job)->after_count : 0;
    staging->is_vetted = true;
    code = after_count > 0 ? stage_dependencies(store, staging, put, error) : MOONQ_OK;
    if (code || staging->written_after < after_count) {
        return code;
    }
    if (!put->existed) {
        stage_row(store, staging, put);
    }
    /* A repeat takes no statement, but it does take time. */
    store->database->effort++;
    staging->staged_count++;
    staging->is_vetted = false;
    staging->written_after = 0;
    return MOONQ_OK;
}

/* Returns whether all are written. */
static bool stage_child_records(struct sqlite_store *store, struct staging *staging) {
    const struct store_batch *batch = staging->batch;
    while (staging->stored.parent != 0 && staging->recorded_count < batch->put_count) {
        if (chunk_is_full(store->database)) {
            return false;
        }
        size_t count = (size_t)time_earlier((int64_t)(batch->put_count - staging->recorded_count), CHILD_RECORDS_A_ROW);
        children_write(store, staging->stored.parent, batch->puts + staging->recorded_count, count,
                       staging->stored.number);
        staging->recorded_count += count;
    }
    return true;
}

static moonq_code commit_batch(struct sqlite_store *store, struct staging *staging, moonq_error *error) {
    const struct store_batch *batch = staging->batch;
    moonq_code code = MOONQ_OK;
    for (size_t i = 1; i < batch->put_count && !code; i++) {
        if (batch->puts[i].parent != batch->puts[i - 1].parent) {
            code = put_check_sender(store, &batch->puts[i], batch->errand.is_late, error);
        }
    }
    code = code ? code : reserve_capacity(store, staging, error);
    staging->stored.phase = code ? BATCH_STAGING : BATCH_APPLYING;
    return code;
}

static void begin(struct sqlite_store *store, struct staging *staging) {
    const struct store_batch *batch = staging->batch;
    int64_t first = store->books.last_place + 1;
    store->books.last_place += (int64_t)batch->put_count;
    staging->stored = (struct stored_batch){books_next_serial(store),
                                            {first, store->books.last_place},
                                            put_parent_place(store, &batch->puts[0]),
                                            BATCH_STAGING,
                                            first};
    lockfile_hold(&store->file.lockfile, store->database, staging->stored.number);
}

static void leave_alone(void *put) {
    (void)put;
}

/* What it has staged is left for upkeep to delete. */
static void abandon(struct sqlite_store *store, struct staging *staging) {
    lockfile_release(&store->file.lockfile, staging->stored.number);
    tdestroy(staging->keys, leave_alone);
    id_table_close(&staging->repeats_by_id);
    free(staging->repeats);
    buffer_free(&staging->demands);
    *staging = (struct staging){staging->next, staging->batch, .awaited_place = staging->awaited_place};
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
    struct store_batch *batch = staging->batch;
    if (must_wait(store, staging)) {
        return STEP_WAITS;
    }
    if (staging->stored.number == 0) {
        begin(store, staging);
    }
    moonq_error refusal;
    int64_t *met_staged = &store->transaction.met_staged;
    *met_staged = 0;
    moonq_code code = put_check_sender(store, &batch->puts[0], batch->errand.is_late, &refusal);
    while (!code && staging->staged_count < batch->put_count && !*met_staged && !chunk_is_full(store->database)) {
        code = stage_next(store, staging, &refusal);
    }
    if (!code && staging->staged_count == batch->put_count && stage_child_records(store, staging)) {
        code = commit_batch(store, staging, &refusal);
    }
    batch_write(store, &staging->stored);
    if (code) {
        batch_keep_refusal(batch, &refusal);
        store->transaction.leaves_work = true;
        return STEP_FINISHED;
    }
    if (*met_staged) {
        give_way(store, staging);
    }
    return STEP_CONTINUES;
}

/* ---- Answering ---- */

static void answer_put(struct sqlite_store *store, const struct stored_batch *stored, struct store_put *put) {
    struct duplicate duplicate;
    if (!duplicate_find(store, stored, put->id, &duplicate)) {
        return;
    }
    if (id_equals(duplicate.final_id, put->id)) {
        put->supersedes = !put->existed;
        return;
    }
    put->existed = true;
    put->replaces = duplicate.replaces && job_flow(put->job) && job_flow(put->job)->replaces;
    put->id = duplicate.final_id;
}

/* Returns whether every put has its final id. */
static bool answer_puts(struct sqlite_store *store, struct staging *staging) {
    struct store_batch *batch = staging->batch;
    bool has_duplicates = duplicates_exist(store, &staging->stored);
    for (; staging->answered_count < batch->put_count && !chunk_is_full(store->database); staging->answered_count++) {
        struct store_put *put = &batch->puts[staging->answered_count];
        if (has_duplicates) {
            answer_put(store, &staging->stored, put);
        }
        if (put->existed) {
            put_follow_existing(store, put);
        }
    }
    return staging->answered_count == batch->put_count;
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

static struct staging **link_to(struct sqlite_store *store, const struct store_batch *batch) {
    struct staging **link = &store->stagings;
    while (*link && (*link)->batch != batch) {
        link = &(*link)->next;
    }
    return link;
}

static struct staging *staging_new(struct store_batch *batch) {
    struct staging *staging = calloc(1, sizeof *staging);
    if (!staging) {
        return NULL;
    }
    staging->batch = batch;
    batch->put_code = MOONQ_OK;
    for (size_t i = 0; i < batch->put_count; i++) {
        batch->puts[i].existing = NULL;
    }
    return staging;
}

enum step staging_advance(struct sqlite_store *store, struct store_batch *batch) {
    struct staging **link = link_to(store, batch);
    if (!*link && !(*link = staging_new(batch))) {
        database_lack_memory(store->database);
        return STEP_CONTINUES;
    }
    struct staging *staging = *link;
    return staging->stored.phase > BATCH_STAGING ? finish(store, staging) : stage(store, staging);
}

void staging_note_commit(struct sqlite_store *store, const struct store_batch *batch) {
    struct staging *staging = *link_to(store, batch);
    staging->is_committed = staging->stored.phase > BATCH_STAGING;
}

bool staging_close(struct sqlite_store *store, const struct store_batch *batch) {
    struct staging **link = link_to(store, batch);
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
