/* Logging in on a new connection, and checking the server. */
#include "store/redis/conn/endpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_VERSION = 7 };

/* An error for AUTH may repeat the password, so only the errors that are known not to are quoted. */
static bool check_login(struct client *client, const struct connection *connection, const redisReply *reply) {
    if (reply->type == REDIS_REPLY_STATUS) {
        return true;
    }
    if (reply->type != REDIS_REPLY_ERROR || reply_is_error(reply, "ERR max number") ||
        reply_is_error(reply, "DENIED")) {
        return connection_fail_reply(client, connection, reply);
    }
    bool has_none = strstr(reply->str, "without any password configured") || strstr(reply->str, "no password is set");
    return connection_fail(client, connection, MOONQ_INVALID, "%s",
                           has_none ? "has no password, but one was given"
                                    : "does not accept the user or the password");
}

bool handshake_log_in(struct client *client, struct connection *connection, const struct node *node,
                      struct credentials credentials) {
    if (!connection_connect(client, connection, node)) {
        return false;
    }
    if (!credentials.user && !credentials.password) {
        return true;
    }
    const char *with_user[] = {"AUTH", credentials.user, credentials.password ? credentials.password : "", NULL};
    const char *without_user[] = {"AUTH", credentials.password, NULL};
    redisReply *reply = connection_ask(client, connection, credentials.user ? with_user : without_user);
    bool is_in = reply && check_login(client, connection, reply);
    freeReplyObject(reply);
    return is_in;
}

static bool choose_database(struct client *client, struct connection *connection) {
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, client->settings->url.database);
    redisReply *reply = connection_ask(client, connection, (const char *[]){"SELECT", number, NULL});
    bool is_chosen = reply && (reply->type == REDIS_REPLY_STATUS || connection_fail_reply(client, connection, reply));
    freeReplyObject(reply);
    return is_chosen;
}

/* A value from INFO. */
struct info_value {
    char text[40];
};

/* Empty if the server does not tell. */
static struct info_value find_value(const char *info, const char *name) {
    struct info_value info_value = {""};
    char label[40];
    snprintf(label, sizeof label, "\n%s:", name);
    const char *line = strstr(info, label);
    if (line) {
        const char *value = line + strlen(label);
        snprintf(info_value.text, sizeof info_value.text, "%.*s", (int)strcspn(value, "\r\n"), value);
    }
    return info_value;
}

static bool says(const char *info, const char *name, const char *value) {
    return strcmp(find_value(info, name).text, value) == 0;
}

static const char *find_wrong_scheme(const struct client *client, const char *info) {
    if (says(info, "redis_mode", "sentinel") || says(info, "server_mode", "sentinel")) {
        return "is a sentinel; begin the URL with redis+sentinel://";
    }
    if (says(info, "cluster_enabled", client->settings->url.is_cluster ? "0" : "1")) {
        return client->settings->url.is_cluster ? "is not part of a Cluster; begin the URL with redis://"
                                                : "is part of a Cluster; begin the URL with redis+cluster://";
    }
    return NULL;
}

static bool check_info(struct client *client, const struct connection *connection, const char *info) {
    struct info_value version = find_value(info, "redis_version");
    struct info_value policy = find_value(info, "maxmemory_policy");
    if (version.text[0] && strtol(version.text, NULL, 10) < OLDEST_VERSION) {
        return connection_fail(client, connection, MOONQ_INVALID,
                               "is too old: it is version %s, and moonq needs %d.0 or later", version.text,
                               OLDEST_VERSION);
    }
    if (find_wrong_scheme(client, info)) {
        return connection_fail(client, connection, MOONQ_INVALID, "%s", find_wrong_scheme(client, info));
    }
    if (strstr(policy.text, "allkeys-")) {
        return connection_fail(client, connection, MOONQ_INVALID,
                               "could evict jobs, because its maxmemory-policy is %s; set that to noeviction",
                               policy.text);
    }
    if (says(info, "role", "slave")) {
        return connection_fail(client, connection, MOONQ_UNAVAILABLE, "is a replica, which takes no writes");
    }
    if (says(info, "aof_enabled", "0") && !client->has_warned) {
        connection_fail(client, connection, MOONQ_OK,
                        "has no append-only file, so it loses jobs if it crashes; set appendonly to yes");
        io_thread_log(client->io, MOONQ_LOG_WARN, "%s", client->error.message);
        client->has_warned = true;
    }
    return true;
}

/* A managed server may hide CONFIG, and some hide INFO too. Such a server is taken on trust. */
bool handshake_check_server(struct client *client, struct connection *connection) {
    redisReply *reply = connection_ask(client, connection, (const char *[]){"INFO", NULL});
    bool is_fit = reply != NULL;
    connection->maxmemory = 0;
    if (reply && reply->type == REDIS_REPLY_STRING) {
        connection->maxmemory = strtoll(find_value(reply->str, "maxmemory").text, NULL, 10);
        is_fit = check_info(client, connection, reply->str);
    } else if (reply && !reply_is_error(reply, "NOPERM") && !reply_is_error(reply, "ERR unknown")) {
        is_fit = connection_fail_reply(client, connection, reply);
    }
    freeReplyObject(reply);
    return is_fit && (client->settings->url.database == 0 || choose_database(client, connection));
}
