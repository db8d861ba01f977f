/* Work that did not fit into the transaction that caused it. It is stored, so any process can finish it. */
#include "store/sqlite/state.h"

/* An order gets its number when it first needs one. */
static int64_t number_of(struct sqlite_store *store, struct store_command *order) {
    if (sqlite_request_of(&order->request)->command_number == 0) {
        sqlite_request_of(&order->request)->command_number = books_next_serial(store);
        lockfile_hold(&store->file.lockfile, store->database, sqlite_request_of(&order->request)->command_number);
    }
    return sqlite_request_of(&order->request)->command_number;
}

void backlog_add(struct sqlite_store *store, struct deferred work) {
    struct store_command *order = store->transaction.order;
    EXECUTE(store->database, "INSERT INTO backlog (command, kind, place, cursor, deletes) VALUES (?, ?, ?, ?, ?)",
            as_integer(order ? number_of(store, order) : 0), as_integer(work.kind), as_integer(work.place),
            as_integer(work.cursor), as_integer(work.deletes));
    store->books.may_have_backlog = true;
    store->transaction.leaves_work |= !order;
}

bool backlog_needs(struct sqlite_store *store, int64_t place) {
    return store->books.may_have_backlog &&
           row_take_integer(SELECT(store->database, "SELECT 1 FROM backlog WHERE place = ? AND kind != ?",
                                   as_integer(place), as_integer(DEFERRED_LEFTOVERS)),
                            false);
}

/* The first command whose work is anyone's, or UNSET. */
static int64_t find_unowned(struct sqlite_store *store) {
    static const char NEXT[] = "SELECT command FROM backlog WHERE command > ? ORDER BY command";
    int64_t command = row_take_integer(SELECT(store->database, NEXT, as_integer(UNSET)), UNSET);
    store->books.may_have_backlog = command != UNSET;
    while (lockfile_shows_held(&store->file.lockfile, command)) {
        command = row_take_integer(SELECT(store->database, NEXT, as_integer(command)), UNSET);
    }
    return command;
}

bool backlog_has_unowned(struct sqlite_store *store) {
    return find_unowned(store) != UNSET;
}

static void resume_dependants(struct sqlite_store *store, struct deferred work) {
    sqlite3_stmt *row = SELECT(store->database, "SELECT state FROM jobs WHERE place = ?", as_integer(work.place));
    if (row) {
        struct ended_job ended = {work.place, row_state_of(row, 0, false), work.deletes};
        sqlite3_reset(row);
        ties_release_dependants(store, ended, work.cursor);
    }
}

/* What it does not finish goes to the end of the backlog again. */
static void resume(struct sqlite_store *store, struct deferred work) {
    switch (work.kind) {
    case DEFERRED_LEFTOVERS:
        leftovers_delete(store, (struct run){work.place, work.cursor}, work.deletes);
        break;
    case DEFERRED_DEPENDANTS:
        resume_dependants(store, work);
        break;
    case DEFERRED_OBSTACLE:
        ties_clear_obstacle(store, work.place);
        break;
    case DEFERRED_COUNT:
        dependencies_resume_count(store, work.place);
        break;
    case DEFERRED_RESTART:
        leftovers_resume_restart(store, work.place);
        break;
    }
    ties_release(store);
}

static sqlite3_stmt *select_next(struct sqlite_store *store, int64_t command) {
    return SELECT(store->database, "SELECT id, kind, place, cursor, deletes FROM backlog WHERE command = ? ORDER BY id",
                  as_integer(command));
}

bool backlog_run_for(struct sqlite_store *store, int64_t command) {
    enum { ID, KIND, PLACE, CURSOR, DELETES };
    sqlite3_stmt *row = select_next(store, command);
    for (; row && !chunk_is_full(store->database); row = select_next(store, command)) {
        struct deferred work = {(enum deferred_kind)sqlite3_column_int(row, KIND), sqlite3_column_int64(row, PLACE),
                                sqlite3_column_int64(row, CURSOR), sqlite3_column_int(row, DELETES)};
        EXECUTE(store->database, "DELETE FROM backlog WHERE id = ?", as_integer(row_take_integer(row, 0)));
        books_count_chunk(store);
        resume(store, work);
    }
    sqlite3_reset(row);
    return !row;
}

void backlog_run_unowned(struct sqlite_store *store) {
    int64_t command = find_unowned(store);
    while (command != UNSET && backlog_run_for(store, command)) {
        command = find_unowned(store);
    }
    store->transaction.leaves_work |= command != UNSET;
}
