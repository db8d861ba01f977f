/* Sending messages. A batch would give all its messages the id and the delay of the first, so each has a call of its
 * own, and many are under way at once. */
#include "store/rocketmq/methods.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_SENDS = 128 };

static const int64_t SHORTEST_DELAY_NS = MOONQ_SECOND;
/* Every message of a DELAY topic needs a time. One that is this far in the past skips the broker's timer, even if the
 * clocks differ. */
static const int64_t LONG_AGO_NS = 3600 * MOONQ_SECOND;
static const int64_t SHORT_TIMEOUTS_NS = 30 * MOONQ_SECOND;

struct send {
    struct grpc_call call;
    moonq_store_message *message; /* NULL while the slot is free */
    int64_t delay_ns;             /* 0 without a delay */
    int64_t started_ns;
};

static int64_t wall_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * MOONQ_SECOND + now.tv_nsec;
}

/* A proxy gives sends to its brokers in turn, even to a frozen one. So for a while after a send has gone unanswered,
 * sends time out early, and their repeats may reach another broker. */
static int64_t send_timeout_ns(const struct rocketmq *store) {
    enum { PARTS_OF_THE_TIMEOUT = 8, TIMES_THE_USUAL = 4 };
    int64_t timeout_ns = store->host->timeout_ns;
    int64_t short_ns = max_i64(timeout_ns / PARTS_OF_THE_TIMEOUT, TIMES_THE_USUAL * store->last_send_ns);
    return os_monotonic_ns() < store->short_timeouts_until_ns ? min_i64(short_ns, timeout_ns) : timeout_ns;
}

static void restart_timeout(const struct rocketmq *store, struct send *send) {
    send->call.expected_ns = os_monotonic_ns();
    send->call.deadline_ns = time_after(send->call.expected_ns, send_timeout_ns(store));
}

/* A message that comes too early is put again, so a long delay is made of several shorter ones. */
static void start_send(struct rocketmq *store, struct send *send) {
    const moonq_store_message *source = send->message;
    struct topic *topic = topic_of(store, source->queue);
    int64_t now_ns = wall_time_ns();
    send->delay_ns = min_i64(max_i64(source->due_ns, now_ns) - now_ns, store->longest_delay_ns);
    char id[40];
    snprintf(id, sizeof id, "01%016" PRIX64 "%016" PRIX64, store->identity, ++store->last_message);
    Mq__Time born = time_of(now_ns);
    Mq__Time due = time_of(send->delay_ns > 0 ? now_ns + send->delay_ns : now_ns - LONG_AGO_NS);
    Mq__Facts facts = {MESSAGE(facts), .id = id, .born = &born, .due = &due};
    facts.n_keys = source->job_id[0] != '\0';
    facts.keys = (char *[]){(char *)source->job_id};
    facts.has_encoding = true;
    facts.encoding = ENCODING_IDENTITY;
    facts.has_type = true;
    facts.type = TYPE_DELAY;
    Mq__Property failure = {MESSAGE(property), .key = "moonq-failure", .value = (char *)source->failure};
    Mq__Message message = {MESSAGE(message), .topic = &topic->resource, .facts = &facts, .has_body = true,
                           .body = {source->size, (uint8_t *)source->data}};
    message.n_properties = source->failure && source->failure[0];
    message.properties = (Mq__Property *[]){&failure};
    Mq__SendRequest request = {MESSAGE(send_request), .n_messages = 1, .messages = (Mq__Message *[]){&message}};
    proxy_start(store, topic, &send->call, "SendMessage", &request, 0);
    restart_timeout(store, send);
    send->started_ns = send->call.expected_ns;
}

/* Of two failures, the one that leaves more in doubt counts. */
static void note_failure(moonq_error *error, moonq_code *code, const moonq_error *failure) {
    if (!*code || failure->code == MOONQ_UNKNOWN) {
        *error = *failure;
        *code = failure->code;
    }
}

/* Whether the proxy's reply leaves it open if a broker has the message. */
static bool may_be_stored(int status) {
    return status != STATUS_THROTTLED && status != STATUS_WRONG_TYPE;
}

/* A delayed message is numbered in the broker's timer instead. */
static bool is_first_of_partition(const struct send *send, const Mq__SendReply *reply) {
    return send->delay_ns == 0 && reply->n_results > 0 && reply->results[0]->offset == 0;
}

static void note_unanswered_send(struct rocketmq *store, const struct topic *topic) {
    size_t broker_count = 0;
    for (size_t i = 0; i < MOST_BROKERS; i++) {
        broker_count += topic->brokers[i].is_listed;
    }
    if (broker_count > 1 && os_monotonic_ns() >= store->short_timeouts_until_ns) {
        store->short_timeouts_until_ns = os_monotonic_ns() + SHORT_TIMEOUTS_NS;
    }
}

/* Returns false if the message has been sent again, with a shorter delay. */
static bool finish_send(struct rocketmq *store, struct send *send, moonq_code *code, moonq_error *error) {
    const Mq__SendReply *reply = proxy_take(store, &send->call, &mq__send_reply__descriptor);
    struct topic *topic = topic_of(store, send->message->queue);
    if (is_delay_refused(reply) && send->delay_ns > SHORTEST_DELAY_NS) {
        store->longest_delay_ns = min_i64(store->longest_delay_ns, max_i64(send->delay_ns / 2, SHORTEST_DELAY_NS));
        grpc_close(&send->call);
        start_send(store, send);
        return false;
    }
    if (send->call.status == GRPC_DEADLINE_EXCEEDED || status_of(reply) == STATUS_PROXY_TIMEOUT) {
        note_unanswered_send(store, topic);
    }
    send->message->is_stored = status_of(reply) == STATUS_OK;
    if (send->message->is_stored) {
        store->last_send_ns = os_monotonic_ns() - send->started_ns;
        topic->is_new |= is_first_of_partition(send, reply);
    } else {
        moonq_error failure;
        describe_failed_call(store, topic, &send->call, reply, &failure);
        bool is_in_doubt = failure.code == MOONQ_UNAVAILABLE && may_be_stored(status_of(reply));
        failure.code = is_in_doubt ? MOONQ_UNKNOWN : failure.code;
        note_failure(error, code, &failure);
    }
    grpc_close(&send->call);
    send->message = NULL;
    return true;
}

/* Returns how many sends have ended. The rest may have been waiting behind them, so their timeouts start again. */
static size_t finish_sends(struct rocketmq *store, struct send *sends, moonq_code *code, moonq_error *error) {
    size_t ended = 0;
    bool has_stored_any = false;
    for (struct send *send = sends; send < sends + MOST_SENDS; send++) {
        const moonq_store_message *message = send->message;
        if (message && send->call.is_over && finish_send(store, send, code, error)) {
            has_stored_any |= message->is_stored;
            ended++;
        }
    }
    for (struct send *send = sends; has_stored_any && send < sends + MOST_SENDS; send++) {
        if (send->message) {
            restart_timeout(store, send);
        }
    }
    return ended;
}

static moonq_code send_all(struct rocketmq *store, moonq_store_message *const *messages, size_t count,
                           moonq_error *error) {
    moonq_code code = MOONQ_OK;
    struct send sends[MOST_SENDS] = {0};
    size_t started = 0;
    size_t in_flight = 0;
    while (in_flight > 0 || (!code && started < count)) {
        for (struct send *send = sends; send < sends + MOST_SENDS && !code && started < count; send++) {
            if (!send->message) {
                send->message = messages[started++];
                start_send(store, send);
                in_flight++;
            }
        }
        proxy_turn(store, NEVER);
        in_flight -= finish_sends(store, sends, &code, error);
    }
    return code;
}

moonq_code rocketmq_put(void *opened, moonq_store_message *const *messages, size_t count, moonq_error *error) {
    struct rocketmq *store = opened;
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; !code && i < count; i++) {
        bool is_checked = i > 0 && messages[i]->queue == messages[i - 1]->queue;
        code = is_checked ? MOONQ_OK : topic_find_route(store, topic_of(store, messages[i]->queue), error);
        if (!code && messages[i]->failure) {
            topic_init_offsets(store, topic_of(store, MOONQ_DEAD_LETTERS));
        }
    }
    code = code ? code : send_all(store, messages, count, error);
    /* The poll of topic_init_offsets keeps a broker busy if there is a backlog, so only the sender of a topic's first
     * job makes one. */
    for (struct topic *topic = store->topics; !code && topic < store->topics + store->topic_count; topic++) {
        if (topic->is_new) {
            topic->is_new = false;
            topic_init_offsets(store, topic);
        }
    }
    return code;
}
