/* How far each schedule has got. Every process may offer a tick, and the first to do so has it. */
#include "store/sqlite/state.h"

void timetable_enrol(struct sqlite_store *store, struct store_command *command) {
    EXECUTE(store->database,
            "INSERT INTO schedules (name, fingerprint, since) VALUES (?1, ?2, ?3) "
            "ON CONFLICT DO UPDATE SET fingerprint = ?2, since = ?3 WHERE fingerprint != ?2 OR since > ?3",
            as_text(command->schedule.name), as_integer(command->schedule.fingerprint), as_integer(store->now.wall_ns));
    sqlite3_stmt *row = SELECT(store->database, "SELECT max(since, last_tick, 0) FROM schedules WHERE name = ?",
                               as_text(command->schedule.name));
    command->schedule.handled_until_ns = row_take_integer(row, 0);
}

bool timetable_is_due(void *store, const struct store_tick *tick) {
    sqlite3_stmt *row = SELECT(((struct sqlite_store *)store)->database,
                               "SELECT last_tick < ? AND (? OR NOT EXISTS (SELECT * FROM jobs WHERE id = last_job AND "
                               "finished_at IS NULL)) FROM schedules WHERE name = ?",
                               as_integer(tick->wall_ns), as_integer(tick->overlaps), as_text(tick->schedule));
    return row_take_integer(row, false);
}

void timetable_record(struct sqlite_store *store, const struct enqueue_item *put) {
    char id[MOONQ_ID_SIZE];
    id_format(put->id, id);
    EXECUTE(store->database,
            "UPDATE schedules SET last_tick = ?1, last_job = coalesce(?2, last_job) WHERE name = ?3 AND last_tick < ?1",
            as_integer(put->tick->wall_ns), as_text(put->existed ? NULL : id), as_text(put->tick->schedule));
}
