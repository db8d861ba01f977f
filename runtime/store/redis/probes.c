/* The nodes of a Cluster that have gone silent. Waiting for one would hold up the queues on all the others, so none is
 * used again until it has answered a PING, for which nothing waits. */
#include "store/redis/state.h"

static const int64_t SHORTEST_SILENCE_NS = 500 * MOONQ_MILLISECOND;
enum { PROBE_TIMES_A_SILENCE = 4 };

struct probe {
    struct connection connection;
    int64_t began_ns;
    bool has_asked;
};

static size_t count_probes(const struct redis_store *store) {
    return store->probes.size / sizeof(struct probe);
}

static struct probe *probe_at(const struct redis_store *store, size_t index) {
    return (struct probe *)store->probes.data + index;
}

/* A node that is merely distant must not count as silent time and again. */
int64_t probes_silence_ns(const struct redis_store *store) {
    int64_t silence_ns = max_i64(SHORTEST_SILENCE_NS, PROBE_TIMES_A_SILENCE * store->last_probe_took_ns);
    return min_i64(has_several_shards(store) ? silence_ns : NEVER, patience_ns(store));
}

bool probes_is_silent(const struct redis_store *store, const struct node *node) {
    for (size_t i = 0; i < count_probes(store); i++) {
        if (is_same_node(&probe_at(store, i)->connection.node, node)) {
            return true;
        }
    }
    return false;
}

void probes_note_silence(struct redis_store *store, const struct node *node) {
    if (has_several_shards(store) && !probes_is_silent(store, node)) {
        buffer_append(&store->probes, &(struct probe){.connection.node = *node}, sizeof(struct probe));
    }
}

/* Returns whether the node is still silent. One that refuses a connection is not, since trying it costs no time. */
static bool advance(struct redis_store *store, struct probe *probe) {
    struct connection *connection = &probe->connection;
    if (!connection->conn || conn_timed_out(connection->conn)) {
        connection_close(connection);
        probe->began_ns = os_monotonic_ns();
        probe->has_asked = false;
        if (!connection_start_dialling(store, connection, patience_ns(store))) {
            return false;
        }
    }
    if (connection_is_open(connection) && !probe->has_asked) {
        connection_say(connection, (const char *[]){"PING", NULL});
        conn_expect_answer(connection->conn, true);
        probe->has_asked = true;
    }
    redisReply *reply = connection_take(connection);
    if (!reply) {
        return !conn_failure(connection->conn);
    }
    store->last_probe_took_ns = os_monotonic_ns() - probe->began_ns;
    reply_free(reply);
    return false;
}

static void end_probe(struct redis_store *store, size_t index) {
    connection_close(&probe_at(store, index)->connection);
    *probe_at(store, index) = *probe_at(store, count_probes(store) - 1);
    store->probes.size -= sizeof(struct probe);
}

void probes_attend(struct redis_store *store) {
    for (size_t i = count_probes(store); i > 0; i--) {
        if (advance(store, probe_at(store, i - 1))) {
            continue;
        }
        end_probe(store, i - 1);
        for (size_t shard = 0; shard < store->shards.count; shard++) {
            shard_at(store, shard)->next_dial_ns = 0;
        }
    }
}

void probes_close(struct redis_store *store) {
    while (count_probes(store) > 0) {
        end_probe(store, 0);
    }
    buffer_free(&store->probes);
}
