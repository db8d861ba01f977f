/* Which job holds each unique key. */
#include "store/sqlite/state.h"

bool holders_find(void *context, const struct queue *queue, const char *unique, struct unique_owner *holder) {
    enum { ID, HAS_FINISHED, IS_HELD };
    struct sqlite_store *store = context;
    sqlite3_stmt *row =
        SELECT(store->database,
               "SELECT id, held_until IS NOT NULL, EXISTS (SELECT * FROM held WHERE place = unique_keys.place) "
               "FROM unique_keys WHERE queue = ? AND name = ? AND (held_until IS NULL OR held_until > ?)",
               as_text(queue->name), as_text(unique), as_integer(store->now.wall_ns));
    bool found = row && id_parse(row_bytes(row, ID), &holder->id);
    if (found) {
        holder->status = sqlite3_column_int(row, IS_HELD) ? OWNER_IS_RUNNING : OWNER_IS_WAITING;
        holder->status = sqlite3_column_int(row, HAS_FINISHED) ? OWNER_HAS_FINISHED : holder->status;
    }
    sqlite3_reset(row);
    return found;
}

void holders_enter(struct sqlite_store *store, int64_t place, const moonq_job *job, bool supersedes) {
    const struct job_constraints *constraints = job_constraints(job);
    char id[MOONQ_ID_SIZE];
    id_format(job->entry.id, id);
    if (supersedes) {
        EXECUTE(store->database,
                "INSERT OR FAIL INTO superseded SELECT place, ?, unique_for, replaces FROM unique_keys "
                "WHERE queue = ? AND name = ?",
                as_integer(place), as_text(job->queue->name), as_text(constraints->unique));
    }
    /* REPLACE would not fire the trigger. */
    EXECUTE(store->database, "DELETE FROM unique_keys WHERE queue = ? AND name = ?", as_text(job->queue->name),
            as_text(constraints->unique));
    EXECUTE(store->database, "INSERT OR FAIL INTO unique_keys VALUES (?, ?, ?, ?, ?, ?, NULL)", as_integer(place),
            as_text(id), as_text(job->queue->name), as_text(constraints->unique),
            as_integer(constraints->unique_for_ns), as_integer(constraints->replaces));
}

static int64_t successor_of(struct sqlite_store *store, int64_t place) {
    return row_take_integer(
        SELECT(store->database, "SELECT successor FROM superseded WHERE place = ?", as_integer(place)), 0);
}

bool holders_is_superseded(struct sqlite_store *store, int64_t place) {
    return successor_of(store, place) != 0;
}

static void release_successor(struct sqlite_store *store, int64_t place) {
    int64_t successor = successor_of(store, place);
    if (successor != 0) {
        EXECUTE(store->database, "DELETE FROM superseded WHERE place = ?", as_integer(place));
        ties_clear_obstacle(store, successor);
    }
}

/* Returns whether the job was a successor that has ended before the job from which it took the key. */
static bool give_key_back(struct sqlite_store *store, int64_t place) {
    if (!row_take_integer(SELECT(store->database, "SELECT 1 FROM superseded WHERE successor = ?", as_integer(place)),
                          false)) {
        return false;
    }
    EXECUTE(store->database,
            "UPDATE unique_keys SET (place, id, unique_for, replaces) = (SELECT place, id, unique_for, replaces "
            "FROM superseded CROSS JOIN jobs USING (place) WHERE successor = ?1) WHERE place = ?1",
            as_integer(place));
    EXECUTE(store->database, "DELETE FROM superseded WHERE successor = ?", as_integer(place));
    return true;
}

void holders_note_end(struct sqlite_store *store, int64_t place) {
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT unique_for FROM unique_keys WHERE place = ?", as_integer(place));
    int64_t linger_ns = row_take_integer(row, UNSET);
    if (!row) {
        release_successor(store, place);
        return;
    }
    if (give_key_back(store, place)) {
        return;
    }
    if (linger_ns > 0) {
        EXECUTE(store->database, "UPDATE unique_keys SET held_until = ? WHERE place = ?",
                as_integer(time_after(store->now.wall_ns, linger_ns)), as_integer(place));
        EXECUTE(store->database, "REPLACE INTO finished_holders SELECT " RECORD_COLUMNS " FROM jobs WHERE place = ?",
                as_integer(place));
    } else {
        EXECUTE(store->database, "DELETE FROM unique_keys WHERE place = ?", as_integer(place));
    }
}

/* The holder may have failed since it was vetted, if it came in the same batch. Being a suspect is part of its key in
 * the list of ready jobs. */
void holders_replace(struct sqlite_store *store, int64_t place, struct slice payload) {
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT suspect AND state = 'ready' FROM jobs WHERE place = ? AND finished_at IS NULL",
               as_integer(place));
    if (!row) {
        return;
    }
    bool changes_list = row_take_integer(row, false);
    if (changes_list) {
        lists_leave(store, place, MOONQ_STATE_READY);
    }
    EXECUTE(store->database, "UPDATE jobs SET " FRESH_ATTEMPTS " WHERE place = ?", as_integer(place));
    if (changes_list) {
        lists_enter(store, place, MOONQ_STATE_READY);
        store->transaction.stirred = true;
    }
    row_write_payload(store, place, payload);
    leftovers_restart(store, place);
}

bool holders_expects_replacement(struct sqlite_store *store, int64_t place) {
    return ties_exist(store) &&
           row_take_integer(
               SELECT(store->database, "SELECT replaces FROM unique_keys WHERE place = ?", as_integer(place)), false);
}

moonq_job *holders_recall(struct sqlite_store *store, struct job_id id) {
    char text[MOONQ_ID_SIZE];
    id_format(id, text);
    struct row_facts facts;
    sqlite3_stmt *row = SELECT(store->database,
                               "SELECT finished_holders.* FROM finished_holders CROSS JOIN unique_keys USING (place) "
                               "WHERE finished_holders.id = ? AND held_until > ?",
                               as_text(text), as_integer(store->now.wall_ns));
    moonq_job *job = row ? row_read(store, row, &facts) : NULL;
    sqlite3_reset(row);
    return job;
}
