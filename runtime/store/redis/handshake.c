/* What is said on a new connection. */
#include "store/redis/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_VERSION = 7 };

/* An error for AUTH may repeat its arguments, so only those that are known not to are quoted. */
static bool check_login(struct redis_store *store, const struct connection *connection, const redisReply *reply) {
    if (reply->type == REDIS_REPLY_STATUS) {
        return true;
    }
    if (reply->type != REDIS_REPLY_ERROR || reply_is_error(reply, "ERR max number") ||
        reply_is_error(reply, "DENIED")) {
        return connection_blame_reply(store, connection, reply);
    }
    bool has_none = strstr(reply->str, "without any password configured") || strstr(reply->str, "no password is set");
    return connection_blame(store, connection, MOONQ_INVALID, "%s",
                            has_none ? "has no password, but one was given"
                                     : "does not accept the user or the password");
}

bool handshake_greet(struct redis_store *store, struct connection *connection, const struct node *node,
                     struct credentials credentials) {
    if (!connection_dial(store, connection, node)) {
        return false;
    }
    if (credentials.user) {
        const char *password = credentials.password ? credentials.password : "";
        connection_say(connection, (const char *[]){"AUTH", credentials.user, password, NULL});
    } else if (credentials.password) {
        connection_say(connection, (const char *[]){"AUTH", credentials.password, NULL});
    } else {
        return true;
    }
    redisReply *reply = connection_await(store, connection);
    bool is_in = reply && check_login(store, connection, reply);
    reply_free(reply);
    return is_in;
}

static bool choose_database(struct redis_store *store, struct connection *connection) {
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, store->settings->url.database);
    connection_say(connection, (const char *[]){"SELECT", number, NULL});
    redisReply *reply = connection_await(store, connection);
    bool is_chosen = reply && (reply->type == REDIS_REPLY_STATUS || connection_blame_reply(store, connection, reply));
    reply_free(reply);
    return is_chosen;
}

/* A line of INFO. */
struct fact {
    char text[40];
};

/* Empty if the server does not tell. */
static struct fact find_fact(const char *info, const char *name) {
    struct fact fact = {""};
    char label[40];
    snprintf(label, sizeof label, "\n%s:", name);
    const char *line = strstr(info, label);
    if (line) {
        const char *value = line + strlen(label);
        snprintf(fact.text, sizeof fact.text, "%.*s", (int)strcspn(value, "\r\n"), value);
    }
    return fact;
}

static bool says(const char *info, const char *name, const char *value) {
    return strcmp(find_fact(info, name).text, value) == 0;
}

static const char *find_wrong_scheme(const struct redis_store *store, const char *info) {
    if (says(info, "redis_mode", "sentinel") || says(info, "server_mode", "sentinel")) {
        return "is a sentinel; begin the URL with redis+sentinel://";
    }
    if (says(info, "cluster_enabled", is_cluster(store) ? "0" : "1")) {
        return is_cluster(store) ? "is not part of a Cluster; begin the URL with redis://"
                                 : "is part of a Cluster; begin the URL with redis+cluster://";
    }
    return NULL;
}

static bool judge(struct redis_store *store, const struct connection *connection, const char *info) {
    struct fact version = find_fact(info, "redis_version");
    struct fact policy = find_fact(info, "maxmemory_policy");
    if (version.text[0] && strtol(version.text, NULL, 10) < OLDEST_VERSION) {
        return connection_blame(store, connection, MOONQ_INVALID,
                                "is too old: it is version %s, and moonq needs %d.0 or later", version.text,
                                OLDEST_VERSION);
    }
    if (find_wrong_scheme(store, info)) {
        return connection_blame(store, connection, MOONQ_INVALID, "%s", find_wrong_scheme(store, info));
    }
    if (strstr(policy.text, "allkeys-")) {
        return connection_blame(store, connection, MOONQ_INVALID,
                                "could evict jobs, because its maxmemory-policy is %s; set that to noeviction",
                                policy.text);
    }
    if (says(info, "role", "slave")) {
        return connection_blame(store, connection, MOONQ_UNAVAILABLE, "is a replica, which takes no writes");
    }
    if (says(info, "aof_enabled", "0") && !store->has_warned) {
        connection_blame(store, connection, MOONQ_OK,
                         "has no append-only file, so it loses jobs if it crashes; set appendonly to yes");
        io_thread_log(&store->io, MOONQ_LOG_WARN, "%s", store->trouble.message);
        store->has_warned = true;
    }
    return true;
}

/* A managed server may hide CONFIG, and some hide INFO too. Those are taken on trust. */
bool handshake_inspect(struct redis_store *store, struct connection *connection) {
    connection_say(connection, (const char *[]){"INFO", NULL});
    redisReply *reply = connection_await(store, connection);
    bool is_fit = reply != NULL;
    connection->maxmemory = 0;
    if (reply && reply->type == REDIS_REPLY_STRING) {
        connection->maxmemory = strtoll(find_fact(reply->str, "maxmemory").text, NULL, 10);
        is_fit = judge(store, connection, reply->str);
    } else if (reply && !reply_is_error(reply, "NOPERM") && !reply_is_error(reply, "ERR unknown")) {
        is_fit = connection_blame_reply(store, connection, reply);
    }
    reply_free(reply);
    return is_fit && (store->settings->url.database == 0 || choose_database(store, connection));
}
