/* Error messages that say what went wrong and what to change. */
#include "base/text.h"
#include "store/rocketmq/proxy.h"

#include <stdarg.h>
#include <stdio.h>

#define CREATE_TOPIC "mqadmin updateTopic -n NAME_SERVER -c CLUSTER -t %s -a +message.type=DELAY"
#define CREATE_GROUP "mqadmin updateSubGroup -n NAME_SERVER -c CLUSTER -g %s"

moonq_code proxy_error(const struct rocketmq *store, moonq_error *error, moonq_code code, const char *format, ...) {
    const struct address *address = &store->settings->url.addresses[store->address];
    char sentence[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    struct buffer text = {0};
    buffer_format(&text, strchr(address->host, ':') ? "RocketMQ at [%s]:%d " : "RocketMQ at %s:%d ", address->host,
                  address->port);
    text_append_printable(&text, slice_of(sentence));
    error_describe(error, code, "%s", buffer_text(&text) ? text.data : "RocketMQ has failed");
    buffer_free(&text);
    return code;
}

void log_proxy_error(const struct rocketmq *store, const moonq_error *error, const char *consequence) {
    char line[sizeof error->message + 128];
    snprintf(line, sizeof line, "%s; %s", error->message, consequence);
    store->host->write_log(store->host, MOONQ_LOG_WARN, line);
}

static moonq_code describe_denied_access(const struct rocketmq *store, const struct topic *topic, const char *reason,
                                         moonq_error *error) {
    if (!settings_credentials(store->settings).user) {
        return proxy_error(store, error, MOONQ_INVALID, "wants an access key; set store.user and store.password");
    }
    return proxy_error(store, error, MOONQ_INVALID,
                       "denies access to %s; check store.user, store.password and that user's rights (%.200s)",
                       topic->name, reason);
}

static moonq_code describe_too_large(const struct rocketmq *store, moonq_error *error) {
    return proxy_error(store, error, MOONQ_INVALID,
                       "takes no message that large; make the payload smaller, or raise "
                       "maxMessageSize in the proxy and the broker from its usual 4MiB");
}

static moonq_code describe_transport_failure(const struct rocketmq *store, const struct topic *topic,
                                             const struct grpc_call *call, moonq_error *error) {
    const moonq_error *failure = store->channel ? grpc_channel_failure(store->channel) : NULL;
    if (call->status == GRPC_UNAUTHENTICATED || call->status == GRPC_PERMISSION_DENIED) {
        return describe_denied_access(store, topic, call->reason, error);
    }
    if (call->status == GRPC_RESOURCE_EXHAUSTED && strstr(call->reason, "exceeds maximum size")) {
        return describe_too_large(store, error);
    }
    if (call->status == GRPC_UNIMPLEMENTED) {
        return proxy_error(store, error, MOONQ_INVALID,
                           "is not the proxy of a RocketMQ 5; name its gRPC port, usually 8081");
    }
    if (failure) {
        return proxy_error(store, error, failure->code, "cannot be reached: %s", failure->message);
    }
    return proxy_error(store, error, MOONQ_UNAVAILABLE, "has failed a call: %s",
                       call->reason[0] ? call->reason : "it gives no reason");
}

/* A proxy passes a broker's refusals on as faults of its own, so only their words tell them from an outage. */
static const struct {
    const char *words[2];
    enum status status;
} REFUSALS[] = {
    {{"subscription group", "not exist"}, STATUS_NO_GROUP},   {{"topic[", "not exist"}, STATUS_NO_TOPIC},
    {{"topicConfig is null", ""}, STATUS_NO_TOPIC},           {{"timer message illegal", ""}, STATUS_BAD_DELIVERY_TIME},
    {{"the message is illegal", "length"}, STATUS_TOO_LARGE}, {{"timerWheelEnable is false", ""}, STATUS_FIRST_REFUSAL},
};

static const char *reason_of(const void *reply) {
    const char *reason = status_of(reply) ? ((const Mq__Reply *)reply)->status->message : NULL;
    return reason ? reason : "it gives no reason";
}

static int effective_status(const void *reply) {
    int status = status_of(reply);
    const char *reason = reason_of(reply);
    if (status == STATUS_WRONG_TYPE && strstr(reason, "expected type is UNSPECIFIED")) {
        return STATUS_UNKNOWN_TYPE;
    }
    for (size_t i = 0; status >= STATUS_FIRST_FAULT && i < sizeof REFUSALS / sizeof *REFUSALS; i++) {
        if (strstr(reason, REFUSALS[i].words[0]) && strstr(reason, REFUSALS[i].words[1])) {
            return (int)REFUSALS[i].status;
        }
    }
    return status;
}

bool is_delay_refused(const void *reply) {
    return effective_status(reply) == STATUS_BAD_DELIVERY_TIME;
}

moonq_code describe_failed_call(const struct rocketmq *store, const struct topic *topic, const struct grpc_call *call,
                                const void *reply, moonq_error *error) {
    int status = effective_status(reply);
    const char *reason = reason_of(reply);
    switch (status) {
    case 0:
        return describe_transport_failure(store, topic, call, error);
    case STATUS_UNAUTHORIZED:
    case STATUS_FORBIDDEN:
        return describe_denied_access(store, topic, reason, error);
    case STATUS_NO_TOPIC:
        return proxy_error(store, error, MOONQ_INVALID, "has no topic %s; create it with " CREATE_TOPIC, topic->name,
                           topic->name);
    case STATUS_WRONG_TYPE:
        return proxy_error(store, error, MOONQ_INVALID,
                           "has the topic %s with another message type; delete it, and create it with " CREATE_TOPIC,
                           topic->name, topic->name);
    case STATUS_UNKNOWN_TYPE:
        return proxy_error(store, error, MOONQ_UNAVAILABLE, "cannot get the settings of the topic %s from its brokers",
                           topic->name);
    case STATUS_NO_GROUP:
        return proxy_error(store, error, MOONQ_INVALID, "has no consumer group %s; create it with " CREATE_GROUP,
                           topic->name, topic->name);
    case STATUS_TOO_LARGE:
        return describe_too_large(store, error);
    default:
        break;
    }
    bool is_refusal = status >= STATUS_FIRST_REFUSAL && status < STATUS_FIRST_FAULT && status != STATUS_THROTTLED &&
                      status != STATUS_UNKNOWN_CLIENT;
    return proxy_error(store, error, is_refusal ? MOONQ_INVALID : MOONQ_UNAVAILABLE, "says of %s: %.400s (%d)",
                       topic->name, reason, status_of(reply));
}
