/* The data of the RocketMQ store. It speaks the part of the protocol that is in messaging.proto, over one gRPC
 * connection. Times are OS time. proxy.h has the connection, and methods.h has what is built on it. */
#ifndef MOONQ_STORE_ROCKETMQ_STATE_H
#define MOONQ_STORE_ROCKETMQ_STATE_H

#include "messaging.pb-c.h"
#include "net/grpc.h"
#include "os/clock.h"
#include "store/rocketmq/rocketmq.h"

#include <stdlib.h>

enum { LONGEST_TOPIC = 100, MOST_BROKERS = 16, MOST_POLLS = 2 * MOST_BROKERS, MOST_ACKS_PER_CALL = 32 };

enum status {
    STATUS_OK = 20000,
    STATUS_MIXED = 30000,
    STATUS_FIRST_REFUSAL = 40000,
    STATUS_BAD_INVISIBLE_TIME = 40011,
    STATUS_BAD_DELIVERY_TIME = 40012,
    STATUS_BAD_RECEIPT = 40013,
    STATUS_WRONG_TYPE = 40014,
    STATUS_UNKNOWN_CLIENT = 40015,
    STATUS_UNAUTHORIZED = 40100,
    STATUS_FORBIDDEN = 40300,
    STATUS_NO_MESSAGE = 40401,
    STATUS_NO_TOPIC = 40402,
    STATUS_NO_GROUP = 40403,
    STATUS_TOO_LARGE = 41301,
    STATUS_THROTTLED = 42900,
    STATUS_FIRST_FAULT = 50000,
    STATUS_PROXY_TIMEOUT = 50400,
    /* moonq's own: the proxy has said STATUS_WRONG_TYPE only because it could not find out the topic's type. */
    STATUS_UNKNOWN_TYPE = -1
};

enum { TYPE_UNSPECIFIED = 0, TYPE_DELAY = 3, ENCODING_IDENTITY = 1, FILTER_BY_TAG = 1, SIMPLE_CONSUMER = 3 };

/* A RocketMQ broker that holds part of a topic. It can be down while the proxy and the other brokers work. */
struct broker {
    char name[128];
    bool is_listed;       /* in the latest route */
    bool is_busy;         /* its last poll to end found a backlog */
    bool is_slow;         /* it has left an acknowledgement or an extension waiting, and has answered none since */
    bool fails_acks;      /* an ack has failed, and that has been logged */
    bool has_failed;      /* its last poll to end has failed */
    bool is_logged;       /* that failure has been logged */
    int64_t next_poll_ns; /* when to poll again after that failure */
};

/* A ReceiveMessage call. The slot is free while `most` is 0. */
struct poll {
    struct grpc_call call;
    size_t most;
    size_t count;
    struct broker *broker;
    int64_t started_ns;
};

/* A queue of moonq's. Its topic and its consumer group have the same name. */
struct topic {
    const char *queue;
    char name[LONGEST_TOPIC + 1];
    char client[64]; /* the proxy keeps one group's settings for each client id */
    Mq__Resource resource;

    struct broker brokers[MOST_BROKERS]; /* they never move, because polls and receipts point to them */
    size_t next_broker;
    int64_t route_expires_ns;

    bool is_registered;
    bool has_warned;
    struct grpc_call telemetry;
    struct grpc_call heartbeat;
    int64_t next_heartbeat_ns;

    struct poll polls[MOST_POLLS];
    size_t poll_count;
    uint64_t ended_polls;
    int64_t searched_with_ns; /* the `invisible_ns` of the polls for dead letters that a claim waits for, or 0 */
    struct poll offset_polls[MOST_BROKERS];
    bool has_offsets;  /* this process has polled the topic; see topic_init_offsets */
    bool is_new;       /* this process has just sent the first message of a partition */
    moonq_error error; /* of the last poll to fail. Claims report it while every broker fails. */
};

/* The claim on one message. */
struct receipt {
    struct topic *topic;
    struct broker *broker;
    char *handle;            /* each extension replaces it */
    int64_t hidden_until_ns; /* at the latest */
    struct grpc_call extension;
    bool is_extending;
    bool has_unreported_extension;
    bool is_lost;
    LIST_ENTRY(receipt) link; /* in `extending` */
    char id[];
};

/* Receipts of one broker that moonq has settled, and the broker has yet to acknowledge. */
struct ack {
    TAILQ_ENTRY(ack) link;
    struct grpc_call call;
    bool is_sent;
    int64_t next_try_ns; /* if it is not sent */
    size_t count;
    struct receipt *receipts[MOST_ACKS_PER_CALL];
};

struct rocketmq {
    const moonq_store_host *host;
    const struct store_settings *settings;
    struct topic *topics; /* one for each queue, and then the dead letters' */
    size_t topic_count;

    const struct proxy_events *events;
    struct loop *loop;
    struct tls *tls;
    struct grpc_channel *channel; /* may be NULL */
    size_t address;               /* the index of the channel's proxy in the URL */

    LIST_HEAD(, receipt) extending;
    TAILQ_HEAD(acks, ack) acks;
    int64_t answered_ns;         /* when an extension or an ack last succeeded */
    moonq_error extension_error; /* of the last extension to fail */

    int64_t last_send_ns;            /* how long the last successful send took */
    int64_t short_timeouts_until_ns; /* a broker may be frozen; see send_timeout_ns */
    int64_t offset_poll_ns;          /* when topic_init_offsets last made a poll */

    int64_t invisible_ns; /* these two are adapted to what the proxy allows */
    int64_t longest_delay_ns;
    uint64_t identity;
    uint64_t last_message;
    msgpack_zone arena; /* for replies, until the loop next turns */
};

#endif
