/* The RocketMQ store, down through gRPC to its socket. The input is the script of a mock proxy, against which the store
 * opens, puts, claims, extends, settles and closes. */
#include "store/rocketmq/rocketmq.h"
#include "../fuzz.h"
#include "../proxy.h"
#include "core/settings.h"

#include <signal.h>

#define QUEUE "mail"
/* The start of 20000 as protobuf writes it. */
#define SUCCESS "\xa0\x9c"

enum { MOST_CLAIMS = 1024 };

struct client {
    moonq_store_host host; /* first, for its functions */
    void *claims[MOST_CLAIMS];
    struct buffer bodies[MOST_CLAIMS];
    size_t claim_count;
    bool has_stored;
};

static void deliver(const moonq_store_host *host, const moonq_store_delivery *delivery) {
    struct client *client = (struct client *)host;
    EXPECT(delivery->claim && delivery->id && client->claim_count < MOST_CLAIMS);
    buffer_append(&client->bodies[client->claim_count], delivery->data, delivery->size);
    client->claims[client->claim_count++] = delivery->claim;
}

static void wake(const moonq_store_host *host) {
    (void)host;
}

static void write_log(const moonq_store_host *host, moonq_level level, const char *message) {
    (void)host;
    (void)level;
    fuzz_expect_message(message);
}

static bool succeeds(moonq_code code, const moonq_error *error) {
    if (code) {
        EXPECT(code == MOONQ_INVALID || code == MOONQ_UNAVAILABLE || code == MOONQ_UNKNOWN);
        fuzz_expect_message(error->message);
    }
    return code == MOONQ_OK;
}

static void put(struct client *client, void *store, moonq_store_message message) {
    moonq_error error;
    bool has_succeeded = succeeds(ROCKETMQ_METHODS.put(store, (moonq_store_message *[]){&message}, 1, &error), &error);
    EXPECT(message.is_stored == has_succeeded);
    client->has_stored |= has_succeeded;
}

static void end_claims(struct client *client, void *store) {
    bool are_lost[MOST_CLAIMS] = {0};
    moonq_error error;
    succeeds(ROCKETMQ_METHODS.extend(store, client->claims, are_lost, client->claim_count, &error), &error);
    if (succeeds(ROCKETMQ_METHODS.settle(store, client->claims, client->claim_count, &error), &error)) {
        return;
    }
    for (size_t i = 0; i < client->claim_count; i++) {
        ROCKETMQ_METHODS.release(store, client->claims[i]);
    }
}

static void use_store(struct client *client, void *store) {
    moonq_error error;
    put(client, store, (moonq_store_message){QUEUE, "id", "job", 3, INT64_MAX});
    for (int round = 0; round < 2; round++) {
        succeeds(ROCKETMQ_METHODS.claim(store, QUEUE, 40, &error), &error);
        ROCKETMQ_METHODS.finish_claims(store);
    }
    moonq_code code;
    do {
        code = ROCKETMQ_METHODS.claim(store, MOONQ_DEAD_LETTERS, 1, &error);
    } while (code == MOONQ_TIMEOUT);
    succeeds(code, &error);
    if (client->claim_count > 0) {
        end_claims(client, store);
    }
    put(client, store, (moonq_store_message){MOONQ_DEAD_LETTERS, "", "job", 3, 0, "it has failed"});
}

FUZZ_TARGET(rocketmq) {
    static const char *const QUEUES[] = {QUEUE};
    /* The courier's thread is deaf to it. */
    signal(SIGPIPE, SIG_IGN);
    struct fuzz_proxy proxy;
    fuzz_proxy_start(&proxy, input);
    struct address address = {proxy.address.sun_path};
    struct store_settings settings = {.url = {"", &address, 1, {"key", "secret"}}, .prefix = DEFAULT_PREFIX};
    struct client client = {
        {MOONQ_STORE_VERSION, "", QUEUES, 1, MOONQ_SECOND, 3600 * MOONQ_SECOND, 5, deliver, wake, write_log}};
    void *store;
    moonq_error error;
    if (succeeds(ROCKETMQ_METHODS.open(&settings, &client.host, &store, &error), &error)) {
        use_store(&client, store);
        ROCKETMQ_METHODS.close(store);
    }
    fuzz_proxy_stop(&proxy);
    /* It believes nothing that it was not told. */
    struct slice sent = buffer_slice(&proxy.sent);
    EXPECT(proxy.has_sent_raw_bytes || !client.has_stored || fuzz_contains(sent, slice_of(SUCCESS)));
    for (size_t i = 0; i < client.claim_count; i++) {
        EXPECT(proxy.has_sent_raw_bytes || fuzz_contains(sent, buffer_slice(&client.bodies[i])));
        buffer_free(&client.bodies[i]);
    }
    buffer_free(&proxy.sent);
}
