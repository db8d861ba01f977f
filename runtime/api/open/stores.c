/* Opening the store that the configuration names. This is the one place that names the concrete stores. */
#include "api/open/open.h"
#include "core/config.h"
#include "parts.h"
#include "store/broker/broker.h"
#include "store/memory/memory.h"
#include "store/redis/redis.h"
#include "store/rocketmq/rocketmq.h"
#include "store/sqlite/sqlite.h"

/* Has either `open` or `methods`, or neither if the store was left out of the build. */
struct store_kind {
    store_opener open;
    const moonq_store_methods *methods;
    const char *flag; /* the build option that leaves the store out */
    void *user;       /* for `methods` */
};

static struct store_kind kind_of(const struct settings *settings) {
    const char *scheme = settings->store.kind.name;
    const struct custom_store *custom = settings_find_store(&settings->host, slice_of(scheme));
    struct store_kind kind = {.flag = ""};
    if (custom) {
        kind.methods = custom->methods;
        kind.user = custom->user;
    } else if (strcmp(scheme, "memory") == 0) {
        kind.open = memory_store_open;
    } else if (strcmp(scheme, "sqlite") == 0) {
        kind.flag = "WITH_SQLITE=0";
#if WITH_SQLITE
        kind.open = sqlite_store_open;
#endif
    } else if (strcmp(scheme, "rocketmq") == 0) {
        kind.flag = "WITH_ROCKETMQ=0";
#if WITH_ROCKETMQ
        kind.methods = &ROCKETMQ_METHODS;
        kind.user = (void *)&settings->store;
#endif
    } else {
        kind.flag = "WITH_REDIS=0";
#if WITH_REDIS
        kind.open = redis_store_open;
#endif
    }
    return kind;
}

/* A custom store never sees these settings. They are refused, because ignoring one could send jobs unencrypted. */
static bool has_connection_settings(const struct store_settings *store) {
    return store->tls.is_on || store->credentials.user || store->credentials.password || store->sentinel.user ||
           store->sentinel.password || store->replicas > 0 || strcmp(store->prefix, DEFAULT_PREFIX) != 0;
}

moonq_code open_configured_store(const struct store_setup *setup, struct store **store, moonq_error *error) {
    const struct reference *scheme = &setup->settings->store.kind;
    struct store_kind kind = kind_of(setup->settings);
    if (!kind.open && !kind.methods) {
        return error_set(error, MOONQ_UNSUPPORTED, "%sthe %s store is unsupported, because moonq was built with %s",
                         scheme->place, strncmp(scheme->name, "redis", 5) == 0 ? "redis" : scheme->name, kind.flag);
    }
    if (settings_find_store(&setup->settings->host, slice_of(scheme->name)) &&
        has_connection_settings(&setup->settings->store)) {
        return error_set(error, MOONQ_UNSUPPORTED,
                         "%sthe %s store is told only its URL, so put tls, user, password and the like there",
                         scheme->place, scheme->name);
    }
    moonq_code code =
        kind.methods ? features_check_settings(broker_lacks(kind.methods), setup->settings, error) : MOONQ_OK;
    if (code || setup->settings->host.skips_store) {
        return code ? code : memory_store_open(setup, store, error);
    }
    return kind.open ? kind.open(setup, store, error) : broker_open(setup, kind.methods, kind.user, store, error);
}
