#include "store/redis/conn/endpoint.h"

static const int64_t SUBSCRIBING_AGAIN_NS = MOONQ_SECOND;

/* Redis 8 refuses subscriptions at its maxmemory, which is just when the queue must drain. */
static void begin_polling(struct client *client, struct endpoint *endpoint, const redisReply *refusal) {
    if (endpoint->resubscribe_ns == 0) {
        connection_fail_reply(client, &endpoint->subscription, refusal);
        io_thread_log(client->io, MOONQ_LOG_WARN, "polling until a subscription is allowed: %s", client->error.message);
        client->error.code = MOONQ_OK;
    }
    connection_close(&endpoint->subscription);
    endpoint->resubscribe_ns = os_monotonic_ns() + SUBSCRIBING_AGAIN_NS;
    endpoint->next_poll_ns = 0;
}

static bool take_subscription(struct client *client, struct endpoint *endpoint, const redisReply *reply) {
    endpoint->has_moved = reply_is_error(reply, "MOVED ");
    if (reply->type == REDIS_REPLY_ERROR && !endpoint->has_moved) {
        begin_polling(client, endpoint, reply);
        return true;
    }
    if (reply->type != REDIS_REPLY_ARRAY) {
        return connection_fail_reply(client, &endpoint->subscription, reply);
    }
    conn_set_timeout(endpoint->subscription.conn, client_timeout_ns(client));
    endpoint->next_poll_ns = client->io->setup.clock->manual ? endpoint->next_poll_ns : 0;
    endpoint->resubscribe_ns = 0;
    return true;
}

bool endpoint_subscribe(struct client *client, struct endpoint *endpoint) {
    struct connection *subscription = &endpoint->subscription;
    if (!endpoint->wants_wakeups || subscription->conn || os_monotonic_ns() < endpoint->resubscribe_ns) {
        return true;
    }
    if (!handshake_log_in(client, subscription, &endpoint->commands.node, settings_credentials(client->settings))) {
        return false;
    }
    struct buffer channel = {0};
    buffer_format(&channel, "%s1:bell:%s", endpoint->prefix, client->process);
    const char *words[] = {client->settings->url.is_cluster ? "SSUBSCRIBE" : "SUBSCRIBE", buffer_text(&channel), NULL};
    if (!words[1]) {
        buffer_free(&channel);
        return client_no_memory(client);
    }
    redisReply *reply = connection_ask(client, subscription, words);
    buffer_free(&channel);
    bool succeeded = reply && take_subscription(client, endpoint, reply);
    freeReplyObject(reply);
    return succeeded;
}

void endpoint_disconnect(struct endpoint *endpoint) {
    endpoint->may_have_missed_work |= endpoint->subscription.conn != NULL;
    endpoint->next_poll_ns = endpoint->subscription.conn ? 0 : endpoint->next_poll_ns;
    connection_close(&endpoint->commands);
    connection_close(&endpoint->subscription);
}

bool endpoint_connect(struct client *client, struct endpoint *endpoint) {
    struct node node;
    return discovery_locate(client, endpoint, &node) &&
           handshake_log_in(client, &endpoint->commands, &node, settings_credentials(client->settings)) &&
           handshake_check_server(client, &endpoint->commands);
}

void endpoint_drop_stale(struct client *client, struct endpoint *endpoint) {
    if (!connection_is_open(&endpoint->commands) ||
        (endpoint->subscription.conn && !connection_is_open(&endpoint->subscription)) ||
        probes_is_silent(client, &endpoint->commands.node) || discovery_has_switched(client, endpoint)) {
        endpoint_disconnect(endpoint);
    }
}
