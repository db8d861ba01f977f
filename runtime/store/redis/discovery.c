/* Asking sentinels, or the nodes of a Cluster, which server to use. */
#include "base/text.h"
#include "store/redis/state.h"

#include <stdio.h>

static const int64_t SENTINEL_RETRY_NS = 10 * MOONQ_SECOND;
enum { MOST_NODES = 64 };

static size_t count_nodes(const struct redis_store *store) {
    return store->nodes.size / sizeof(struct node);
}

static struct node node_at(const struct redis_store *store, size_t index) {
    return ((const struct node *)store->nodes.data)[index % count_nodes(store)];
}

static struct node node_named(const char *host, int64_t port) {
    struct node node = {.port = (int)port};
    snprintf(node.host, sizeof node.host, "%s", host);
    return node;
}

bool discovery_open(struct redis_store *store) {
    const struct server_url *url = &store->settings->url;
    for (size_t i = 0; i < url->address_count; i++) {
        struct node node = node_named(url->addresses[i].host, url->addresses[i].port);
        buffer_append(&store->nodes, &node, sizeof node);
    }
    return !store->nodes.failed;
}

static bool is_port(int64_t number) {
    return number > 0 && number <= UINT16_MAX;
}

/* ---- Sentinel ---- */

static bool read_master(struct redis_store *store, const struct connection *sentinel, const redisReply *reply,
                        struct node *master) {
    struct slice host = reply_text(reply_item(reply, 0));
    int64_t port = digits_of(reply_text(reply_item(reply, 1)));
    if (reply->type == REDIS_REPLY_NIL) {
        return connection_blame(store, sentinel, MOONQ_INVALID, "knows no master named %s",
                                quote(store->settings->url.master).text);
    }
    if (reply_is_error(reply, "ERR unknown")) {
        return connection_blame(store, sentinel, MOONQ_INVALID, "is not a sentinel");
    }
    if (reply_is_error(reply, "NOAUTH")) {
        return connection_blame(store, sentinel, MOONQ_INVALID, "is a sentinel that wants store.sentinel_password");
    }
    if (host.size == 0 || !is_port(port)) {
        return connection_blame_reply(store, sentinel, reply);
    }
    *master = node_named(host.data, port);
    return true;
}

static bool ask_sentinel(struct redis_store *store, struct connection *sentinel, struct node *master) {
    connection_say(sentinel,
                   (const char *[]){"SENTINEL", "get-master-addr-by-name", store->settings->url.master, NULL});
    redisReply *reply = connection_await(store, sentinel);
    bool is_found = reply && read_master(store, sentinel, reply, master);
    reply_free(reply);
    return is_found;
}

/* ---- Cluster ---- */

static int64_t integer_in(const redisReply *reply) {
    return reply && reply->type == REDIS_REPLY_INTEGER ? reply->integer : -1;
}

/* So that a process outlives the nodes that its URL names. */
static void remember(struct redis_store *store, const struct node *node) {
    for (size_t i = 0; i < count_nodes(store); i++) {
        if (is_same_node((const struct node *)store->nodes.data + i, node)) {
            return;
        }
    }
    if (count_nodes(store) < MOST_NODES) {
        buffer_append(&store->nodes, node, sizeof *node);
    }
}

static bool read_slots(struct redis_store *store, const struct connection *guide, const redisReply *ranges,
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
        struct node node = node_named(host.size > 0 ? host.data : guide->node.host, port);
        remember(store, &node);
        if (integer_in(reply_item(range, FIRST_SLOT)) <= slot && slot <= integer_in(reply_item(range, LAST_SLOT))) {
            *owner = node;
            is_found = true;
        }
    }
    return is_found ||
           connection_blame(store, guide, MOONQ_UNAVAILABLE, "knows no node that serves slot %d", (int)slot);
}

static bool ask_cluster(struct redis_store *store, struct connection *guide, const struct shard *shard,
                        struct node *owner) {
    connection_say(guide, (const char *[]){"CLUSTER", "KEYSLOT", shard->keys, NULL});
    connection_say(guide, (const char *[]){"CLUSTER", "SLOTS", NULL});
    redisReply *slot = connection_await(store, guide);
    redisReply *ranges = slot ? connection_await(store, guide) : NULL;
    bool is_found = false;
    if (ranges && ranges->type == REDIS_REPLY_ERROR && strstr(ranges->str, "cluster support disabled")) {
        connection_blame(store, guide, MOONQ_INVALID, "is not part of a Cluster; begin the URL with redis://");
    } else if (ranges && (slot->type != REDIS_REPLY_INTEGER || ranges->type != REDIS_REPLY_ARRAY)) {
        connection_blame_reply(store, guide, slot->type != REDIS_REPLY_INTEGER ? slot : ranges);
    } else if (ranges) {
        is_found = read_slots(store, guide, ranges, slot->integer, owner);
    }
    reply_free(slot);
    reply_free(ranges);
    return is_found;
}

/* ---- Either ---- */

static bool ask(struct redis_store *store, struct node node, const struct shard *shard, struct node *found) {
    struct connection guide = {0};
    bool is_found =
        handshake_greet(store, &guide, &node,
                        is_cluster(store) ? settings_credentials(store->settings) : store->settings->sentinel) &&
        (is_cluster(store) ? ask_cluster(store, &guide, shard, found) : ask_sentinel(store, &guide, found));
    if (is_found && !is_cluster(store)) {
        connection_close(&store->sentinel);
        store->sentinel = guide;
        connection_say(&store->sentinel, (const char *[]){"SUBSCRIBE", "+promoted-slave", "+switch-master", NULL});
    } else {
        connection_close(&guide);
    }
    return is_found;
}

/* The next search begins with another, in case this one's answer is out of date. A refusal says more than silence. */
bool discovery_locate(struct redis_store *store, struct shard *shard, struct node *node) {
    if (!is_cluster(store) && !store->settings->url.master) {
        *node = node_at(store, 0);
        return true;
    }
    bool has_moved = shard->has_moved;
    shard->has_moved = false;
    if (has_moved && ask(store, shard->commands.node, shard, node)) {
        return true;
    }
    moonq_error refusal = {MOONQ_OK};
    for (size_t left = count_nodes(store); left > 0; left--) {
        if (ask(store, node_at(store, store->next_node), shard, node)) {
            store->next_node += shard->failures > 0;
            return true;
        }
        store->next_node++;
        refusal = store->trouble.code == MOONQ_INVALID ? store->trouble : refusal;
    }
    store->trouble = refusal.code ? refusal : store->trouble;
    return false;
}

/* A sentinel that refuses the subscription is asked from time to time, like one that has gone. */
static bool has_word_from_sentinel(struct redis_store *store) {
    bool has_word = false;
    for (redisReply *reply; store->sentinel.conn && (reply = connection_take(&store->sentinel));) {
        has_word |= slice_equals(reply_text(reply_item(reply, 0)), "message");
        if (reply->type == REDIS_REPLY_ERROR) {
            connection_close(&store->sentinel);
        }
        reply_free(reply);
    }
    return has_word || (!connection_is_open(&store->sentinel) && os_monotonic_ns() >= store->next_sentinel_ns);
}

bool discovery_has_switched(struct redis_store *store, struct shard *shard) {
    if (!store->settings->url.master || !has_word_from_sentinel(store)) {
        return false;
    }
    struct node master = {0};
    store->next_sentinel_ns = os_monotonic_ns() + SENTINEL_RETRY_NS;
    return discovery_locate(store, shard, &master) && !is_same_node(&master, &shard->commands.node);
}
