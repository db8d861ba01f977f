/* The lowest layer of the Redis store: connections that speak the Redis protocol. hiredis only formats and parses it.
 *
 * Only the I/O thread uses this folder and those above it. In all of them, a function that fails with false or NULL has
 * described the failure in the client's `error`. Times are OS time. */
#ifndef MOONQ_STORE_REDIS_CONN_CONNECTION_H
#define MOONQ_STORE_REDIS_CONN_CONNECTION_H

#include "net/conn.h"
#include "store/io_thread.h"

#include <hiredis.h>

/* A server's address. */
struct node {
    char host[256];
    int port;
};

/* A zeroed connection is closed. */
struct connection {
    struct conn *conn;
    redisReader *reader;
    struct node node;
    int64_t maxmemory; /* the server's, in bytes, or 0 for none */
    /* After a call has timed out, calls wait at least this long, for a while. Both fields survive a reconnect. */
    int64_t longer_timeout_ns;
    int64_t longer_timeout_until_ns;
};

/* What all the connections of a store share. */
struct client {
    struct io_thread *io;
    const struct store_settings *settings;
    /* Runs the event loop for a moment, until `until_ns` at the latest. Returns false if the caller should give up,
     * because every request that it works for has timed out. */
    bool (*wait)(struct client *client, int64_t until_ns);
    struct loop *loop;
    struct tls *tls;
    char process[17]; /* this process's random id */
    bool has_several_shards;
    moonq_error error; /* of the last failure; MOONQ_INVALID if trying again is unlikely to help */
    bool has_warned;   /* that a server has no append-only file */

    struct buffer probes; /* one for each silent node; see connection.c */
    int64_t last_probe_took_ns;

    struct buffer nodes; /* of struct node: the sentinels, or the known nodes of a Cluster; see endpoint.c */
    size_t next_node;
    struct connection sentinel; /* subscribed to failovers */
    int64_t next_sentinel_ns;   /* when to ask for the master again, while `sentinel` is closed */
};

static inline bool is_same_node(const struct node *one, const struct node *other) {
    return one->port == other->port && strcmp(one->host, other->host) == 0;
}

static inline bool client_no_memory(struct client *client) {
    error_describe(&client->error, MOONQ_NO_MEMORY, "out of memory");
    return false;
}

/* The longest that a server may be silent. */
int64_t client_timeout_ns(const struct client *client);

/* Connects, and waits until the connection is open. */
bool connection_connect(struct client *client, struct connection *connection, const struct node *node);
void connection_close(struct connection *connection);
bool connection_is_open(const struct connection *connection);
void connection_send(struct connection *connection, const struct slice *words, size_t count);
/* Sends a command whose words are C strings, followed by NULL. */
void connection_send_texts(struct connection *connection, const char *const *words);

/* These return the next reply, for freeReplyObject. connection_take does not wait, and NULL from it is no failure. */
redisReply *connection_take(struct connection *connection);
redisReply *connection_await(struct client *client, struct connection *connection);
/* Sends the words first, as connection_send_texts does. */
redisReply *connection_ask(struct client *client, struct connection *connection, const char *const *words);
redisReply *connection_await_within(struct client *client, struct connection *connection, int64_t timeout_ns);
/* A script may be slow every time, as for a very large job, so this timeout doubles whenever it is reached. */
redisReply *connection_await_script(struct client *client, struct connection *connection);

/* Sets the client's error to "Redis at HOST:PORT" and the rest of the sentence. Returns false. */
bool connection_fail(struct client *client, const struct connection *connection, moonq_code code, const char *format,
                     ...) PRINTF_LIKE(4);
/* Does so for an error reply, or a reply of the wrong type. */
bool connection_fail_reply(struct client *client, const struct connection *connection, const redisReply *reply);

/* Has no data unless the reply is a string, a status or an error. Accepts NULL. */
struct slice reply_text(const redisReply *reply);
/* NULL unless the reply is an array that long. Accepts NULL. */
const redisReply *reply_item(const redisReply *reply, size_t index);
bool reply_is_error(const redisReply *reply, const char *beginning);

bool probes_is_silent(const struct client *client, const struct node *node);
/* Moves the probes on, without waiting. Returns whether a silent node has become worth trying again. */
bool probes_advance(struct client *client);
void probes_close(struct client *client);

#endif
