/* Claiming. RocketMQ cannot be asked without waiting, so a claim starts long polls which deliver their messages as they
 * end. */
#include "store/rocketmq/methods.h"

/* A stock proxy makes a poll wait for at least 5 seconds, whatever it asks for. */
static const int64_t POLL_NS = MOONQ_SECOND;
static const int64_t LONGEST_POLL_NS = 20 * MOONQ_SECOND;
static const int64_t STOCK_POLL_NS = 5 * MOONQ_SECOND;
static const int64_t PAUSE_AFTER_FAILURE_NS = MOONQ_SECOND;
static const int64_t STOCK_LEAST_INVISIBILITY_NS = 10 * MOONQ_SECOND;
/* How long a claim waits for a busy broker. Without this wait, a queue with a backlog would look empty and lose its
 * turn. */
static const int64_t BUSY_WAIT_NS = 25 * MOONQ_MILLISECOND;

/* A broker gives up to 32, but only 8 from the disk. */
enum { MOST_PER_POLL = 32, SIGN_OF_A_BACKLOG = 8, MOST_POLLS_PER_BROKER = 8 };

static void deliver(struct rocketmq *store, struct topic *topic, struct broker *broker, const Mq__Message *message) {
    const Mq__Facts *facts = message->facts;
    if (!facts || !facts->id || !facts->receipt) {
        return;
    }
    struct receipt *receipt = calloc(1, sizeof *receipt + strlen(facts->id) + 1);
    if (!receipt || !(receipt->handle = strdup(facts->receipt))) {
        free(receipt);
        return;
    }
    receipt->topic = topic;
    receipt->broker = broker;
    receipt->hidden_until_ns = os_monotonic_ns() + store->invisible_ns;
    memcpy(receipt->id, facts->id, strlen(facts->id) + 1);
    uint32_t crash_count = facts->deliveries > 1 ? (uint32_t)facts->deliveries - 1 : 0;
    store->host->deliver(store->host, &(moonq_store_delivery){topic->queue, message->body.data, message->body.len,
                                                              receipt, crash_count, receipt->id});
}

static bool has_working_broker(const struct topic *topic) {
    bool found = false;
    for (const struct broker *broker = topic->brokers; broker < topic->brokers + MOST_BROKERS; broker++) {
        found |= broker->is_listed && !broker->has_failed;
    }
    return found;
}

/* A claim reports a failure that all brokers share. The failure of one broker is logged here, once another works. */
static void note_success(const struct rocketmq *store, struct topic *topic, struct broker *broker) {
    broker->has_failed = false;
    broker->is_logged = false;
    for (struct broker *other = topic->brokers; other < topic->brokers + MOST_BROKERS; other++) {
        if (other->is_listed && other->has_failed && !other->is_logged) {
            other->is_logged = true;
            log_proxy_error(store, &topic->error, "one of its brokers is failing, and the jobs of the others go on");
        }
    }
}

/* A proxy that has forgotten this process fails its receives as an internal error. */
static void note_status(struct rocketmq *store, struct topic *topic, const struct poll *poll, const void *reply) {
    int status = status_of(reply);
    if (status == STATUS_BAD_INVISIBLE_TIME && store->invisible_ns < STOCK_LEAST_INVISIBILITY_NS) {
        store->invisible_ns = STOCK_LEAST_INVISIBILITY_NS;
    } else if (status != STATUS_OK && status != STATUS_NO_MESSAGE) {
        describe_failed_call(store, topic, &poll->call, reply, &topic->error);
        topic->is_registered = false;
        poll->broker->has_failed = true;
        poll->broker->next_poll_ns = os_monotonic_ns() + PAUSE_AFTER_FAILURE_NS;
    } else {
        note_success(store, topic, poll->broker);
    }
}

static void end_poll(struct rocketmq *store, struct topic *topic, struct poll *poll) {
    if (poll->call.status != GRPC_OK) {
        note_status(store, topic, poll, NULL);
    }
    if (poll->count == 0) {
        store->host->wake(store->host);
    }
    poll->broker->is_busy = poll->count >= poll->most || poll->count >= SIGN_OF_A_BACKLOG;
    topic->poll_count--;
    topic->ended_polls++;
    grpc_close(&poll->call);
    poll->most = 0;
}

/* A poll's messages are delivered together at its end, so that the next claim finds the poll ended. */
void polls_process(struct rocketmq *store, struct topic *topic) {
    for (struct poll *poll = topic->polls; topic->poll_count > 0 && poll < topic->polls + MOST_POLLS; poll++) {
        if (poll->most == 0 || !poll->call.is_over) {
            continue;
        }
        for (const Mq__ReceiveReply *reply; (reply = proxy_take(store, &poll->call, &mq__receive_reply__descriptor));) {
            if (reply->message) {
                deliver(store, topic, poll->broker, reply->message);
                poll->count++;
            } else if (reply->status) {
                note_status(store, topic, poll, reply);
            }
        }
        end_poll(store, topic, poll);
    }
}

static void send_poll(struct rocketmq *store, struct topic *topic, struct poll *poll) {
    Mq__Broker source = {MESSAGE(broker), .name = poll->broker->name};
    Mq__Partition partition = {MESSAGE(partition), .topic = &topic->resource, .broker = &source};
    Mq__Filter filter = filter_for_all();
    Mq__Time invisible = time_of(store->invisible_ns);
    Mq__Time wait = time_of(POLL_NS);
    Mq__ReceiveRequest request = {
        MESSAGE(receive_request), .group = &topic->resource,   .partition = &partition, .filter = &filter,
        .has_most = true,         .most = (int32_t)poll->most, .invisible = &invisible, .wait = &wait};
    proxy_start(store, topic, &poll->call, "ReceiveMessage", &request, LONGEST_POLL_NS);
}

static void start_poll(struct rocketmq *store, struct topic *topic, struct broker *broker, size_t most) {
    struct poll *poll = topic->polls;
    while (poll->most > 0) {
        poll++;
    }
    *poll = (struct poll){
        .most = most < MOST_PER_POLL ? most : MOST_PER_POLL, .broker = broker, .started_ns = os_monotonic_ns()};
    topic->has_offsets = true;
    topic->poll_count++;
    send_poll(store, topic, poll);
}

/* A broker may start a new group at the last message. A poll for no messages fixes the group's offset. */
void topic_init_offsets(struct rocketmq *store, struct topic *topic) {
    moonq_error ignored;
    if (topic->has_offsets || topic_register(store, topic, &ignored)) {
        return;
    }
    for (size_t i = 0; i < MOST_BROKERS; i++) {
        topic->offset_polls[i].broker = &topic->brokers[i];
        if (topic->brokers[i].is_listed) {
            send_poll(store, topic, &topic->offset_polls[i]);
        }
    }
    topic->has_offsets = true;
    store->offset_poll_ns = os_monotonic_ns();
}

static size_t count_polls(const struct topic *topic, const struct broker *broker) {
    size_t count = 0;
    for (const struct poll *poll = topic->polls; poll < topic->polls + MOST_POLLS; poll++) {
        count += poll->most > 0 && poll->broker == broker;
    }
    return count;
}

/* How many messages the open polls will soon bring. A broker that keeps a poll waiting has no backlog, or is frozen. */
static size_t count_expected(struct topic *topic) {
    int64_t long_ago_ns = os_monotonic_ns() - POLL_NS;
    size_t count = 0;
    for (const struct poll *poll = topic->polls; poll < topic->polls + MOST_POLLS; poll++) {
        if (poll->most > 0 && poll->started_ns < long_ago_ns && count_polls(topic, poll->broker) > 1) {
            poll->broker->is_busy = false;
        }
        count += poll->most > 0 && poll->broker->is_busy ? poll->most : 0;
    }
    return count;
}

static bool has_backlog(const struct topic *topic) {
    bool found = false;
    for (const struct broker *broker = topic->brokers; broker < topic->brokers + MOST_BROKERS; broker++) {
        found |= broker->is_listed && broker->is_busy;
    }
    return found;
}

/* One poll reads one broker, so each broker gets a poll. */
static void poll_each_broker(struct rocketmq *store, struct topic *topic, size_t most, bool skips_failed) {
    for (struct broker *broker = topic->brokers; broker < topic->brokers + MOST_BROKERS; broker++) {
        bool is_backing_off = skips_failed && broker->has_failed && os_monotonic_ns() < broker->next_poll_ns;
        if (broker->is_listed && !is_backing_off && topic->poll_count < MOST_POLLS && count_polls(topic, broker) == 0) {
            start_poll(store, topic, broker, most);
        }
    }
}

/* Only a broker with a backlog is worth more than one poll. */
static void poll_busy_brokers(struct rocketmq *store, struct topic *topic, size_t most) {
    size_t expected = count_expected(topic);
    size_t skipped = 0;
    while (expected < most && skipped < MOST_BROKERS && topic->poll_count < MOST_POLLS) {
        struct broker *broker = &topic->brokers[topic->next_broker++ % MOST_BROKERS];
        if (broker->is_listed && broker->is_busy && count_polls(topic, broker) < MOST_POLLS_PER_BROKER) {
            start_poll(store, topic, broker, most - expected);
            expected += MOST_PER_POLL;
            skipped = 0;
        } else {
            skipped++;
        }
    }
}

static void await_all_polls(struct rocketmq *store, const struct topic *topic, int64_t until_ns) {
    while (topic->poll_count > 0 && os_monotonic_ns() < until_ns) {
        proxy_turn(store, until_ns);
    }
}

static moonq_code report_poll_error(const struct topic *topic, moonq_error *error) {
    *error = topic->error;
    return topic->error.code;
}

/* Succeeds once a poll of each broker has ended. The first polls may only find out how short a claim the proxy
 * allows. */
static moonq_code claim_dead_letters(struct rocketmq *store, struct topic *topic, size_t most, moonq_error *error) {
    if (topic->searched_with_ns != store->invisible_ns) {
        topic->searched_with_ns = store->invisible_ns;
        poll_each_broker(store, topic, most, false);
    }
    await_all_polls(store, topic, os_monotonic_ns() + BUSY_WAIT_NS);
    if (topic->poll_count > 0 || topic->searched_with_ns != store->invisible_ns) {
        return proxy_error(store, error, MOONQ_TIMEOUT, "has not said whether there are dead letters");
    }
    topic->searched_with_ns = 0;
    for (const struct broker *broker = topic->brokers; broker < topic->brokers + MOST_BROKERS; broker++) {
        if (broker->is_listed && broker->has_failed) {
            return report_poll_error(topic, error);
        }
    }
    return MOONQ_OK;
}

moonq_code rocketmq_claim(void *opened, const char *queue, size_t most, moonq_error *error) {
    struct rocketmq *store = opened;
    struct topic *topic = topic_of(store, queue);
    moonq_code code = topic_register(store, topic, error);
    if (code) {
        return code;
    }
    if (strcmp(queue, MOONQ_DEAD_LETTERS) == 0) {
        return claim_dead_letters(store, topic, most, error);
    }
    uint64_t ended_polls = topic->ended_polls;
    poll_each_broker(store, topic, most, has_working_broker(topic));
    poll_busy_brokers(store, topic, most);
    int64_t until_ns = os_monotonic_ns() + (has_backlog(topic) ? BUSY_WAIT_NS : 0);
    do {
        proxy_turn(store, until_ns);
    } while (topic->ended_polls == ended_polls && os_monotonic_ns() < until_ns);
    return has_working_broker(topic) ? MOONQ_OK : report_poll_error(topic, error);
}

static void cancel_polls(struct topic *topic) {
    for (struct poll *poll = topic->polls; poll < topic->polls + MOST_POLLS; poll++) {
        grpc_close(&poll->call);
        poll->most = 0;
    }
    topic->poll_count = 0;
}

void polls_close(struct topic *topic) {
    cancel_polls(topic);
    for (size_t i = 0; i < MOST_BROKERS; i++) {
        grpc_close(&topic->offset_polls[i].call);
    }
}

/* A poll that was abandoned could still take a message, which would then stay hidden and count as a crash. A poll that
 * takes much longer than usual has a frozen broker, and is not waited for. */
void rocketmq_finish_claims(void *opened) {
    struct rocketmq *store = opened;
    int64_t until_ns = time_after(os_monotonic_ns() + STOCK_POLL_NS, store->host->timeout_ns);
    for (size_t i = 0; i < store->topic_count; i++) {
        await_all_polls(store, &store->topics[i], until_ns);
        cancel_polls(&store->topics[i]);
    }
}
