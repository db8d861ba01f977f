/* The methods of moonq_store.h for RocketMQ, whose names start with rocketmq_, and their work in the background. */
#ifndef MOONQ_STORE_ROCKETMQ_METHODS_H
#define MOONQ_STORE_ROCKETMQ_METHODS_H

#include "store/rocketmq/proxy.h"

/* ---- topics.c ---- */

struct topic *topic_of(struct rocketmq *store, const char *queue);
/* Connects, and checks that the topic exists and has the right type. */
moonq_code topic_find_route(struct rocketmq *store, struct topic *topic, moonq_error *error);
/* Finds the route, and registers this process as a consumer. */
moonq_code topic_register(struct rocketmq *store, struct topic *topic, moonq_error *error);
/* Sends a registered topic's heartbeats. Returns when to call it next. */
int64_t topic_keep_alive(struct rocketmq *store, struct topic *topic);
void topic_close(struct rocketmq *store, struct topic *topic);

/* ---- claim.c ---- */

/* Delivers the messages of the topic's polls that have ended. */
void polls_process(struct rocketmq *store, struct topic *topic);
void polls_close(struct topic *topic);
/* Makes sure that the topic's group will get all that is sent from now on. Later calls do nothing. */
void topic_init_offsets(struct rocketmq *store, struct topic *topic);
moonq_code rocketmq_claim(void *store, const char *queue, size_t most, moonq_error *error);
void rocketmq_finish_claims(void *store);

/* ---- enqueue.c ---- */

moonq_code rocketmq_put(void *store, moonq_store_message *const *messages, size_t count, moonq_error *error);

/* ---- leases.c and ack.c: both leave their calls running when a broker is slow ---- */

/* How long a method waits for extensions or acks while none succeeds. */
static inline int64_t receipts_timeout_ns(const struct rocketmq *store) {
    return store->host->timeout_ns / 4;
}

/* Takes the replies that have come. */
void extensions_process(struct rocketmq *store);
moonq_code rocketmq_extend(void *store, void *const *claims, bool *are_lost, size_t count, moonq_error *error);
void rocketmq_release(void *store, void *claim);

/* Takes the replies that have come, and starts the calls that are due. Returns when to call it next. */
int64_t acks_process(struct rocketmq *store);
moonq_code rocketmq_settle(void *store, void *const *claims, size_t count, moonq_error *error);
/* Gives each ack a last try. */
void acks_close(struct rocketmq *store);

#endif
