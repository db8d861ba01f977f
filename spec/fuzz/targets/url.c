/* The input is the value of `store`. It is only validated. */
#include "../fuzz.h"
#include "config/resolve.h"

#define PASSWORD "hunter2"

/* NULL if it is refused. */
static struct settings *read_url(struct slice url, moonq_error *error) {
    moonq_config config = {0};
    struct watch_list watch_list = {0};
    struct settings *settings = NULL;
    EXPECT(!config_add(&config, SOURCE_ASSIGNMENT, "store", url, NULL));
    moonq_code code = config_resolve(&config, &watch_list, &settings, error);
    EXPECT(code == MOONQ_OK || code == MOONQ_INVALID);
    watch_list_close(&watch_list);
    config_close(&config);
    return settings;
}

static void append_escaped(struct buffer *text, const char *part) {
    for (; part && *part; part++) {
        buffer_format(text, "%%%02x", (unsigned char)*part);
    }
}

static void spell(const char *scheme, const struct server_url *url, struct buffer *text) {
    buffer_format(text, "%s://", scheme);
    append_escaped(text, url->credentials.user);
    buffer_append_text(text, ":");
    append_escaped(text, url->credentials.password);
    buffer_append_text(text, "@");
    if (url->addresses[0].port == 0) {
        buffer_append_text(text, "/");
        append_escaped(text, url->addresses[0].host + 1);
        buffer_format(text, "?db=%d", (int)url->database);
        return;
    }
    for (size_t i = 0; i < url->address_count; i++) {
        const struct address *address = &url->addresses[i];
        buffer_append(text, ",", i > 0);
        buffer_format(text, strchr(address->host, ':') ? "[%s]:%d" : "%s:%d", address->host, address->port);
    }
    buffer_append(text, "/", url->master != NULL);
    append_escaped(text, url->master);
    if (url->database > 0) {
        buffer_format(text, "/%d", (int)url->database);
    }
}

static void expect_same_url(const struct server_url *one, const struct server_url *other) {
    EXPECT(fuzz_same_text(one->credentials.user, other->credentials.user));
    EXPECT(fuzz_same_text(one->credentials.password, other->credentials.password));
    EXPECT(fuzz_same_text(one->master, other->master) && one->database == other->database);
    EXPECT(one->is_secure == other->is_secure && one->is_cluster == other->is_cluster);
    EXPECT(one->address_count == other->address_count);
    for (size_t i = 0; i < one->address_count; i++) {
        EXPECT(fuzz_same_text(one->addresses[i].host, other->addresses[i].host));
        EXPECT(one->addresses[i].port == other->addresses[i].port);
    }
}

static void expect_round_trip(const struct store_settings *store) {
    struct buffer text = {0};
    moonq_error error;
    spell(store->kind.name, &store->url, &text);
    struct settings *again = read_url(buffer_slice(&text), &error);
    EXPECT_OF(buffer_slice(&text), again);
    expect_same_url(&store->url, &again->store.url);
    settings_free(again);
    buffer_free(&text);
}

FUZZ_TARGET(url) {
    moonq_error error;
    struct settings *settings = read_url(input, &error);
    if (!settings) {
        struct slice scheme = fuzz_take_until(&input, ':');
        fuzz_expect_message(error.message);
        EXPECT_OF(slice_of(error.message),
                  !strstr(error.message, PASSWORD) || fuzz_contains(scheme, slice_of(PASSWORD)));
    } else if (settings->store.url.text) {
        EXPECT(settings->store.url.address_count > 0);
        expect_round_trip(&settings->store);
    }
    settings_free(settings);
}
