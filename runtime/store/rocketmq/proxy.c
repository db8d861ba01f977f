#include "store/rocketmq/proxy.h"

#include <inttypes.h>
#include <openssl/hmac.h>
#include <stdio.h>

void proxy_turn(struct rocketmq *store, int64_t until_ns) {
    msgpack_zone_clear(&store->arena);
    until_ns = min_i64(until_ns, store->events->before_turn(store));
    if (store->channel) {
        until_ns = min_i64(until_ns, grpc_channel_send(store->channel));
    }
    loop_turn(store->loop, until_ns);
    if (store->channel) {
        grpc_channel_receive(store->channel);
    }
    store->events->after_turn(store);
}

static moonq_code reconnect(struct rocketmq *store, moonq_error *error) {
    grpc_channel_free(store->channel);
    store->channel = grpc_channel_connect(store->loop, &store->settings->url.addresses[store->address], store->tls,
                                          store->host->timeout_ns);
    store->events->reconnected(store);
    if (!store->channel) {
        return error_no_memory(error);
    }
    while (!grpc_channel_is_open(store->channel) && !grpc_channel_failure(store->channel)) {
        proxy_turn(store, NEVER);
    }
    const moonq_error *failure = grpc_channel_failure(store->channel);
    return failure ? proxy_error(store, error, failure->code, "cannot be reached: %s", failure->message) : MOONQ_OK;
}

moonq_code proxy_connect(struct rocketmq *store, moonq_error *error) {
    size_t count = store->settings->url.address_count;
    moonq_code code = grpc_channel_is_open(store->channel) ? MOONQ_OK : MOONQ_UNAVAILABLE;
    for (size_t tries = 0; code && tries < count; tries++) {
        store->address = store->channel ? (store->address + 1) % count : store->identity % count;
        code = reconnect(store, error);
    }
    return code;
}

struct signature {
    char date[20];
    char text[400];
};

/* Only the date is signed, so the signature is as good as the secret to anyone who sees it. */
static void sign(struct credentials credentials, struct signature *signature) {
    struct tm parts;
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    strftime(signature->date, sizeof signature->date, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    HMAC(EVP_sha1(), credentials.password, (int)strlen(credentials.password), (const unsigned char *)signature->date,
         strlen(signature->date), digest, &size);
    int length =
        snprintf(signature->text, sizeof signature->text,
                 "MQv2-HMAC-SHA1 Credential=%.255s, SignedHeaders=x-mq-date-time, Signature=", credentials.user);
    for (size_t i = 0; i < size; i++) {
        snprintf(signature->text + length + 2 * i, 3, "%02X", digest[i]);
    }
}

void proxy_start(struct rocketmq *store, const struct topic *topic, struct grpc_call *call, const char *method,
                 const void *request, int64_t wait_ns) {
    struct credentials credentials = settings_credentials(store->settings);
    struct signature signature = {""};
    int64_t timeout_ns = time_after(store->host->timeout_ns, wait_ns);
    char path[80];
    char timeout[24];
    snprintf(path, sizeof path, "/apache.rocketmq.v2.MessagingService/%s", method);
    snprintf(timeout, sizeof timeout, "%" PRId64 "m", min_i64(timeout_ns / MOONQ_MILLISECOND, 99999999));
    if (credentials.user) {
        sign(credentials, &signature);
    }
    struct grpc_header headers[8] = {
        {"x-mq-client-id", topic->client}, {"x-mq-language", "CPP"}, {"x-mq-protocol", "v2"}};
    size_t count = 3;
    /* A poll must have this header. It would cut any other call off while a large message is still moving. */
    if (wait_ns > 0) {
        headers[count++] = (struct grpc_header){"grpc-timeout", timeout};
    }
    if (credentials.user) {
        headers[count++] = (struct grpc_header){"x-mq-date-time", signature.date};
        headers[count] = (struct grpc_header){"authorization", signature.text};
    }
    void *bytes = grpc_reserve_request(call, protobuf_c_message_get_packed_size(request));
    if (bytes) {
        protobuf_c_message_pack(request, bytes);
    }
    call->expected_ns = time_after(os_monotonic_ns(), wait_ns);
    call->deadline_ns = time_after(call->expected_ns, store->host->timeout_ns);
    grpc_start(store->channel, call, path, headers);
}

static void *allocate(void *arena, size_t size) {
    return arena_array(arena, 1, size);
}

static void leave_to_arena(void *arena, void *memory) {
    (void)arena;
    (void)memory;
}

void *proxy_take(struct rocketmq *store, struct grpc_call *call, const ProtobufCMessageDescriptor *descriptor) {
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &store->arena};
    void *reply = NULL;
    for (struct slice bytes; !reply && grpc_take_reply(call, &bytes);) {
        reply = protobuf_c_message_unpack(descriptor, &allocator, bytes.size, (const uint8_t *)bytes.data);
    }
    return reply;
}
