/* Each schedule's last tick. Every process may offer a tick, and only the first offer makes a job. */
#include "store/sqlite/operations.h"

void sqlite_register_schedule(struct sqlite_store *store, struct store_command *command) {
    EXECUTE(store->database,
            "INSERT INTO schedules (name, fingerprint, since) VALUES (?1, ?2, ?3) "
            "ON CONFLICT DO UPDATE SET fingerprint = ?2, since = ?3 WHERE fingerprint != ?2 OR since > ?3",
            as_text(command->schedule.name), as_integer(command->schedule.fingerprint), as_integer(store->now.wall_ns));
    command->schedule.handled_until_ns =
        SELECT_INTEGER(store->database, "SELECT max(since, last_tick, 0) FROM schedules WHERE name = ?",
                       as_text(command->schedule.name));
}

bool sqlite_tick_is_due(void *store, const struct store_tick *tick) {
    return SELECT_INTEGER(((struct sqlite_store *)store)->database,
                          "SELECT last_tick < ? AND (? OR NOT EXISTS (SELECT * FROM jobs WHERE id = last_job AND "
                          "finished_at IS NULL)) FROM schedules WHERE name = ?",
                          as_integer(tick->wall_ns), as_integer(tick->overlaps), as_text(tick->schedule));
}

void sqlite_record_tick(struct sqlite_store *store, const struct enqueue_item *item) {
    EXECUTE(store->database,
            "UPDATE schedules SET last_tick = ?1, last_job = coalesce(?2, last_job) WHERE name = ?3 AND last_tick < ?1",
            as_integer(item->tick->wall_ns), item->existed ? as_null() : AS_ID(item->id),
            as_text(item->tick->schedule));
}
