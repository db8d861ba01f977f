/* The public moonq_config_* functions, which collect the sources of a configuration. */
#include "api/api.h"
#include "base/text.h"
#include "moonq_store.h"

#include <stdlib.h>

moonq_config *moonq_config_new(void) {
    return calloc(1, sizeof(moonq_config));
}

void moonq_config_free(moonq_config *config) {
    if (config) {
        config_close(config);
        free(config);
    }
}

moonq_code moonq_config_add_file(moonq_config *config, const char *path, moonq_error *error) {
    REQUIRE(config);
    REQUIRE(path);
    return config_add(config, SOURCE_FILE, path, slice_of(NULL), error);
}

moonq_code moonq_config_add_yaml(moonq_config *config, const char *name, const char *text, moonq_error *error) {
    REQUIRE(config);
    REQUIRE(name);
    REQUIRE(text);
    return config_add(config, SOURCE_YAML, name, slice_of(text), error);
}

moonq_code moonq_config_set(moonq_config *config, const char *key, const char *value, moonq_error *error) {
    REQUIRE(config);
    REQUIRE(key);
    REQUIRE(value);
    return config_add(config, SOURCE_ASSIGNMENT, key, slice_of(value), error);
}

moonq_code moonq_config_add_script(moonq_config *config, const char *path, moonq_error *error) {
    REQUIRE(config);
    REQUIRE(path);
    return config_add(config, SOURCE_ASSIGNMENT, "scripts", slice_of(path), error);
}

moonq_code moonq_config_add_script_source(moonq_config *config, const char *name, const char *source, size_t size,
                                          moonq_error *error) {
    REQUIRE(config);
    REQUIRE_NAME(name);
    REQUIRE(source);
    if (size > LARGEST_SCRIPT) {
        return error_set(error, MOONQ_INVALID, "script %s is larger than the limit of 16MiB", quote(name).text);
    }
    return config_add(config, SOURCE_SCRIPT, name, (struct slice){source, size}, error);
}

moonq_code moonq_config_add_task(moonq_config *config, const char *name, moonq_task task, void *user,
                                 moonq_error *error) {
    REQUIRE(config);
    REQUIRE_NAME(name);
    REQUIRE(task);
    struct native_task native = {task, user};
    return config_add(config, SOURCE_NATIVE_TASK, name, (struct slice){(const char *)&native, sizeof native}, error);
}

moonq_code moonq_config_serve_queue(moonq_config *config, const char *queue, moonq_error *error) {
    REQUIRE(config);
    REQUIRE(queue);
    return config_add(config, SOURCE_SERVED_QUEUE, queue, slice_of(NULL), error);
}

void moonq_config_set_logger(moonq_config *config, moonq_logger logger, void *user) {
    if (config) {
        config->host.logger = logger;
        config->host.logger_user = user;
    }
}

void moonq_config_set_guard(moonq_config *config, moonq_guard guard) {
    if (config) {
        config->host.guard = guard;
    }
}

void moonq_config_require_local_tasks(moonq_config *config) {
    if (config) {
        config->host.local_tasks_only = true;
    }
}

void moonq_config_skip_scripts(moonq_config *config) {
    if (config) {
        config->host.skips_scripts = true;
    }
}

void moonq_config_skip_store(moonq_config *config) {
    if (config) {
        config->host.skips_store = true;
    }
}

void moonq_config_skip_schedules(moonq_config *config) {
    if (config) {
        config->host.skips_schedules = true;
    }
}

void moonq_config_skip_server(moonq_config *config) {
    if (config) {
        config->host.skips_server = true;
    }
}

void moonq_config_use_test_clock(moonq_config *config, int64_t start_ns) {
    if (config) {
        /* A job's times use 0 for "not yet". */
        config->host.test_clock_start_ns = start_ns > 0 ? start_ns : 1;
    }
}

void moonq_config_use_test_runner(moonq_config *config, int64_t start_ns) {
    moonq_config_use_test_clock(config, start_ns);
    if (config) {
        config->host.threadless = true;
        config->host.skips_store = true;
    }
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
