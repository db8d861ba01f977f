/* The key `store`. */
#include "base/text.h"
#include "config/environment.h"
#include "config/schema.h"

enum scheme { SCHEME_MEMORY, SCHEME_SQLITE };

static const char *const SCHEMES[] = {"memory",     "sqlite",         "redis",         "rediss",
                                      "redis+unix", "redis+sentinel", "redis+cluster", "rocketmq"};

static const char URL_FORMS[] = "sqlite:, redis:// (also for Valkey), rediss://, redis+unix://, redis+sentinel://, "
                                "redis+cluster:// or rocketmq://, and tls: true beside it adds TLS to any";

/* `rest` follows the scheme. Other libraries have taught people to put two slashes there. */
static moonq_code read_database_path(struct reader *reader, const struct node *node, struct slice rest,
                                     const char **path) {
    bool is_text = strlen(rest.data) == rest.size;
    const char *name = rest.data + (strncmp(rest.data, "://", 3) == 0 ? 3 : rest.size > 0);
    if (rest.data[0] != ':' || *name == '\0' || !is_text) {
        return reader_fail(reader, node, "name a file, as in sqlite:jobs.db");
    }
    if (*name == ' ') {
        return reader_fail(reader, node, "leave out the space after the colon, as in sqlite:jobs.db");
    }
    if (strncmp(name, "~/", 2) == 0) {
        return reader_fail(reader, node, "only a shell knows ~; write ${HOME} in its place");
    }
    if (strcmp(name, ":memory:") == 0) {
        return reader_fail(reader, node, "to keep jobs in memory, write memory alone");
    }
    return resolve_path(reader, name, path);
}

static bool looks_like_file(struct slice url) {
    const char *dot = strrchr(url.data, '.');
    const char *ending = dot ? dot : "";
    bool is_database = text_take(&ending, ".db") || text_take(&ending, ".sqlite");
    return !strpbrk(url.data, ":@=") && (is_database || strchr(url.data, '/'));
}

/* Only the scheme is shown, because the rest may hold a password. */
static moonq_code refuse_scheme(struct reader *reader, const struct node *node, struct slice url, struct slice scheme) {
    bool is_hidden = environment_applies(reader, node);
    if (looks_like_file(url)) {
        struct buffer meant = {0};
        buffer_format(&meant, "sqlite:%s", node->text.data ? node->text.data : url.data);
        struct quoted shown = text_quote(buffer_slice(&meant));
        buffer_free(&meant);
        return reader_fail(reader, node, "a file needs its kind of store before it; did you mean %s?", shown.text);
    }
    struct suggestion suggestion = {.wanted = scheme};
    for (size_t i = 0; i < sizeof SCHEMES / sizeof *SCHEMES; i++) {
        suggestion_offer(&suggestion, SCHEMES[i]);
    }
    struct slice shown = is_hidden ? (struct slice){node->text.data, strcspn(node->text.data, SCHEME_ENDINGS)} : scheme;
    if (suggestion.nearest && scheme.size == url.size) {
        return reader_fail(reader, node, "unknown kind of store %s%s", text_quote(shown).text,
                           suggestion_phrase(&suggestion).text);
    }
    return reader_fail(reader, node, "unknown kind of store %s; a URL begins with %s", text_quote(shown).text,
                       URL_FORMS);
}

static moonq_code read_url(struct reader *reader, const struct node *node, void *target) {
    struct store_settings *store = target;
    struct slice url;
    moonq_code code = read_text(reader, node, &url);
    if (code) {
        return code;
    }
    struct slice scheme = {url.data, strcspn(url.data, SCHEME_ENDINGS)};
    struct slice rest = {url.data + scheme.size, url.size - scheme.size};
    const struct custom_store *outside = settings_find_store(&reader->settings->host, scheme);
    if (outside) {
        store->kind = (struct reference){outside->scheme, reader_place(reader, node)};
        store->url = (struct server_url){url.data};
        return store->kind.place ? MOONQ_OK : error_no_memory(reader->error);
    }
    int choice = text_choose(scheme, SCHEMES, sizeof SCHEMES / sizeof *SCHEMES, "", NULL);
    if (choice < 0) {
        return refuse_scheme(reader, node, url, scheme);
    }
    if (choice == SCHEME_MEMORY && rest.size > 0) {
        return reader_fail(reader, node, "write memory, with nothing after it");
    }
    store->kind = (struct reference){SCHEMES[choice], reader_place(reader, node)};
    store->path = "";
    store->url = (struct server_url){0};
    if (!store->kind.place) {
        return error_no_memory(reader->error);
    }
    if (choice > SCHEME_SQLITE) {
        return read_server_url(reader, node, url, &store->url);
    }
    return choice == SCHEME_SQLITE ? read_database_path(reader, node, rest, &store->path) : MOONQ_OK;
}

static moonq_code read_sync(struct reader *reader, const struct node *node, void *target) {
    static const char *const MODES[] = {"full", "normal"};
    int mode = 0;
    moonq_code code = read_choice(reader, node, MODES, 2, &mode);
    *(bool *)target = mode == 0;
    return code;
}

/* Empty text is none, as from an environment variable that is set to nothing. */
static moonq_code read_optional(struct reader *reader, const struct node *node, void *target) {
    struct slice text = slice_of("");
    moonq_code code = node->kind == NODE_NULL ? MOONQ_OK : read_text(reader, node, &text);
    if (!code && strlen(text.data) != text.size) {
        return reader_fail(reader, node, "it contains a NUL byte");
    }
    *(const char **)target = code || text.size == 0 ? NULL : text.data;
    return code;
}

static moonq_code read_file_name(struct reader *reader, const struct node *node, void *target) {
    const char **path = target;
    moonq_code code = read_optional(reader, node, path);
    return code || !*path ? code : resolve_path(reader, *path, path);
}

/* A brace would change which part of a key decides its node. */
static moonq_code read_prefix(struct reader *reader, const struct node *node, void *target) {
    moonq_code code = read_name(reader, node, target);
    return !code && strpbrk(*(const char **)target, "{}") ? reader_refuse(reader, node, "contains a brace") : code;
}

static moonq_code read_tls(struct reader *reader, const struct node *node, void *target) {
    static const struct field FIELDS[] = {
        {"ca_file", read_file_name, offsetof(struct tls_settings, ca_file)},
        {"certificate_file", read_file_name, offsetof(struct tls_settings, certificate_file)},
        {"key_file", read_file_name, offsetof(struct tls_settings, key_file)},
        {"server_name", read_optional, offsetof(struct tls_settings, server_name)},
        {NULL},
    };
    int64_t is_on = true;
    moonq_code code = node->kind == NODE_MAP ? read_fields(reader, node, reader->field->key, NULL, FIELDS, target)
                                             : read_boolean(reader, node, &is_on);
    ((struct tls_settings *)target)->is_on = is_on;
    return code;
}

moonq_code read_store(struct reader *reader, const struct node *node, void *target) {
    static const struct field FIELDS[] = {
        {"url", read_url},
        {"timeout", read_duration, offsetof(struct store_settings, timeout_ns), 1, NEVER},
        {"outbox", read_integer, offsetof(struct store_settings, outbox), 1, INT32_MAX},
        {"sync", read_sync, offsetof(struct store_settings, syncs_each_commit)},
        {"user", read_optional, offsetof(struct store_settings, credentials.user)},
        {"password", read_optional, offsetof(struct store_settings, credentials.password)},
        {"sentinel_user", read_optional, offsetof(struct store_settings, sentinel.user)},
        {"sentinel_password", read_optional, offsetof(struct store_settings, sentinel.password)},
        {"tls", read_tls, offsetof(struct store_settings, tls)},
        {"prefix", read_prefix, offsetof(struct store_settings, prefix)},
        {"replicas", read_integer, offsetof(struct store_settings, replicas), 0, 100},
        {NULL},
    };
    return node->kind == NODE_MAP ? read_fields(reader, node, reader->field->key, NULL, FIELDS, target)
                                  : read_url(reader, node, target);
}
