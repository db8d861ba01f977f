/* Checking and writing the puts of a large batch, one at a time. */
#include "store/sqlite/staging.h"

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
    const struct enqueue_item *last;
};

static int64_t place_of(const struct staging *staging, const struct enqueue_item *put) {
    return staging->stored.places.first + (put - staging->enqueue->items);
}

/* ---- Repeats within the batch ---- */

static struct job_id resolve_repeat(const struct staging *staging, struct job_id id) {
    const struct repeat *repeat = staging->repeats ? (struct repeat *)id_table_find(&staging->repeats_by_id, id) : NULL;
    return repeat ? repeat->stands_for : id;
}

static bool note_repeat(struct staging *staging, const struct enqueue_item *put) {
    if (!staging->repeats && !(staging->repeats = calloc(staging->enqueue->item_count, sizeof(struct repeat)))) {
        return false;
    }
    struct repeat *repeat = &staging->repeats[put - staging->enqueue->items];
    *repeat = (struct repeat){{put->job->entry.id}, put->id};
    id_table_add(&staging->repeats_by_id, &repeat->entry);
    return true;
}

static bool would_supersede(struct sqlite_store *store, const moonq_job *job) {
    const struct job_constraints *constraints = job_constraints(job);
    struct unique_owner holder;
    return constraints->replaces && holders_find(store, job->queue, constraints->unique, &holder) &&
           holder.status == OWNER_IS_RUNNING;
}

/* This cannot wait until the put is applied, because the earlier job might have finished by then. */
static void merge_repeated_key(struct sqlite_store *store, struct staging *staging, struct enqueue_item *put) {
    const char *unique = job_constraints(put->job)->unique;
    struct enqueue_item *first = name_table_get(&staging->keys, put->job->queue, unique);
    /* The earlier put may be going to join the running holder while this one is not. */
    if (!first || (!job_constraints(first->job)->replaces && would_supersede(store, put->job))) {
        first = name_table_set(&staging->keys, put->job->queue, unique, put) ? put : NULL;
    } else {
        put->existed = true;
        put->replaces = job_constraints(put->job)->replaces;
        put->id = first->id;
    }
    if (!first || (put->existed && !note_repeat(staging, put))) {
        database_lack_memory(store->database);
    } else if (put->replaces) {
        row_write_payload(store, place_of(staging, first), job_payload(put->job));
        EXECUTE(store->database, "UPDATE jobs SET turn = turn | ? WHERE place = ?", as_integer(STAGED_REPLACES),
                as_integer(place_of(staging, first)));
    }
}

/* ---- Capacity ---- */

static moonq_code add_demand(struct sqlite_store *store, struct staging *staging, const struct enqueue_item *put,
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
moonq_code staged_puts_reserve_capacity(struct sqlite_store *store, const struct staging *staging, moonq_error *error) {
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

/* ---- One put ---- */

static moonq_code vet_id(struct sqlite_store *store, struct staging *staging, struct enqueue_item *put,
                         moonq_error *error) {
    put->id = resolve_repeat(staging, put->id);
    put->existed = !id_equals(put->id, put->job->entry.id);
    if (put->existed) {
        return MOONQ_OK;
    }
    moonq_job *recalled = holders_recall(store, put->id);
    job_release(recalled);
    bool is_remembered = job_digest(put->job) != 0 && key_record_find(store, put->id, &(struct job_id){0}) != 0;
    if (!recalled && !is_remembered && row_place_of(store, put->id) == 0) {
        return MOONQ_OK;
    }
    moonq_code code = put_vet_existing(store, put, error);
    if (!id_equals(put->id, put->job->entry.id) && !note_repeat(staging, put)) {
        database_lack_memory(store->database);
    }
    int64_t *met = &store->transaction.met_staged;
    *met = *met >= staging->stored.places.first && *met <= staging->stored.places.last ? 0 : *met;
    return *met ? MOONQ_OK : code;
}

static bool is_likely_duplicate(struct sqlite_store *store, const moonq_job *job) {
    const struct job_constraints *constraints = job_constraints(job);
    struct unique_owner holder;
    return constraints && constraints->unique && holders_find(store, job->queue, constraints->unique, &holder) &&
           !would_supersede(store, job);
}

/* A put that would only get the holder's id can be answered at once, and then cannot take up capacity later. Not so if
 * others may follow it, because `keep` might delete the holder before they are staged. */
static void join_holder(struct sqlite_store *store, const struct staging *staging, struct enqueue_item *put) {
    const struct job_constraints *constraints = job_constraints(put->job);
    struct unique_owner holder;
    if (!staging->has_dependencies && !constraints->replaces && !put->has_future &&
        !name_table_get(&staging->keys, put->job->queue, constraints->unique) &&
        holders_find(store, put->job->queue, constraints->unique, &holder)) {
        put->existed = true;
        put->id = holder.id;
    }
}

static moonq_code vet(struct sqlite_store *store, struct staging *staging, struct enqueue_item *put,
                      moonq_error *error) {
    const struct job_constraints *constraints = job_constraints(put->job);
    put->id = put->job->entry.id;
    put->existed = false;
    put->replaces = false;
    put->supersedes = false;
    moonq_code code = put->may_exist ? vet_id(store, staging, put, error) : MOONQ_OK;
    put->has_new_key = !put->existed && job_digest(put->job) != 0;
    if (!put->existed && constraints && constraints->unique) {
        join_holder(store, staging, put);
    }
    if (!put->existed && constraints && constraints->unique) {
        merge_repeated_key(store, staging, put);
    }
    if (put->existed) {
        return code;
    }
    id_remap_apply(&store->id_remap, put->job);
    staging->bits = (constraints ? STAGED_HAS_FLOW : 0) | (constraints && constraints->replaces ? STAGED_REPLACES : 0);
    if (is_likely_duplicate(store, put->job)) {
        return MOONQ_OK;
    }
    staging->bits |= STAGED_IS_COUNTED;
    code = add_demand(store, staging, put, error);
    return code ? code : put_check_disk(store, put, error);
}

/* A duplicate makes no job, so it does not matter what it was to follow. */
static moonq_code stage_dependencies(struct sqlite_store *store, struct staging *staging,
                                     const struct enqueue_item *put, moonq_error *error) {
    struct job_constraints *constraints = job_constraints(put->job);
    int64_t place = place_of(staging, put);
    for (; constraints && staging->written_after < constraints->after_count && !chunk_is_full(store->database);
         staging->written_after++) {
        size_t i = staging->written_after;
        constraints->after[i] = resolve_repeat(staging, constraints->after[i]);
        bool exists = dependency_write(store, place, (int64_t)i, constraints->after[i],
                                       put->outcomes ? put->outcomes[i] : NULL, staging->stored.places);
        if (store->transaction.met_staged) {
            break;
        }
        if (!exists && staging->bits & STAGED_IS_COUNTED) {
            return refuse_missing_dependency(constraints->after[i], error);
        }
        after_list_write_part(store, place, constraints, i);
    }
    return MOONQ_OK;
}

static void stage_row(struct sqlite_store *store, const struct staging *staging, const struct enqueue_item *put) {
    struct job_constraints *constraints = job_constraints(put->job);
    size_t after_count = constraints ? constraints->after_count : 0;
    if (after_count > IDS_A_PART) {
        constraints->after_count = IDS_A_PART;
    }
    int bits = put->existed ? STAGED_IS_DUPLICATE : staging->bits;
    row_write(store, put->job, place_of(staging, put), STAGED, bits | (put->has_new_key ? STAGED_HAS_KEY : 0));
    if (after_count > IDS_A_PART) {
        constraints->after_count = after_count;
    }
    if (put->existed) {
        duplicate_note(store, &staging->stored, put);
    } else if (put->has_future) {
        outcomes_watch(store, place_of(staging, put));
    }
}

moonq_code staged_puts_write_next(struct sqlite_store *store, struct staging *staging, moonq_error *error) {
    struct enqueue_item *put = &staging->enqueue->items[staging->staged_count];
    moonq_code code = staging->is_vetted ? MOONQ_OK : vet(store, staging, put, error);
    if (code || store->transaction.met_staged) {
        return code;
    }
    size_t after_count = job_constraints(put->job) && !put->existed ? job_constraints(put->job)->after_count : 0;
    staging->is_vetted = true;
    code = after_count > 0 ? stage_dependencies(store, staging, put, error) : MOONQ_OK;
    if (code || staging->written_after < after_count) {
        return code;
    }
    if (!put->existed || put->has_new_key) {
        stage_row(store, staging, put);
    }
    /* A repeat takes no statement, but it does take time. */
    store->database->effort++;
    staging->staged_count++;
    staging->is_vetted = false;
    staging->written_after = 0;
    return MOONQ_OK;
}

void staged_puts_free(struct staging *staging) {
    name_table_close(&staging->keys, NULL);
    id_table_close(&staging->repeats_by_id);
    free(staging->repeats);
    buffer_free(&staging->demands);
}
