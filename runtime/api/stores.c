/* Registering a custom store, and asking what a runtime's store supports. */
#include "api/api.h"
#include "base/text.h"
#include "core/config.h"
#include "moonq_store.h"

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
    return runtime && runtime->engine->prefetcher;
}

moonq_code moonq_store_supports(const moonq_runtime *runtime, const char *feature, moonq_error *error) {
    REQUIRE(runtime);
    REQUIRE(feature);
    int found = text_choose(slice_of(feature), FEATURE_NAMES, FEATURE_COUNT, "feature", error);
    if (found < 0) {
        return MOONQ_INVALID;
    }
    const struct engine *engine = runtime->engine;
    return feature_is_in((enum feature)found, engine->env.store->missing_features)
               ? feature_refuse((enum feature)found, engine->env.settings, error)
               : MOONQ_OK;
}
