/* What the files of the RocketMQ store share. Whichever method is running turns the one loop, so receives and
 * heartbeats go on during all of them. Times are real steady time. */
#ifndef MOONQ_STORE_ROCKETMQ_STATE_H
#define MOONQ_STORE_ROCKETMQ_STATE_H

#include "messaging.pb-c.h"
#include "net/grpc.h"
#include "os/clock.h"
#include "store/rocketmq/rocketmq.h"

enum { LONGEST_TOPIC = 100, MOST_BROKERS = 16, MOST_POLLS = 2 * MOST_BROKERS, MOST_ACKS_A_CALL = 32 };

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
    /* Not a proxy's: it has said STATUS_WRONG_TYPE only because it could not find the topic's type out. */
    STATUS_UNKNOWN_TYPE = -1
};

enum { TYPE_UNSPECIFIED = 0, TYPE_DELAY = 3, ENCODING_IDENTITY = 1, FILTER_BY_TAG = 1, SIMPLE_CONSUMER = 3 };

/* One that holds a part of a topic. It can be down while the proxy and the others work. */
struct broker {
    char name[128];
    bool is_listed;       /* in the latest route */
    bool is_busy;         /* its last poll to end found a backlog */
    bool is_slow;         /* it has left an acknowledgement or an extension waiting, and has answered none since */
    bool fails_acks;      /* which has been logged */
    bool has_failed;      /* its last poll to end has */
    bool is_logged;       /* that failure */
    int64_t next_poll_ns; /* after it */
};

/* A receive that is under way, unless `most` is 0. */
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

    struct broker brokers[MOST_BROKERS]; /* each keeps its place, since polls and receipts point to it */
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
    struct poll anchors[MOST_BROKERS];
    bool is_anchored;    /* this process has polled it */
    bool is_new;         /* it has just sent the first message of a partition */
    moonq_error trouble; /* of the last poll to fail, which claims tell while every broker fails */
};

/* A claim. */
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
    int64_t next_try_ns; /* otherwise */
    size_t count;
    struct receipt *receipts[MOST_ACKS_A_CALL];
};

struct rocketmq {
    const moonq_store_host *host;
    const struct store_settings *settings;
    struct topic *topics; /* one for each queue, and then the dead letters' */
    size_t topic_count;

    struct loop *loop;
    struct tls *tls;
    struct grpc_channel *channel; /* may be NULL */
    size_t address;               /* the index of its proxy */

    LIST_HEAD(, receipt) extending;
    TAILQ_HEAD(acks, ack) acks;
    int64_t answered_ns;           /* when one of those last succeeded */
    moonq_error extension_trouble; /* of the last to fail */

    int64_t last_send_ns;        /* how long the last that succeeded has taken */
    int64_t suspicious_until_ns; /* that a broker is frozen */
    int64_t anchored_ns;         /* when topic_anchor last made a poll */

    int64_t invisible_ns; /* these two are adapted to what the proxy allows */
    int64_t longest_hop_ns;
    uint64_t identity;
    uint64_t last_message;
    msgpack_zone arena; /* for replies, until the loop next turns */
};

/* ---- proxy.c: the connection, and calls of any kind ---- */

/* Makes sure that there is one, trying each proxy once. */
moonq_code proxy_connect(struct rocketmq *store, moonq_error *error);
/* Lets all calls make progress, at most until this time. */
void proxy_turn(struct rocketmq *store, int64_t until_ns);
/* `wait_ns` is how long the proxy may hold the call by design. The deadline is the host's timeout after that. */
void proxy_start(struct rocketmq *store, const struct topic *topic, struct grpc_call *call, const char *method,
                 const void *request, int64_t wait_ns);
/* The next reply, which lasts until the loop turns, or NULL. */
void *proxy_take(struct rocketmq *store, struct grpc_call *call, const ProtobufCMessageDescriptor *descriptor);
/* Turns the loop until the call is over, and takes its reply. */
void *proxy_await(struct rocketmq *store, struct grpc_call *call, const ProtobufCMessageDescriptor *descriptor);

/* 0 without a reply or a status. Every kind of reply has its status in the same place. */
static inline int status_of(const void *reply) {
    return reply && ((const Mq__Reply *)reply)->status ? ((const Mq__Reply *)reply)->status->code : 0;
}

static inline Mq__Time time_of(int64_t time_ns) {
    Mq__Time time = MQ__TIME__INIT;
    time.has_seconds = true;
    time.has_nanoseconds = true;
    time.seconds = time_ns / MOONQ_SECOND;
    time.nanoseconds = (int32_t)(time_ns % MOONQ_SECOND);
    return time;
}

/* ---- complaints.c ---- */

/* A sentence about the proxy. */
moonq_code complain(const struct rocketmq *store, moonq_error *error, moonq_code code, const char *format, ...)
    PRINTF_LIKE(4);
/* Whether a send has been refused because its time is too far ahead, for the proxy or for the broker. */
bool is_delay_refused(const void *reply);
void log_complaint(const struct rocketmq *store, const moonq_error *complaint, const char *consequence);
/* Says why a call has not succeeded, and what to change. `reply` may be NULL. */
moonq_code complain_of_call(const struct rocketmq *store, const struct topic *topic, const struct grpc_call *call,
                            const void *reply, moonq_error *error);

/* ---- topics.c ---- */

struct topic *topic_of(struct rocketmq *store, const char *queue);
/* Connects, and checks that the topic is there and of the right type. */
moonq_code topic_find_route(struct rocketmq *store, struct topic *topic, moonq_error *error);
/* Also makes this process known as a consumer. */
moonq_code topic_register(struct rocketmq *store, struct topic *topic, moonq_error *error);
/* Keeps that up. Returns when it is next needed. */
int64_t topic_keep_alive(struct rocketmq *store, struct topic *topic);
void topic_close(struct rocketmq *store, struct topic *topic);

/* ---- receiving.c ---- */

/* Delivers what its polls have brought. */
void polls_attend(struct rocketmq *store, struct topic *topic);
void polls_cancel(struct topic *topic);
/* Once, makes sure that the topic's group will get all that is sent from now on. */
void topic_anchor(struct rocketmq *store, struct topic *topic);
moonq_code rocketmq_claim(void *store, const char *queue, size_t most, moonq_error *error);
void rocketmq_finish_claims(void *store);

/* ---- sending.c ---- */

moonq_code rocketmq_put(void *store, moonq_store_message *const *messages, size_t count, moonq_error *error);

/* ---- extending.c and acknowledging.c: both leave their calls running when a broker is slow ---- */

/* Takes the replies that have come. */
void extensions_attend(struct rocketmq *store);
moonq_code rocketmq_extend(void *store, void *const *claims, bool *are_lost, size_t count, moonq_error *error);
void rocketmq_release(void *store, void *claim);

/* How long a method waits for those calls while none succeeds. */
static inline int64_t receipts_patience_ns(const struct rocketmq *store) {
    return store->host->timeout_ns / 4;
}

/* Takes the replies that have come, and starts the calls that are due. Returns when it is next needed. */
int64_t acks_attend(struct rocketmq *store);
moonq_code rocketmq_settle(void *store, void *const *claims, size_t count, moonq_error *error);
/* Gives each a last try. */
void acks_close(struct rocketmq *store);

#endif
