/* A store of the host's own that is slow, or that fails for some messages and works for the rest. */
#include "base/buffer.h"
#include "host.h"
#include "moonq_store.h"
#include "os/clock.h"
#include "os/platform.h"
#include "parts.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if WITH_ROCKETMQ
#include <lz4frame.h>
#include <zlib.h>
#include <zstd.h>
#endif

/* A message that holds this word is the one that the store has trouble with. */
#define MARK "marked"
#define AWAIT(condition)                                                                                               \
    for (int64_t give_up_ns = os_monotonic_ns() + SECONDS(40); !(condition); platform_sleep(MOONQ_MILLISECOND)) {      \
        CHECK(os_monotonic_ns() < give_up_ns);                                                                         \
    }

enum { MOST_MESSAGES = 4096 };

struct message {
    struct buffer bytes;
    bool is_hidden; /* claimed, settled, dead or delayed */
};

struct broker {
    moonq_code put_failure; /* for a marked message, as are the next two */
    bool fails_settles;
    bool fails_extensions;
    moonq_code delay_failure; /* for any message with a delay */
    bool takes_all_or_none;
    int64_t put_time_ns; /* of each message */
    int64_t failure_time_ns;

    const moonq_store_host *host;
    struct message messages[MOST_MESSAGES];
    size_t count;
    atomic_int stored, dead, settled, released, failures, extensions, runs, marked_runs, stops;
    atomic_int largest_put;
    atomic_bool may_end;
    char last_failure[200];
};

static bool is_marked(const void *data, size_t size) {
    return size > 0 && memmem(data, size, MARK, strlen(MARK)) != NULL;
}

static bool is_claim_marked(const struct message *message) {
    return is_marked(message->bytes.data, message->bytes.size);
}

static void add_bytes(struct broker *broker, const void *data, size_t size, bool is_hidden) {
    CHECK(broker->count < MOST_MESSAGES);
    broker->messages[broker->count].is_hidden = is_hidden;
    buffer_append(&broker->messages[broker->count++].bytes, data, size);
}

static void add(struct broker *broker, const char *json) {
    add_bytes(broker, json, strlen(json), false);
}

static moonq_code fail(struct broker *broker, moonq_code code, moonq_error *error) {
    platform_sleep(broker->failure_time_ns);
    broker->failures++;
    snprintf(error->message, sizeof error->message, "not this one");
    return code;
}

static moonq_code open_broker(void *user, const moonq_store_host *host, void **store, moonq_error *error) {
    (void)error;
    ((struct broker *)user)->host = host;
    *store = user;
    return MOONQ_OK;
}

static void close_broker(void *store) {
    (void)store;
}

static moonq_code judge(const struct broker *broker, const moonq_store_message *message) {
    if (broker->delay_failure && message->due_ns != 0) {
        return broker->delay_failure;
    }
    return is_marked(message->data, message->size) ? broker->put_failure : MOONQ_OK;
}

static moonq_code put(void *store, moonq_store_message *const *messages, size_t count, moonq_error *error) {
    struct broker *broker = store;
    broker->largest_put = (int)count > broker->largest_put ? (int)count : broker->largest_put;
    for (size_t i = 0; broker->takes_all_or_none && i < count; i++) {
        if (judge(broker, messages[i])) {
            return fail(broker, judge(broker, messages[i]), error);
        }
    }
    for (size_t i = 0; i < count; i++) {
        moonq_store_message *message = messages[i];
        if (judge(broker, message)) {
            return fail(broker, judge(broker, message), error);
        }
        platform_sleep(broker->put_time_ns);
        add_bytes(broker, message->data, message->size, message->due_ns != 0 || strcmp(message->queue, "default") != 0);
        if (message->failure) {
            snprintf(broker->last_failure, sizeof broker->last_failure, "%s", message->failure);
            broker->dead++;
        }
        message->is_stored = true;
        broker->stored++;
    }
    return MOONQ_OK;
}

static moonq_code claim(void *store, const char *queue, size_t most, moonq_error *error) {
    (void)error;
    struct broker *broker = store;
    for (size_t i = 0; i < broker->count && most > 0 && strcmp(queue, "default") == 0; i++) {
        struct message *message = &broker->messages[i];
        if (!message->is_hidden) {
            message->is_hidden = true;
            broker->host->deliver(broker->host,
                                  &(moonq_store_delivery){queue, message->bytes.data, message->bytes.size, message});
            most--;
        }
    }
    return MOONQ_OK;
}

static moonq_code settle(void *store, void *const *claims, size_t count, moonq_error *error) {
    struct broker *broker = store;
    for (size_t i = 0; broker->fails_settles && i < count; i++) {
        if (is_claim_marked(claims[i])) {
            return fail(broker, MOONQ_UNAVAILABLE, error);
        }
    }
    broker->settled += (int)count;
    return MOONQ_OK;
}

static void release(void *store, void *released) {
    (void)released;
    ((struct broker *)store)->released++;
}

static moonq_code extend(void *store, void *const *claims, bool *are_lost, size_t count, moonq_error *error) {
    struct broker *broker = store;
    for (size_t i = 0; i < count; i++) {
        are_lost[i] = false;
        if (broker->fails_extensions && is_claim_marked(claims[i])) {
            return fail(broker, MOONQ_UNAVAILABLE, error);
        }
    }
    broker->extensions++;
    return MOONQ_OK;
}

static void count_run(void *user, moonq_context *context) {
    (void)context;
    ((struct broker *)user)->runs++;
}

static void fail_run(void *user, moonq_context *context) {
    ((struct broker *)user)->marked_runs++;
    moonq_context_fail(context, "on purpose", MOONQ_CONFIGURED);
}

static void hold(void *user, moonq_context *context) {
    struct broker *broker = user;
    broker->runs++;
    while (!broker->may_end && moonq_context_sleep(context, MOONQ_MILLISECOND)) {
    }
    broker->stops += !broker->may_end;
}

static void ignore_entry(void *user, moonq_level level, const char *entry) {
    (void)user;
    (void)level;
    (void)entry;
}

static moonq_runtime *open_on(struct broker *broker, const char *yaml) {
    static const moonq_store_methods METHODS = {MOONQ_STORE_VERSION,
                                                open_broker,
                                                close_broker,
                                                put,
                                                claim,
                                                settle,
                                                release,
                                                extend,
                                                .poll_period_ns = 5 * MOONQ_MILLISECOND};
    moonq_config *config = host_config(yaml);
    CHECK_OK(moonq_config_set(config, "store", "broker:", &failure));
    CHECK_OK(moonq_config_add_store(config, "broker", &METHODS, broker, &failure));
    CHECK_OK(moonq_config_add_task(config, "count", count_run, broker, &failure));
    CHECK_OK(moonq_config_add_task(config, MARK, fail_run, broker, &failure));
    CHECK_OK(moonq_config_add_task(config, "hold", hold, broker, &failure));
    moonq_config_set_logger(config, ignore_entry, NULL);
    return host_open(config);
}

static void close_all(moonq_runtime *runtime, struct broker *broker) {
    broker->may_end = true;
    moonq_free(runtime);
    for (size_t i = 0; i < broker->count; i++) {
        buffer_free(&broker->messages[i].bytes);
    }
}

static moonq_code enqueue(moonq_runtime *runtime, const char *entry) {
    moonq_request *request = moonq_request_new();
    host_read_entry(request, entry);
    moonq_code code = moonq_enqueue(runtime, request, NULL, &failure);
    moonq_request_free(request);
    return code;
}

/* Once the store has failed several times, more jobs are sent, and each must run and be settled. */
static void check_others_go_on(moonq_runtime *runtime, struct broker *broker) {
    AWAIT(broker->failures >= 3);
    for (int i = 1; i <= 5; i++) {
        int settled = broker->settled;
        CHECK_OK(enqueue(runtime, "{'task': 'count'}"));
        AWAIT(broker->runs == i && broker->settled > settled);
    }
}

#define RETRIES_LATER "{workers: 1, store: {timeout: 2s}, defaults: {retry: {count: 1, delay: 2h}}}"

TEST(runs_other_jobs_while_a_store_fails_for_one_retry) {
    static struct broker broker = {.put_failure = MOONQ_UNKNOWN, .takes_all_or_none = true};
    add(&broker, "{\"task\": \"" MARK "\"}");
    moonq_runtime *runtime = open_on(&broker, RETRIES_LATER);
    check_others_go_on(runtime, &broker);
    CHECK(broker.marked_runs == 1 && broker.released == 0);
    close_all(runtime, &broker);
    CHECK_EQUAL(1, broker.released);
}

TEST(keeps_up_the_claim_of_a_job_whose_retry_is_not_yet_stored) {
    static struct broker broker = {.put_failure = MOONQ_UNAVAILABLE};
    add(&broker, "{\"task\": \"" MARK "\"}");
    moonq_runtime *runtime = open_on(&broker, "{limits: {lease: 1s}, store: {timeout: 400ms}}");
    AWAIT(broker.failures > 0);
    int extensions = broker.extensions;
    AWAIT(broker.extensions > extensions);
    close_all(runtime, &broker);
}

TEST(runs_other_jobs_while_a_store_fails_to_settle_one) {
    static struct broker broker = {.fails_settles = true};
    add(&broker, "{\"task\": \"echo\", \"payload\": \"" MARK "\"}");
    moonq_runtime *runtime = open_on(&broker, RETRIES_LATER);
    check_others_go_on(runtime, &broker);
    close_all(runtime, &broker);
}

static void check_retry_waits(struct broker *broker) {
    add(broker, "{\"task\": \"" MARK "\"}");
    moonq_runtime *runtime = open_on(broker, RETRIES_LATER);
    /* The second message is the first, put back because it came early. */
    AWAIT(broker->stored >= 2 && broker->settled >= 2);
    CHECK(broker->marked_runs == 1 && broker->released == 0 && broker->dead == 0);
    close_all(runtime, broker);
}

TEST(stores_a_retry_without_the_delay_that_a_store_refuses_and_does_not_run_it_early) {
    static struct broker broker = {.delay_failure = MOONQ_INVALID};
    check_retry_waits(&broker);
}

TEST(stores_a_retry_without_the_delay_that_a_store_keeps_failing_on) {
    static struct broker broker = {.delay_failure = MOONQ_UNAVAILABLE};
    check_retry_waits(&broker);
}

TEST(stores_other_new_jobs_while_a_store_fails_for_one) {
    static struct broker broker = {.put_failure = MOONQ_UNAVAILABLE, .takes_all_or_none = true};
    moonq_runtime *runtime = open_on(&broker, RETRIES_LATER);
    moonq_future *future = host_submit(runtime, "{'task': '" MARK "'}");
    check_others_go_on(runtime, &broker);
    moonq_future_release(future);
    close_all(runtime, &broker);
}

TEST(times_out_a_new_job_that_a_store_always_fails_for) {
    static struct broker broker = {.put_failure = MOONQ_UNAVAILABLE};
    moonq_runtime *runtime = open_on(&broker, "{workers: 0, store: {timeout: 200ms}}");
    CHECK_EQUAL(MOONQ_UNAVAILABLE, enqueue(runtime, "{'task': '" MARK "'}"));
    CHECK_TEXT("not this one", failure.message);
    close_all(runtime, &broker);
}

/* Each try takes longer than the pause after it. */
TEST(gives_up_all_that_waits_for_a_store_that_is_slow_to_fail) {
    static struct broker broker = {.put_failure = MOONQ_UNAVAILABLE, .failure_time_ns = 600 * MOONQ_MILLISECOND};
    moonq_runtime *runtime = open_on(&broker, "{workers: 0, store: {timeout: 200ms}}");
    for (int i = 0; i < 100; i++) {
        moonq_future_release(host_submit(runtime, "{'task': '" MARK "'}"));
    }
    close_all(runtime, &broker);
    CHECK(broker.failures < 20);
}

TEST(stops_only_the_job_whose_claim_a_store_fails_to_extend) {
    static struct broker broker = {.fails_extensions = true};
    add(&broker, "{\"task\": \"hold\", \"payload\": \"" MARK "\"}");
    add(&broker, "{\"task\": \"hold\"}");
    moonq_runtime *runtime = open_on(&broker, "{workers: 2, limits: {lease: 2s}, defaults: {timeout: none}}");
    AWAIT(broker.stops > 0);
    int extensions = broker.extensions;
    AWAIT(broker.extensions > extensions || broker.stops > 1);
    CHECK_EQUAL(1, broker.stops);
    close_all(runtime, &broker);
}

/* Together the messages take longer than the lease and than the timeout. */
TEST(renews_claims_during_a_long_batch_which_does_not_time_out) {
    enum { COUNT = 1000 };
    static struct broker broker = {.put_time_ns = 3 * MOONQ_MILLISECOND};
    static moonq_request *requests[COUNT];
    add(&broker, "{\"task\": \"hold\"}");
    moonq_runtime *runtime = open_on(&broker, "{workers: 1, limits: {lease: 2s}, store: {timeout: 1s}, "
                                              "defaults: {timeout: none}, queues: {other: {}}}");
    AWAIT(broker.runs == 1);
    for (size_t i = 0; i < COUNT; i++) {
        requests[i] = moonq_request_new();
        host_read_entry(requests[i], "{'task': 'count', 'queue': 'other'}");
    }
    CHECK_OK(moonq_enqueue_many(runtime, (const moonq_request *const *)requests, COUNT, NULL, &failure));
    CHECK(broker.stored == COUNT && broker.stops == 0 && broker.largest_put < COUNT / 10);
    for (size_t i = 0; i < COUNT; i++) {
        moonq_request_free(requests[i]);
    }
    close_all(runtime, &broker);
}

#if WITH_ROCKETMQ

enum format { FORMAT_GZIP, FORMAT_ZLIB, FORMAT_LZ4, FORMAT_ZSTD, FORMAT_COUNT };

static size_t deflate_into(struct buffer *target, struct slice text, int window_bits) {
    z_stream stream = {(Bytef *)text.data, (uInt)text.size, .next_out = (Bytef *)target->data, (uInt)target->capacity};
    CHECK(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY) == Z_OK);
    CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
    return stream.total_out;
}

/* A job with a payload of this many letters. `cut` bytes are left off its end. */
static void add_compressed(struct broker *broker, enum format format, int letters, size_t cut) {
    struct buffer text = {0};
    struct buffer body = {0};
    buffer_format(&text, "{\"task\": \"count\", \"payload\": \"%0*d\"}", letters, 0);
    CHECK(buffer_reserve(&body, text.size + 1000));
    if (format == FORMAT_LZ4) {
        body.size = LZ4F_compressFrame(body.data, body.capacity, text.data, text.size, NULL);
    } else if (format == FORMAT_ZSTD) {
        body.size = ZSTD_compress(body.data, body.capacity, text.data, text.size, 1);
    } else {
        body.size = deflate_into(&body, buffer_slice(&text), format == FORMAT_GZIP ? MAX_WBITS + 16 : MAX_WBITS);
    }
    add_bytes(broker, body.data, body.size - cut, false);
    buffer_free(&text);
    buffer_free(&body);
}

TEST(runs_a_compressed_message_of_each_format) {
    static struct broker broker;
    for (enum format format = 0; format < FORMAT_COUNT; format++) {
        add_compressed(&broker, format, 10, 0);
        add_compressed(&broker, format, 1000000, 0);
    }
    moonq_runtime *runtime = open_on(&broker, "");
    AWAIT(broker.settled == 2 * FORMAT_COUNT);
    CHECK(broker.runs == 2 * FORMAT_COUNT && broker.dead == 0);
    close_all(runtime, &broker);
}

static void check_buried_as_it_came(enum format format, int letters, size_t cut, const char *reason) {
    struct broker *broker = calloc(1, sizeof *broker);
    CHECK(broker);
    add_compressed(broker, format, letters, cut);
    moonq_runtime *runtime = open_on(broker, "limits: {payload: 1KiB}");
    AWAIT(broker->settled == 1);
    const struct buffer *sent = &broker->messages[0].bytes;
    const struct buffer *dead = &broker->messages[1].bytes;
    CHECK(broker->dead == 1 && broker->runs == 0 && strstr(broker->last_failure, reason));
    CHECK(dead->size == sent->size && memcmp(dead->data, sent->data, sent->size) == 0);
    close_all(runtime, broker);
    free(broker);
}

TEST(buries_a_compressed_message_that_is_cut_short_or_too_large) {
    for (enum format format = 0; format < FORMAT_COUNT; format++) {
        check_buried_as_it_came(format, 100, 3, "damaged or cut short");
        check_buried_as_it_came(format, 2000, 0, "more than limits.payload");
        check_buried_as_it_came(format, 1000000, 0, "it expands to more than");
    }
}

#endif
