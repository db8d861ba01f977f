/* The files of lua/redis as one script. Each is wrapped in a function, so a call pays only for those that it needs. */
#include "store/redis/state.h"

#include <openssl/sha.h>
#include <stdio.h>

/* clang-format off */
#define MODULES(EACH) \
    EACH(agenda) EACH(ages) EACH(attempts) EACH(batches) EACH(bells) EACH(bonds) EACH(books) EACH(browse) \
    EACH(children) EACH(claims) EACH(debts) EACH(endings) EACH(finished) EACH(grants) EACH(guard) EACH(holders) \
    EACH(holdings) EACH(idempotency) EACH(jobs) EACH(lineup) EACH(mail) EACH(migration) EACH(orders) EACH(outcomes) \
    EACH(page) EACH(processes) EACH(puts) EACH(questions) EACH(rates) EACH(ready) EACH(replacing) EACH(scheduled) \
    EACH(search) EACH(server) EACH(staging) EACH(ties) EACH(times) EACH(timetable) EACH(trips) EACH(upkeep) \
    EACH(vetting) EACH(windows)
/* clang-format on */

#define DECLARE(name) extern const char embedded_lua_redis_##name##_lua[];
#define LIST(name) {#name, embedded_lua_redis_##name##_lua},

MODULES(DECLARE)
DECLARE(main)

static const char PRELUDE[] = "local sources, loaded = {}, {}\n"
                              "local function require(name)\n"
                              "  loaded[name] = loaded[name] or sources[name]()\n"
                              "  return loaded[name]\n"
                              "end\n";

bool script_assemble(struct redis_store *store) {
    static const struct {
        const char *name;
        const char *source;
    } SOURCES[] = {MODULES(LIST)};
    struct buffer *script = &store->script;
    buffer_append_text(script, PRELUDE);
    for (size_t i = 0; i < sizeof SOURCES / sizeof *SOURCES; i++) {
        buffer_format(script, "sources[\"redis.%s\"] = function()\n%send\n", SOURCES[i].name, SOURCES[i].source);
    }
    buffer_append_text(script, embedded_lua_redis_main_lua);
    unsigned char digest[SHA_DIGEST_LENGTH];
    if (script->failed || !SHA1((const unsigned char *)script->data, script->size, digest)) {
        return lack_memory(store);
    }
    for (size_t i = 0; i < sizeof digest; i++) {
        snprintf(store->digest + 2 * i, 3, "%02x", digest[i]);
    }
    return true;
}
