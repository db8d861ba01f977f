/* Acknowledging messages. The `settle` method waits only for the brokers that answer. The other acks are tried in the
 * background until their claims expire, so that a broker which is down holds up no other broker's jobs. */
#include "store/rocketmq/methods.h"

static const int64_t RETRY_PERIOD_NS = MOONQ_SECOND / 2;

static void ack_free(struct rocketmq *store, struct ack *ack) {
    TAILQ_REMOVE(&store->acks, ack, link);
    grpc_close(&ack->call);
    for (size_t i = 0; i < ack->count; i++) {
        rocketmq_release(store, ack->receipts[i]);
    }
    free(ack);
}

static void send_ack(struct rocketmq *store, struct ack *ack) {
    struct topic *topic = ack->receipts[0]->topic;
    Mq__Ack entries[MOST_ACKS_PER_CALL];
    Mq__Ack *list[MOST_ACKS_PER_CALL];
    for (size_t i = 0; i < ack->count; i++) {
        entries[i] = (Mq__Ack){MESSAGE(ack), .id = ack->receipts[i]->id, .receipt = ack->receipts[i]->handle};
        list[i] = &entries[i];
    }
    Mq__AckRequest request = {MESSAGE(ack_request), .group = &topic->resource, .topic = &topic->resource,
                              .n_acks = ack->count, .acks = list};
    proxy_start(store, topic, &ack->call, "AckMessage", &request, 0);
    ack->is_sent = true;
}

static Mq__Reply worst_of(const Mq__AckReply *reply) {
    Mq__Reply worst = {MESSAGE(reply), .status = reply ? reply->status : NULL};
    for (size_t i = 0; reply && i < reply->n_acks; i++) {
        bool is_harmless = status_of(&worst) == STATUS_MIXED || status_of(&worst) == STATUS_OK ||
                           (status_of(&worst) == STATUS_BAD_RECEIPT && status_of(reply->acks[i]) != STATUS_OK);
        worst.status = is_harmless ? reply->acks[i]->status : worst.status;
    }
    return worst;
}

static bool has_expired(const struct ack *ack) {
    int64_t last_ns = 0;
    for (size_t i = 0; i < ack->count; i++) {
        last_ns = max_i64(last_ns, ack->receipts[i]->hidden_until_ns);
    }
    return last_ns <= os_monotonic_ns();
}

static void warn_of_repeat(const struct rocketmq *store) {
    store->host->write_log(store->host, MOONQ_LOG_WARN,
                           "a claim ran out before its job's outcome was stored, so the job will run again");
}

/* Returns whether the ack is over. An expired handle will never work, and its message is delivered again. */
static bool finish_ack(struct rocketmq *store, struct ack *ack) {
    Mq__Reply worst = worst_of(proxy_take(store, &ack->call, &mq__ack_reply__descriptor));
    struct broker *broker = ack->receipts[0]->broker;
    if (status_of(&worst) == STATUS_OK) {
        store->answered_ns = os_monotonic_ns();
        broker->is_slow = false;
        broker->fails_acks = false;
        return true;
    }
    if (status_of(&worst) == STATUS_BAD_RECEIPT) {
        warn_of_repeat(store);
        return true;
    }
    if (!broker->fails_acks) {
        moonq_error failure;
        describe_failed_call(store, ack->receipts[0]->topic, &ack->call, &worst, &failure);
        log_proxy_error(store, &failure, "finished jobs run again unless it acknowledges them before their claims end");
        broker->fails_acks = true;
    }
    grpc_close(&ack->call);
    ack->is_sent = false;
    ack->next_try_ns = os_monotonic_ns() + RETRY_PERIOD_NS;
    return false;
}

static bool is_extending(const struct ack *ack) {
    bool found = false;
    for (size_t i = 0; i < ack->count; i++) {
        found |= ack->receipts[i]->is_extending;
    }
    return found;
}

/* Returns whether the ack is over. */
static bool process_ack(struct rocketmq *store, struct ack *ack) {
    if (ack->is_sent) {
        return ack->call.is_over && finish_ack(store, ack);
    }
    if (os_monotonic_ns() < ack->next_try_ns || is_extending(ack)) {
        return false;
    }
    if (ack->next_try_ns > 0 && has_expired(ack)) {
        warn_of_repeat(store);
        return true;
    }
    if (grpc_channel_is_open(store->channel)) {
        send_ack(store, ack);
    } else {
        /* The next claim connects again. */
        store->host->wake(store->host);
        ack->next_try_ns = os_monotonic_ns() + RETRY_PERIOD_NS;
    }
    return false;
}

int64_t acks_process(struct rocketmq *store) {
    int64_t next_ns = NEVER;
    for (struct ack *ack = TAILQ_FIRST(&store->acks), *next; ack; ack = next) {
        next = TAILQ_NEXT(ack, link);
        if (process_ack(store, ack)) {
            ack_free(store, ack);
            /* A method may be waiting for this ack. */
            next_ns = 0;
        } else if (!ack->is_sent && !is_extending(ack)) {
            next_ns = min_i64(next_ns, ack->next_try_ns);
        }
    }
    return next_ns;
}

/* ---- Settling ---- */

/* Returns false without memory. */
static bool add_receipt(struct acks *acks, struct receipt *receipt) {
    struct ack *ack;
    TAILQ_FOREACH(ack, acks, link) {
        if (ack->count < MOST_ACKS_PER_CALL && ack->receipts[0]->broker == receipt->broker) {
            break;
        }
    }
    if (!ack && (ack = calloc(1, sizeof *ack))) {
        TAILQ_INSERT_HEAD(acks, ack, link);
    }
    if (ack) {
        ack->receipts[ack->count++] = receipt;
    }
    return ack != NULL;
}

/* Takes all of the receipts or, without memory, none. */
static bool take_receipts(struct rocketmq *store, void *const *claims, size_t count) {
    struct acks acks = TAILQ_HEAD_INITIALIZER(acks);
    bool has_memory = true;
    for (size_t i = 0; has_memory && i < count; i++) {
        has_memory = add_receipt(&acks, claims[i]);
    }
    for (struct ack *ack; !has_memory && (ack = TAILQ_FIRST(&acks));) {
        TAILQ_REMOVE(&acks, ack, link);
        free(ack);
    }
    TAILQ_CONCAT(&store->acks, &acks, link);
    return has_memory;
}

/* The first ack that is on its first try, with a broker that usually answers. NULL if there is none. */
static struct ack *find_awaited(const struct rocketmq *store) {
    struct ack *ack = TAILQ_FIRST(&store->acks);
    while (ack && (ack->next_try_ns > 0 || ack->receipts[0]->broker->is_slow)) {
        ack = TAILQ_NEXT(ack, link);
    }
    return ack;
}

/* A broker counts as slow once no call at all has succeeded for this long. */
static void await_acks(struct rocketmq *store, int64_t timeout_ns) {
    int64_t started_ns = os_monotonic_ns();
    proxy_turn(store, 0);
    for (struct ack *ack; (ack = find_awaited(store));) {
        int64_t until_ns = time_after(max_i64(started_ns, store->answered_ns), timeout_ns);
        if (os_monotonic_ns() < until_ns) {
            proxy_turn(store, until_ns);
        } else {
            ack->receipts[0]->broker->is_slow = true;
        }
    }
}

moonq_code rocketmq_settle(void *opened, void *const *claims, size_t count, moonq_error *error) {
    struct rocketmq *store = opened;
    moonq_code code = proxy_connect(store, error);
    if (code) {
        return code;
    }
    if (!take_receipts(store, claims, count)) {
        return error_no_memory(error);
    }
    await_acks(store, receipts_timeout_ns(store));
    return MOONQ_OK;
}

void acks_close(struct rocketmq *store) {
    moonq_error ignored;
    if (!TAILQ_EMPTY(&store->acks) && !proxy_connect(store, &ignored)) {
        /* Each ack counts as being on its first try again. */
        for (struct ack *ack = TAILQ_FIRST(&store->acks); ack; ack = TAILQ_NEXT(ack, link)) {
            ack->next_try_ns = 0;
            ack->receipts[0]->broker->is_slow = false;
        }
        await_acks(store, store->host->timeout_ns);
    }
    if (!TAILQ_EMPTY(&store->acks)) {
        store->host->write_log(store->host, MOONQ_LOG_ERROR,
                               "RocketMQ has not acknowledged some finished jobs, which will run again");
    }
    for (struct ack *ack = TAILQ_FIRST(&store->acks), *next; ack; ack = next) {
        next = TAILQ_NEXT(ack, link);
        ack_free(store, ack);
    }
}
