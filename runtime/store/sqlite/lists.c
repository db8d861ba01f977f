/* The lists of jobs by state. A job enters one as its row describes it. */
#include "store/sqlite/state.h"

static const char *const ENTER[LIST_COUNT] = {
    "INSERT OR FAIL INTO ready SELECT queue, suspect, -priority, turn, place FROM jobs WHERE place BETWEEN ? AND ?",
    "INSERT OR FAIL INTO scheduled SELECT due_at, place FROM jobs WHERE place BETWEEN ? AND ?",
    "INSERT OR FAIL INTO finished SELECT state, turn, place FROM jobs WHERE place BETWEEN ? AND ?",
};

static const char *const LEAVE[LIST_COUNT] = {
    ("DELETE FROM ready WHERE (queue, suspect, rank, turn) = "
     "(SELECT queue, suspect, -priority, turn FROM jobs WHERE place = ?)"),
    "DELETE FROM scheduled WHERE (due_at, place) = (SELECT due_at, place FROM jobs WHERE place = ?)",
    "DELETE FROM finished WHERE (state, turn) = (SELECT state, turn FROM jobs WHERE place = ?)",
};

static enum list list_of(int state) {
    if (state == MOONQ_STATE_READY) {
        return LIST_READY;
    }
    return state == MOONQ_STATE_SCHEDULED ? LIST_SCHEDULED : LIST_FINISHED;
}

static void enter(struct sqlite_store *store, enum list list, struct run run) {
    if (run.first != 0) {
        EXECUTE(store->database, ENTER[list], as_integer(run.first), as_integer(run.last));
    }
}

static void flush(struct sqlite_store *store, enum list list) {
    enter(store, list, store->transaction.entering[list]);
    store->transaction.entering[list] = (struct run){0};
}

void lists_flush(struct sqlite_store *store) {
    for (int list = 0; list < LIST_COUNT; list++) {
        flush(store, (enum list)list);
    }
}

void lists_enter(struct sqlite_store *store, int64_t place, int state) {
    if (state == MOONQ_STATE_BLOCKED) {
        EXECUTE(store->database, "INSERT OR FAIL INTO blocked (place, obstacles) VALUES (?, 1)", as_integer(place));
        return;
    }
    if (list_of(state) == LIST_FINISHED) {
        buffer_append(&store->ended, &(struct ended_job){place, state}, sizeof(struct ended_job));
    }
    enter(store, list_of(state), run_add(&store->transaction.entering[list_of(state)], place));
}

void lists_leave(struct sqlite_store *store, int64_t place, int state) {
    if (HELD_STATES >> state & 1) {
        EXECUTE(store->database, "DELETE FROM held WHERE place = ?", as_integer(place));
    } else if (state == MOONQ_STATE_BLOCKED) {
        EXECUTE(store->database, "DELETE FROM blocked WHERE place = ?", as_integer(place));
    } else {
        flush(store, list_of(state));
        keep_note_leaving(store, place, state);
        EXECUTE(store->database, LEAVE[list_of(state)], as_integer(place));
    }
}
