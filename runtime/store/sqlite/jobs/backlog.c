/* Work that did not fit into the transaction that caused it. The work is stored, so that the maintenance of any process
 * can finish it. */
#include "store/sqlite/jobs/jobs.h"

void backlog_add(struct sqlite_store *store, struct deferred work) {
    struct store_command *command = store->transaction.command;
    struct sqlite_request *owner = command ? progress_of(&command->request) : NULL;
    if (owner && owner->command_number == 0) {
        owner->command_number = counters_next_serial(store);
        lockfile_hold(&store->file.lockfile, store->database, owner->command_number);
    }
    EXECUTE(store->database, "INSERT INTO backlog (command, kind, place, cursor, deletes) VALUES (?, ?, ?, ?, ?)",
            as_integer(owner ? owner->command_number : 0), as_integer(work.kind), as_integer(work.seq),
            as_integer(work.cursor), as_integer(work.deletes));
    store->counters.may_have_backlog = true;
    store->transaction.leaves_work |= !command;
}

bool backlog_needs(struct sqlite_store *store, int64_t seq) {
    return store->counters.may_have_backlog &&
           SELECT_INTEGER(store->database, "SELECT 1 FROM backlog WHERE place = ? AND kind != ?", as_integer(seq),
                          as_integer(DEFERRED_EXTRAS));
}

int64_t backlog_find_unowned(struct sqlite_store *store) {
    static const char NEXT[] = "SELECT command FROM backlog WHERE command > ? ORDER BY command";
    int64_t command = row_take_integer(SELECT(store->database, NEXT, as_integer(UNSET)), UNSET);
    store->counters.may_have_backlog = command != UNSET;
    while (lockfile_shows_held(&store->file.lockfile, command)) {
        command = row_take_integer(SELECT(store->database, NEXT, as_integer(command)), UNSET);
    }
    return command;
}
