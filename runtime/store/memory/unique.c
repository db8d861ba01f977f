/* Which job holds each unique key. */
#include "store/memory/bonds.h"

#include <stdlib.h>

struct unique_key {
    struct id_entry holder; /* among the finished holders while it has a record */
    moonq_job *record;
    const struct queue *queue;
    const char *name;
    struct job_id replaced; /* if `has_replaced`: a job that still runs, and that the holder waits for */
    bool has_replaced;
    bool lingers;   /* its holder has finished, and it waits among the expiries, which free it */
    bool is_listed; /* in `unique_keys` */
};

static struct unique_key *find(const struct memory_store *store, const struct queue *queue, const char *name) {
    return name_table_get(&store->unique_keys, queue, name);
}

/* The key stays among the expiries, which free it. */
static void end_lingering(struct memory_store *store, struct unique_key *key) {
    name_table_remove(&store->unique_keys, key->queue, key->name);
    key->is_listed = false;
    id_table_remove(&store->finished_holders, &key->holder);
    job_release(key->record);
}

static void unlist(struct memory_store *store, struct unique_key *key) {
    if (key->lingers) {
        end_lingering(store, key);
    } else {
        name_table_remove(&store->unique_keys, key->queue, key->name);
        free(key);
    }
}

/* NULL unless this very job holds its key. */
static struct unique_key *held_by(const struct memory_store *store, const moonq_job *job) {
    struct unique_key *key = find(store, job->queue, job_constraints(job)->unique);
    return key && id_equals(key->holder.id, job->entry.id) ? key : NULL;
}

bool unique_find_holder(void *store, const struct queue *queue, const char *unique, struct unique_owner *holder) {
    const struct unique_key *key = find(store, queue, unique);
    if (key) {
        holder->id = key->holder.id;
        holder->status = OWNER_HAS_FINISHED;
    }
    if (key && !key->lingers) {
        holder->status =
            index_find(store, key->holder.id)->state == MOONQ_STATE_RUNNING ? OWNER_IS_RUNNING : OWNER_IS_WAITING;
    }
    return key != NULL;
}

/* A job comes here only if the key has no unfinished holder, or it replaces one that is running. */
bool unique_take(struct memory_store *store, const moonq_job *job, bool *must_wait) {
    const char *name = job_constraints(job)->unique;
    struct unique_key *key = find(store, job->queue, name);
    if (key && !key->lingers) {
        key->replaced = key->holder.id;
        key->has_replaced = true;
        key->holder.id = job->entry.id;
        *must_wait = true;
        return true;
    }
    if (key) {
        unlist(store, key);
    }
    size_t name_size = strlen(name) + 1;
    key = malloc(sizeof *key + name_size);
    if (key) {
        *key =
            (struct unique_key){{job->entry.id}, NULL, job->queue, memcpy(key + 1, name, name_size), .is_listed = true};
    }
    if (!key || !name_table_set(&store->unique_keys, key->queue, key->name, key)) {
        free(key);
        return false;
    }
    return true;
}

bool unique_is_superseded(const struct memory_store *store, const moonq_job *job) {
    const struct unique_key *key = find(store, job->queue, job_constraints(job)->unique);
    return key && key->has_replaced && id_equals(key->replaced, job->entry.id);
}

/* Whichever of the two jobs ends first leaves the key to the other. */
static void end_replacement(struct memory_store *store, struct unique_key *key, struct job_id ended) {
    if (id_equals(ended, key->holder.id)) {
        key->has_replaced = false;
        key->holder.id = key->replaced;
    } else if (id_equals(ended, key->replaced)) {
        key->has_replaced = false;
        bond_clear_obstacle(store, bond_find(store, key->holder.id));
    }
}

void unique_note_end(struct memory_store *store, const moonq_job *job) {
    struct unique_key *key = find(store, job->queue, job_constraints(job)->unique);
    int64_t linger_ns = job_constraints(job)->unique_for_ns;
    if (key && key->has_replaced) {
        end_replacement(store, key, job->entry.id);
        return;
    }
    if (!key || key->lingers || !id_equals(key->holder.id, job->entry.id)) {
        return;
    }
    key->lingers =
        linger_ns > 0 && heap_push(&store->key_expiries, time_after(store->now.monotonic_ns, linger_ns), key);
    if (key->lingers) {
        key->record = job_retain(job);
        id_table_add(&store->finished_holders, &key->holder);
    } else {
        unlist(store, key);
    }
}

moonq_job *unique_recall(const struct memory_store *store, struct job_id id) {
    const struct unique_key *key = (const struct unique_key *)id_table_find(&store->finished_holders, id);
    return key ? key->record : NULL;
}

void unique_let_go(struct memory_store *store, const moonq_job *job) {
    struct unique_key *key = held_by(store, job);
    if (key) {
        unlist(store, key);
    }
}

static void expire_until(struct memory_store *store, int64_t monotonic_ns) {
    while (store->key_expiries.count > 0 && store->key_expiries.entries[0].key <= monotonic_ns) {
        struct unique_key *key = heap_pop(&store->key_expiries);
        if (key->is_listed) {
            end_lingering(store, key);
        }
        free(key);
    }
}

void unique_expire(struct memory_store *store) {
    expire_until(store, store->now.monotonic_ns);
}

void unique_close(struct memory_store *store) {
    expire_until(store, NEVER);
    heap_free(&store->key_expiries);
    id_table_close(&store->finished_holders);
    name_table_close(&store->unique_keys, free);
}
