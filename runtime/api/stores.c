/* Choosing a store. This is the one place that names the concrete ones. */
#include "api/api.h"
#include "base/text.h"
#include "core/config.h"
#include "parts.h"
#include "store/broker/broker.h"
#include "store/memory/memory.h"
#include "store/redis/redis.h"
#include "store/rocketmq/rocketmq.h"
#include "store/sqlite/sqlite.h"

/* It has either of the first two, unless the build has dropped it. */
struct store_kind {
    store_opener open;
    const moonq_store_methods *methods;
    const char *flag;
    void *user;
};

static struct store_kind kind_of(const struct settings *settings) {
    const char *scheme = settings->store.kind.name;
    const struct custom_store *outside = settings_find_store(&settings->host, slice_of(scheme));
    struct store_kind kind = {.flag = ""};
    if (outside) {
        kind.methods = outside->methods;
        kind.user = outside->user;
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

/* Ignoring one of these could send jobs in the clear. */
static bool has_key_of_a_server(const struct store_settings *store) {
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
        has_key_of_a_server(&setup->settings->store)) {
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

static moonq_code check_methods(const moonq_store_methods *methods, moonq_error *error) {
    if (methods->version < 1 || methods->version > MOONQ_STORE_VERSION) {
        return error_set(error, MOONQ_UNSUPPORTED,
                         "the store's methods are of version %d, and this moonq takes 1 to %d", methods->version,
                         MOONQ_STORE_VERSION);
    }
    if (!methods->open || !methods->close || !methods->put || !methods->claim || !methods->settle) {
        return error_set(error, MOONQ_INVALID, "a store needs the methods open, close, put, claim and settle");
    }
    return !methods->wait == !methods->interrupt
               ? MOONQ_OK
               : error_set(error, MOONQ_INVALID, "a store needs both wait and interrupt, or neither");
}

moonq_code moonq_config_add_store(moonq_config *config, const char *scheme, const moonq_store_methods *methods,
                                  void *user, moonq_error *error) {
    REQUIRE(config);
    REQUIRE(scheme);
    REQUIRE(methods);
    struct host_settings *host = &config->host;
    size_t length = strspn(scheme, "abcdefghijklmnopqrstuvwxyz0123456789+-.");
    if (length == 0 || length > LONGEST_SCHEME || scheme[length] != '\0') {
        return error_set(error, MOONQ_INVALID, "%s cannot be the scheme of a URL", quote(scheme).text);
    }
    if (settings_find_store(host, slice_of(scheme))) {
        return error_set(error, MOONQ_CONFLICT, "a store has been added as %s already", quote(scheme).text);
    }
    if (host->store_count == MOST_CUSTOM_STORES) {
        return error_set(error, MOONQ_FULL, "a configuration takes no more than %d stores", MOST_CUSTOM_STORES);
    }
    moonq_code code = check_methods(methods, error);
    if (!code) {
        struct custom_store *store = &host->stores[host->store_count++];
        *store = (struct custom_store){.methods = methods, .user = user};
        memcpy(store->scheme, scheme, length + 1);
    }
    return code;
}

bool moonq_store_is_shared(const moonq_runtime *runtime) {
    return runtime && runtime->engine->depot;
}

moonq_code moonq_store_supports(const moonq_runtime *runtime, const char *feature, moonq_error *error) {
    REQUIRE(runtime);
    REQUIRE(feature);
    int found = text_choose(slice_of(feature), FEATURE_NAMES, FEATURE_COUNT, "feature", error);
    if (found < 0) {
        return MOONQ_INVALID;
    }
    const struct engine *engine = runtime->engine;
    return is_among((enum feature)found, engine->store->lacking)
               ? feature_refuse((enum feature)found, engine->settings, error)
               : MOONQ_OK;
}
