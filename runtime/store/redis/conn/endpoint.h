/* The connections to the server that has a shard, whichever server that is at present. */
#ifndef MOONQ_STORE_REDIS_CONN_ENDPOINT_H
#define MOONQ_STORE_REDIS_CONN_ENDPOINT_H

#include "store/redis/conn/connection.h"

struct endpoint {
    char *prefix; /* of the shard's keys, with the hash tag */
    struct connection commands;
    struct connection subscription; /* to this process's channel; see lua/redis/notify.lua */
    bool wants_wakeups;             /* a worker or a future needs the subscription */
    int64_t resubscribe_ns;         /* 0, or when to ask again for a subscription that the server has refused */
    bool has_moved;                 /* the node of `commands` has answered MOVED, and so knows the new owner */
    unsigned failures;              /* since the last reply */
    /* A gap in the subscription may lose a wakeup, so it makes a poll due, after which the workers are woken. */
    int64_t next_poll_ns;
    bool may_have_missed_work;
};

/* Takes the known nodes from the store's URL. Returns false without memory. */
bool client_take_nodes(struct client *client);

/* Disconnects if a connection has broken, or the server is silent or is not the master any more. */
void endpoint_drop_stale(struct client *client, struct endpoint *endpoint);
/* Makes one try to find the server and open `commands`. */
bool endpoint_connect(struct client *client, struct endpoint *endpoint);
/* Opens `subscription` if it is wanted and closed. A server that refuses it is polled instead, which is no failure. */
bool endpoint_subscribe(struct client *client, struct endpoint *endpoint);
void endpoint_disconnect(struct endpoint *endpoint);

#endif
