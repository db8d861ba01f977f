/* Wakes idle workers when a shard publishes that it has new jobs. See lua/redis/notify.lua. */
#include "store/redis/ops/events.h"

/* A poll also shows that the connection lives, and finds the leases that are about to expire. */
static const int64_t MAX_PERIOD_NS = 5 * MOONQ_SECOND;
static const int64_t MIN_PERIOD_NS = 50 * MOONQ_MILLISECOND;
/* If a process has not tried to claim this long after a wakeup, its workers are busy, and it has the shard wake another
 * process instead. */
static const int64_t PASSING_ON_AFTER_NS = 50 * MOONQ_MILLISECOND;

/* A test's clock stands still, so nothing comes due by itself. */
int64_t notify_period_ns(const struct redis_store *store) {
    int64_t period_ns = min_i64(store->io.setup.settings->limits.lease_ns / 3, MAX_PERIOD_NS);
    return store->io.setup.clock->manual ? NEVER : max_i64(period_ns, MIN_PERIOD_NS);
}

/* A Cluster ends the subscription when the slot moves. */
static void take_message(struct redis_store *store, struct shard *shard, const redisReply *message) {
    struct slice kind = reply_text(reply_item(message, 0));
    struct slice reason = reply_text(reply_item(message, 2));
    if (slice_equals(kind, "pong")) {
        return;
    }
    if (!slice_equals(kind, "message") && !slice_equals(kind, "smessage")) {
        conn_break(shard->endpoint.subscription.conn, "it has ended the subscription");
    } else if (!slice_equals(reason, "work")) {
        shard->endpoint.next_poll_ns = 0;
    } else {
        int64_t pass_on_ns = store->io.setup.clock->manual ? NEVER : os_monotonic_ns() + PASSING_ON_AFTER_NS;
        state_of(shard)->pass_on_ns = min_i64(state_of(shard)->pass_on_ns, pass_on_ns);
        io_thread_signal(&store->io, STORE_WORK_ARRIVED);
    }
}

void notify_receive(struct redis_store *store, struct shard *shard) {
    struct connection *subscription = &shard->endpoint.subscription;
    for (redisReply *message; (message = connection_take(subscription));) {
        conn_expect_answer(subscription->conn, false);
        take_message(store, shard, message);
        freeReplyObject(message);
    }
    int64_t now_ns = os_monotonic_ns();
    if (!connection_is_open(subscription) || !connection_is_open(&shard->endpoint.commands)) {
        endpoint_disconnect(&shard->endpoint);
    } else if (now_ns >= state_of(shard)->next_ping_ns) {
        state_of(shard)->next_ping_ns = time_after(now_ns, notify_period_ns(store));
        connection_send_texts(subscription, (const char *[]){"PING", NULL});
        conn_expect_answer(subscription->conn, true);
    }
}
