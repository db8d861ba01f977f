/* Finished jobs, kept for as long as `keep` says. Old ones go when the store is next used, never on a timer. */
#include "store/memory/bonds.h"

enum { TOMBSTONES_TOLERATED = 64, MOST_RESERVED = 16384 };

static struct archive *archive_of(struct memory_store *store, const moonq_job *job) {
    return &store->archives[job->state - MOONQ_STATE_DONE];
}

/* The one way out of the store. */
static void drop(struct memory_store *store, moonq_job *job) {
    if (store->indexed) {
        id_table_remove(&store->index, &job->entry);
    }
    if (job->state == MOONQ_STATE_FAILED) {
        archive_of(store, job)->bytes -= bonds_refund_failed(store, job);
    }
    if (store->bonds.count > 0) {
        bonds_forget(store, job);
    }
    lane_of(store, job)->stats.jobs[job->state]--;
    archive_of(store, job)->living--;
    archive_of(store, job)->bytes -= job_kept_bytes(job);
    job->store_flags |= MARK_FORGOTTEN;
    job_recycle(job, store->pool, &store->returns);
}

static bool is_living(void *item) {
    moonq_job *job = item;
    if (!(job->store_flags & MARK_FORGOTTEN)) {
        return true;
    }
    job_release(job);
    return false;
}

static bool must_drop_oldest(const struct archive *archive, int64_t wall_ns) {
    if (archive->jobs.count == 0) {
        return false;
    }
    const moonq_job *oldest = ring_at(&archive->jobs, 0);
    return archive->living > (uint64_t)archive->keep.count || archive->bytes > (uint64_t)archive->keep.bytes ||
           wall_ns - oldest->finished_ns >= archive->keep.age_ns;
}

/* For a job that nobody has asked to delete. */
static void drop_unkept(struct memory_store *store, moonq_job *job) {
    if (job->state == MOONQ_STATE_FAILED) {
        store->totals.dropped++;
    }
    if (job->state == MOONQ_STATE_FAILED && store->listener.dropped) {
        store->listener.dropped(store->listener.context, 1);
    }
    drop(store, job);
}

static void trim(struct memory_store *store, struct archive *archive) {
    while (must_drop_oldest(archive, store->now.wall_ns) && !store->holds_archive) {
        moonq_job *job = ring_pop(&archive->jobs);
        archive->first_turn++;
        if (archive->jobs.count > 1) {
            job_prefetch(ring_at(&archive->jobs, 1));
        }
        if (is_living(job)) {
            drop_unkept(store, job);
        }
    }
}

/* A job's end cannot be refused, so a record that finds no room is dropped ahead of its time. */
bool archive_open(struct memory_store *store, const struct settings *settings) {
    bool has_room = true;
    for (size_t i = 0; i < STATE_COUNT - MOONQ_STATE_DONE && has_room; i++) {
        store->archives[i].keep = settings_keep(settings, (moonq_state)(MOONQ_STATE_DONE + i));
        int64_t count = store->archives[i].keep.count;
        has_room = ring_reserve(&store->archives[i].jobs, count < MOST_RESERVED ? (size_t)count + 1 : MOST_RESERVED);
    }
    return has_room;
}

void archive_finish(struct memory_store *store, moonq_job *job, moonq_state state) {
    set_state(store, job, state);
    job->finished_ns = finishing_time_ns(job, store->now.wall_ns);
    store->totals.succeeded += state == MOONQ_STATE_DONE;
    store->totals.failed += state == MOONQ_STATE_FAILED;
    store->totals.cancelled += state == MOONQ_STATE_CANCELLED;
    inbox_count_exit(&store->inbox, job->queue);
    store->listener.finished(store->listener.context, job);
    if (store->bonds.count > 0) {
        bonds_note_end(store, job);
    }
    if (store->idempotency_keys.count > 0) {
        idempotency_note_end(store, job);
    }

    struct archive *archive = archive_of(store, job);
    archive->living++;
    archive->bytes += job_kept_bytes(job);
    if (state == MOONQ_STATE_FAILED) {
        archive->bytes += bonds_charge_failed(store, job);
    }
    if (!ring_push(&archive->jobs, job)) {
        drop_unkept(store, job);
    }
    trim(store, archive);
}

void archive_forget(struct memory_store *store, moonq_job *job) {
    struct archive *archive = archive_of(store, job);
    drop(store, job_retain(job));
    if (archive->jobs.count - archive->living > archive->living + TOMBSTONES_TOLERATED) {
        ring_filter(&archive->jobs, is_living);
    }
}

void archive_trim(struct memory_store *store) {
    for (size_t i = 0; i < STATE_COUNT - MOONQ_STATE_DONE; i++) {
        trim(store, &store->archives[i]);
    }
}

void archive_close(struct memory_store *store) {
    for (size_t i = 0; i < STATE_COUNT - MOONQ_STATE_DONE; i++) {
        ring_filter(&store->archives[i].jobs, is_living);
        ring_free(&store->archives[i].jobs);
    }
}
