/* The connection to a proxy, and calls of any kind. Whichever method is running turns the one event loop, so polls,
 * acks and heartbeats go on during all of them. A late call ends alone: the connection ends only if the
 * proxy also fails to acknowledge an empty HTTP/2 SETTINGS frame. */
#ifndef MOONQ_STORE_ROCKETMQ_PROXY_H
#define MOONQ_STORE_ROCKETMQ_PROXY_H

#include "store/rocketmq/state.h"

/* How the connection notifies the calls that run in the background. */
struct proxy_events {
    int64_t (*before_turn)(struct rocketmq *store); /* returns the time by which the loop must return */
    void (*after_turn)(struct rocketmq *store);
    void (*reconnected)(struct rocketmq *store); /* a new connection has replaced the old one, and is not yet open */
};

/* Makes sure that there is a connection, trying each proxy once. */
moonq_code proxy_connect(struct rocketmq *store, moonq_error *error);
/* Lets all calls make progress, at most until this time. */
void proxy_turn(struct rocketmq *store, int64_t until_ns);
/* `wait_ns` is how long the proxy may hold the call by design. The deadline is the host's timeout after that. */
void proxy_start(struct rocketmq *store, const struct topic *topic, struct grpc_call *call, const char *method,
                 const void *request, int64_t wait_ns);
/* The call's next reply, or NULL. It is valid until the loop next turns. */
void *proxy_take(struct rocketmq *store, struct grpc_call *call, const ProtobufCMessageDescriptor *descriptor);

/* 0 without a reply or a status. Every kind of reply has its status in the same place. */
static inline int status_of(const void *reply) {
    return reply && ((const Mq__Reply *)reply)->status ? ((const Mq__Reply *)reply)->status->code : 0;
}

/* Starts the initializer of a message of this type. No field has a default, so the others may be left zero. */
#define MESSAGE(type) .base = PROTOBUF_C_MESSAGE_INIT(&mq__##type##__descriptor)

static inline Mq__Time time_of(int64_t time_ns) {
    return (Mq__Time){MESSAGE(time), .has_seconds = true, .seconds = time_ns / MOONQ_SECOND, .has_nanoseconds = true,
                      .nanoseconds = (int32_t)(time_ns % MOONQ_SECOND)};
}

static inline Mq__Filter filter_for_all(void) {
    return (Mq__Filter){MESSAGE(filter), .has_type = true, .type = FILTER_BY_TAG, .expression = "*"};
}

/* ---- errors.c ---- */

/* Sets the error to "RocketMQ at ADDRESS" and the rest of the sentence. */
moonq_code proxy_error(const struct rocketmq *store, moonq_error *error, moonq_code code, const char *format, ...)
    PRINTF_LIKE(4);
/* Whether a send has been refused because its time is too far ahead, for the proxy or for the broker. */
bool is_delay_refused(const void *reply);
void log_proxy_error(const struct rocketmq *store, const moonq_error *error, const char *consequence);
/* Says why a call has not succeeded, and what to change. `reply` may be NULL. */
moonq_code describe_failed_call(const struct rocketmq *store, const struct topic *topic, const struct grpc_call *call,
                                const void *reply, moonq_error *error);

#endif
