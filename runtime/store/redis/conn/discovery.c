/* Asking sentinels, or the nodes of a Cluster, which server to use. */
#include "base/text.h"
#include "store/redis/conn/endpoint.h"

#include <stdio.h>

static const int64_t SENTINEL_RETRY_NS = 10 * MOONQ_SECOND;
enum { MAX_NODES = 64, PORT_DIGITS = 5 };

static size_t count_nodes(const struct client *client) {
    return client->nodes.size / sizeof(struct node);
}

static struct node node_at(const struct client *client, size_t index) {
    return ((const struct node *)client->nodes.data)[index % count_nodes(client)];
}

static struct node node_named(const char *host, int64_t port) {
    struct node node = {.port = (int)port};
    snprintf(node.host, sizeof node.host, "%s", host);
    return node;
}

bool discovery_open(struct client *client) {
    const struct server_url *url = &client->settings->url;
    for (size_t i = 0; i < url->address_count; i++) {
        struct node node = node_named(url->addresses[i].host, url->addresses[i].port);
        buffer_append(&client->nodes, &node, sizeof node);
    }
    return !client->nodes.failed;
}

static bool is_port(int64_t number) {
    return number > 0 && number <= UINT16_MAX;
}

/* ---- Sentinel ---- */

static bool read_master(struct client *client, const struct connection *sentinel, const redisReply *reply,
                        struct node *master) {
    struct slice host = reply_text(reply_item(reply, 0));
    struct slice port_text = reply_text(reply_item(reply, 1));
    const char *digits = port_text.data ? port_text.data : "";
    int port = text_take_number(&digits, PORT_DIGITS);
    if (reply->type == REDIS_REPLY_NIL) {
        return connection_fail(client, sentinel, MOONQ_INVALID, "knows no master named %s",
                               quote(client->settings->url.master).text);
    }
    if (reply_is_error(reply, "ERR unknown")) {
        return connection_fail(client, sentinel, MOONQ_INVALID, "is not a sentinel");
    }
    if (reply_is_error(reply, "NOAUTH")) {
        return connection_fail(client, sentinel, MOONQ_INVALID, "is a sentinel that wants store.sentinel_password");
    }
    if (host.size == 0 || !is_port(port) || *digits) {
        return connection_fail_reply(client, sentinel, reply);
    }
    *master = node_named(host.data, port);
    return true;
}

static bool ask_sentinel(struct client *client, struct connection *sentinel, struct node *master) {
    redisReply *reply = connection_ask(
        client, sentinel, (const char *[]){"SENTINEL", "get-master-addr-by-name", client->settings->url.master, NULL});
    bool is_found = reply && read_master(client, sentinel, reply, master);
    freeReplyObject(reply);
    return is_found;
}

/* ---- Cluster ---- */

static int64_t integer_in(const redisReply *reply) {
    return reply && reply->type == REDIS_REPLY_INTEGER ? reply->integer : -1;
}

/* Known nodes are kept, so that a process outlives the nodes that its URL names. */
static void remember(struct client *client, const struct node *node) {
    for (size_t i = 0; i < count_nodes(client); i++) {
        if (is_same_node((const struct node *)client->nodes.data + i, node)) {
            return;
        }
    }
    if (count_nodes(client) < MAX_NODES) {
        buffer_append(&client->nodes, node, sizeof *node);
    }
}

static bool read_slots(struct client *client, const struct connection *connection, const redisReply *ranges,
                       int64_t slot, struct node *owner) {
    enum { FIRST_SLOT, LAST_SLOT, MASTER };
    bool is_found = false;
    const redisReply *range;
    for (size_t i = 0; (range = reply_item(ranges, i)); i++) {
        struct slice host = reply_text(reply_item(reply_item(range, MASTER), 0));
        int64_t port = integer_in(reply_item(reply_item(range, MASTER), 1));
        if (!is_port(port)) {
            continue;
        }
        struct node node = node_named(host.size > 0 ? host.data : connection->node.host, port);
        remember(client, &node);
        if (integer_in(reply_item(range, FIRST_SLOT)) <= slot && slot <= integer_in(reply_item(range, LAST_SLOT))) {
            *owner = node;
            is_found = true;
        }
    }
    return is_found ||
           connection_fail(client, connection, MOONQ_UNAVAILABLE, "knows no node that serves slot %d", (int)slot);
}

static bool ask_cluster(struct client *client, struct connection *connection, const struct endpoint *endpoint,
                        struct node *owner) {
    connection_send_texts(connection, (const char *[]){"CLUSTER", "KEYSLOT", endpoint->prefix, NULL});
    connection_send_texts(connection, (const char *[]){"CLUSTER", "SLOTS", NULL});
    redisReply *slot = connection_await(client, connection);
    redisReply *ranges = slot ? connection_await(client, connection) : NULL;
    bool is_found = false;
    if (ranges && ranges->type == REDIS_REPLY_ERROR && strstr(ranges->str, "cluster support disabled")) {
        connection_fail(client, connection, MOONQ_INVALID, "is not part of a Cluster; begin the URL with redis://");
    } else if (ranges && (slot->type != REDIS_REPLY_INTEGER || ranges->type != REDIS_REPLY_ARRAY)) {
        connection_fail_reply(client, connection, slot->type != REDIS_REPLY_INTEGER ? slot : ranges);
    } else if (ranges) {
        is_found = read_slots(client, connection, ranges, slot->integer, owner);
    }
    freeReplyObject(slot);
    freeReplyObject(ranges);
    return is_found;
}

/* ---- Sentinel or Cluster ---- */

static bool ask(struct client *client, struct node node, const struct endpoint *endpoint, struct node *found) {
    struct connection connection = {0};
    bool is_found = handshake_log_in(client, &connection, &node,
                                     client->settings->url.is_cluster ? settings_credentials(client->settings)
                                                                      : client->settings->sentinel) &&
                    (client->settings->url.is_cluster ? ask_cluster(client, &connection, endpoint, found)
                                                      : ask_sentinel(client, &connection, found));
    if (is_found && !client->settings->url.is_cluster) {
        connection_close(&client->sentinel);
        client->sentinel = connection;
        connection_send_texts(&client->sentinel,
                              (const char *[]){"SUBSCRIBE", "+promoted-slave", "+switch-master", NULL});
    } else {
        connection_close(&connection);
    }
    return is_found;
}

/* After a failure, the next search begins with another node, in case this one's answer is out of date. If no node
 * answers, an explicit refusal is reported in preference to silence. */
bool discovery_locate(struct client *client, struct endpoint *endpoint, struct node *node) {
    if (!client->settings->url.is_cluster && !client->settings->url.master) {
        *node = node_at(client, 0);
        return true;
    }
    bool has_moved = endpoint->has_moved;
    endpoint->has_moved = false;
    if (has_moved && ask(client, endpoint->commands.node, endpoint, node)) {
        return true;
    }
    moonq_error refusal = {MOONQ_OK};
    for (size_t left = count_nodes(client); left > 0; left--) {
        if (ask(client, node_at(client, client->next_node), endpoint, node)) {
            client->next_node += endpoint->failures > 0;
            return true;
        }
        client->next_node++;
        refusal = client->error.code == MOONQ_INVALID ? client->error : refusal;
    }
    client->error = refusal.code ? refusal : client->error;
    return false;
}

/* Whether to ask for the master again. Without a subscription to a sentinel, that is done from time to time. */
static bool should_ask_sentinel(struct client *client) {
    bool has_message = false;
    for (redisReply *reply; client->sentinel.conn && (reply = connection_take(&client->sentinel));) {
        has_message |= slice_equals(reply_text(reply_item(reply, 0)), "message");
        if (reply->type == REDIS_REPLY_ERROR) {
            connection_close(&client->sentinel);
        }
        freeReplyObject(reply);
    }
    return has_message || (!connection_is_open(&client->sentinel) && os_monotonic_ns() >= client->next_sentinel_ns);
}

bool discovery_has_switched(struct client *client, struct endpoint *endpoint) {
    if (!client->settings->url.master || !should_ask_sentinel(client)) {
        return false;
    }
    struct node master = {0};
    client->next_sentinel_ns = os_monotonic_ns() + SENTINEL_RETRY_NS;
    return discovery_locate(client, endpoint, &master) && !is_same_node(&master, &endpoint->commands.node);
}
