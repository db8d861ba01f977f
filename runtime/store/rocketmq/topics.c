/* Finding a topic's brokers, and registering with the proxy as the topic's consumer. Each consumer group has its own
 * client id, Telemetry stream and heartbeat, which are set up again whenever the proxy may have forgotten them. */
#include "store/rocketmq/methods.h"

#include <stdio.h>

static const int64_t ROUTE_LIFE_NS = 30 * MOONQ_SECOND;
static const int64_t STALE_ROUTE_LIFE_NS = 5 * MOONQ_SECOND;
static const int64_t HEARTBEAT_PERIOD_NS = 10 * MOONQ_SECOND;

struct topic *topic_of(struct rocketmq *store, const char *queue) {
    struct topic *topic = store->topics;
    while (topic < store->topics + store->topic_count - 1 && strcmp(topic->queue, queue) != 0) {
        topic++;
    }
    return topic;
}

/* The proxy wants to be told its own address. */
struct access_point {
    Mq__Endpoints endpoints;
    Mq__Address address;
    Mq__Address *addresses[1];
};

static Mq__Endpoints *describe_proxy(const struct rocketmq *store, struct access_point *point) {
    enum { BY_NAME = 3 };
    const struct address *address = &store->settings->url.addresses[store->address];
    *point = (struct access_point){
        {MESSAGE(endpoints), .has_scheme = true, .scheme = BY_NAME, .n_addresses = 1, .addresses = point->addresses},
        {MESSAGE(address), .host = (char *)address->host, .has_port = true, .port = address->port},
        {&point->address}};
    return &point->endpoints;
}

/* ---- The route ---- */

static const char *broker_name(const Mq__Partition *partition) {
    return partition->broker && partition->broker->name ? partition->broker->name : "";
}

/* NULL if the topic has no record of this broker. */
static struct broker *find_broker(struct topic *topic, const char *name) {
    for (struct broker *broker = topic->brokers; broker < topic->brokers + MOST_BROKERS; broker++) {
        if (strncmp(broker->name, name, sizeof broker->name - 1) == 0) {
            return broker;
        }
    }
    return NULL;
}

static void add_broker(struct topic *topic, const char *name) {
    for (struct broker *broker = topic->brokers; broker < topic->brokers + MOST_BROKERS; broker++) {
        if (!broker->is_listed) {
            *broker = (struct broker){.is_listed = true};
            snprintf(broker->name, sizeof broker->name, "%s", name);
            return;
        }
    }
}

static void list_brokers(struct topic *topic, const Mq__RouteReply *reply) {
    for (size_t i = 0; i < MOST_BROKERS; i++) {
        topic->brokers[i].is_listed = false;
    }
    for (size_t i = 0; i < reply->n_partitions; i++) {
        struct broker *broker = find_broker(topic, broker_name(reply->partitions[i]));
        if (broker) {
            broker->is_listed = true;
        }
    }
    for (size_t i = 0; i < reply->n_partitions; i++) {
        if (!find_broker(topic, broker_name(reply->partitions[i]))) {
            add_broker(topic, broker_name(reply->partitions[i]));
        }
    }
}

/* A proxy names no type when the broker that it has asked does not answer. */
static bool has_other_type(const Mq__Partition *partition) {
    bool is_known = false;
    for (size_t i = 0; i < partition->n_types; i++) {
        if (partition->types[i] == TYPE_DELAY) {
            return false;
        }
        is_known |= partition->types[i] != TYPE_UNSPECIFIED;
    }
    return is_known;
}

static int route_status(const Mq__RouteReply *reply) {
    for (size_t i = 0; i < reply->n_partitions; i++) {
        if (has_other_type(reply->partitions[i])) {
            return STATUS_WRONG_TYPE;
        }
    }
    return reply->n_partitions > 0 ? STATUS_OK : STATUS_NO_TOPIC;
}

moonq_code topic_find_route(struct rocketmq *store, struct topic *topic, moonq_error *error) {
    moonq_code code = proxy_connect(store, error);
    if (code || os_monotonic_ns() < topic->route_expires_ns) {
        return code;
    }
    struct access_point point;
    struct grpc_call call = {0};
    Mq__RouteRequest request = {MESSAGE(route_request), .topic = &topic->resource,
                                .endpoints = describe_proxy(store, &point)};
    proxy_start(store, topic, &call, "QueryRoute", &request, 0);
    while (!call.is_over) {
        proxy_turn(store, NEVER);
    }
    const Mq__RouteReply *reply = proxy_take(store, &call, &mq__route_reply__descriptor);
    if (status_of(reply) == STATUS_OK) {
        reply->status->code = route_status(reply);
    }
    bool had_route = topic->route_expires_ns > 0;
    if (status_of(reply) == STATUS_OK) {
        list_brokers(topic, reply);
        topic->route_expires_ns = os_monotonic_ns() + ROUTE_LIFE_NS;
    } else if (had_route && call.status == GRPC_DEADLINE_EXCEEDED) {
        topic->route_expires_ns = os_monotonic_ns() + STALE_ROUTE_LIFE_NS;
    } else {
        code = describe_failed_call(store, topic, &call, reply, error);
    }
    grpc_close(&call);
    /* A topic that was there seems to be missing while its broker restarts. */
    return status_of(reply) == STATUS_NO_TOPIC && had_route ? MOONQ_UNAVAILABLE : code;
}

/* ---- Registration ---- */

static void send_settings(struct rocketmq *store, struct topic *topic) {
    struct access_point point;
    Mq__Filter filter = filter_for_all();
    Mq__Interest interest = {MESSAGE(interest), .topic = &topic->resource, .filter = &filter};
    Mq__Subscription subscription = {MESSAGE(subscription), .group = &topic->resource, .n_interests = 1,
                                     .interests = (Mq__Interest *[]){&interest}};
    /* The group's own limit replaces this. A proxy that cannot get that from a broker would otherwise take it for 0,
     * and move every message that it receives to a topic of its own. */
    Mq__Backoff backoff = {MESSAGE(backoff), .has_most_deliveries = true, .most_deliveries = INT32_MAX};
    Mq__Time timeout = time_of(store->host->timeout_ns);
    Mq__Settings settings = {MESSAGE(settings),
                             .has_client_type = true,
                             .client_type = SIMPLE_CONSUMER,
                             .endpoints = describe_proxy(store, &point),
                             .backoff = &backoff,
                             .timeout = &timeout,
                             .subscription = &subscription};
    Mq__Telemetry telemetry = {MESSAGE(telemetry), .settings = &settings};
    grpc_close(&topic->telemetry);
    topic->telemetry.stays_open = true;
    proxy_start(store, topic, &topic->telemetry, "Telemetry", &telemetry, 0);
}

/* At the group's delivery limit the proxy moves a job to a topic of its own, where no on_failure task sees it. */
static void check_delivery_limit(struct rocketmq *store, struct topic *topic, const Mq__Settings *settings) {
    int32_t limit = settings && settings->backoff ? settings->backoff->most_deliveries : 0;
    if (limit > 0 && limit <= store->host->crash_limit && !topic->has_warned) {
        moonq_error warning;
        proxy_error(store, &warning, MOONQ_OK,
                    "gives up on a job of %s after %d deliveries, before limits.crashes does; raise that group's "
                    "retryMaxTimes",
                    topic->name, limit);
        store->host->write_log(store->host, MOONQ_LOG_WARN, warning.message);
        topic->has_warned = true;
    }
}

moonq_code topic_register(struct rocketmq *store, struct topic *topic, moonq_error *error) {
    moonq_code code = topic_find_route(store, topic, error);
    if (code || (topic->is_registered && !topic->telemetry.is_over)) {
        return code;
    }
    const Mq__Telemetry *reply;
    topic->is_registered = false;
    send_settings(store, topic);
    while (!(reply = proxy_take(store, &topic->telemetry, &mq__telemetry__descriptor)) && !topic->telemetry.is_over) {
        proxy_turn(store, NEVER);
    }
    if (status_of(reply) != STATUS_OK) {
        return describe_failed_call(store, topic, &topic->telemetry, reply, error);
    }
    check_delivery_limit(store, topic, reply->settings);
    topic->telemetry.expected_ns = NEVER;
    topic->telemetry.deadline_ns = NEVER;
    topic->is_registered = true;
    topic->next_heartbeat_ns = os_monotonic_ns() + HEARTBEAT_PERIOD_NS;
    return MOONQ_OK;
}

static void start_heartbeat_call(struct rocketmq *store, struct topic *topic, const char *method) {
    Mq__Heartbeat request = {MESSAGE(heartbeat), .group = &topic->resource, .has_client_type = true,
                             .client_type = SIMPLE_CONSUMER};
    grpc_close(&topic->heartbeat);
    proxy_start(store, topic, &topic->heartbeat, method, &request, 0);
}

/* A heartbeat that goes unanswered also shows that the connection is dead. */
int64_t topic_keep_alive(struct rocketmq *store, struct topic *topic) {
    if (topic->heartbeat.is_over) {
        topic->is_registered &= status_of(proxy_take(store, &topic->heartbeat, &mq__reply__descriptor)) == STATUS_OK;
        grpc_close(&topic->heartbeat);
    }
    if (!topic->is_registered || !grpc_channel_is_open(store->channel)) {
        return NEVER;
    }
    for (struct slice command; grpc_take_reply(&topic->telemetry, &command);) {
        /* The proxy's commands ask for stack traces and the like, and need no answer. */
    }
    if (os_monotonic_ns() >= topic->next_heartbeat_ns) {
        topic->next_heartbeat_ns = os_monotonic_ns() + HEARTBEAT_PERIOD_NS;
        start_heartbeat_call(store, topic, "Heartbeat");
    }
    return topic->next_heartbeat_ns;
}

void topic_close(struct rocketmq *store, struct topic *topic) {
    if (topic->is_registered && grpc_channel_is_open(store->channel)) {
        topic->is_registered = false;
        start_heartbeat_call(store, topic, "NotifyClientTermination");
        while (topic->heartbeat.channel) {
            proxy_turn(store, NEVER);
        }
    }
    grpc_close(&topic->heartbeat);
    grpc_close(&topic->telemetry);
}
