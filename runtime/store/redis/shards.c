/* Which keys hold a queue, and the connections to them. */
#include "store/redis/state.h"

#include <stdlib.h>

/* After an outage every lease has run out, and the other processes need time to come back and renew theirs. */
static const int64_t RECONNECTING_GRACE_NS = 2 * MOONQ_SECOND;
static const int64_t SUBSCRIBING_AGAIN_NS = MOONQ_SECOND;

/* A brace would end the hash tag, and a colon would blur where the name does. */
static void append_tag(struct buffer *keys, const struct queue *queue) {
    buffer_append_text(keys, queue ? "queue." : "all");
    for (const char *next = queue ? queue->name : ""; *next; next++) {
        buffer_format(keys, strchr("%{}:", *next) ? "%%%02X" : "%c", *next);
    }
}

static struct shard *add_shard(struct redis_store *store, const struct queue *queue) {
    struct buffer keys = {0};
    buffer_format(&keys, "%s:{", store->settings->prefix);
    append_tag(&keys, queue);
    buffer_append_text(&keys, "}:");
    struct shard *shard = buffer_text(&keys) ? malloc(sizeof *shard) : NULL;
    if (!shard || !ring_push(&store->shards, shard)) {
        free(shard);
        buffer_free(&keys);
        lack_memory(store);
        return NULL;
    }
    *shard = (struct shard){queue, keys.data, .next_look_ns = NEVER, .passes_on_ns = NEVER};
    return shard;
}

bool shards_open(struct redis_store *store) {
    const struct catalog *catalog = store->io.setup.catalog;
    store->lanes = calloc(catalog->queue_count, sizeof *store->lanes);
    struct shard *shard = NULL;
    for (size_t i = 0; store->lanes && i < catalog->queue_count; i++) {
        const struct queue *queue = &catalog->queues[i];
        const struct queue_settings *settings = ring_at(&store->io.setup.settings->queues, i);
        if ((i == 0 || is_cluster(store)) && !(shard = add_shard(store, is_cluster(store) ? queue : NULL))) {
            return false;
        }
        store->lanes[i] = (struct lane){{settings->weight}, queue, settings, shard};
    }
    return store->lanes != NULL;
}

void shards_close(struct redis_store *store) {
    while (store->shards.count > 0) {
        struct shard *shard = ring_pop(&store->shards);
        free(shard->keys);
        free(shard);
    }
    ring_free(&store->shards);
    free(store->lanes);
}

struct shard *shard_of(struct redis_store *store, const struct queue *queue) {
    if (queue->index != UNLISTED_QUEUE) {
        return store->lanes[queue->index].shard;
    }
    for (size_t i = 0; i < store->shards.count; i++) {
        struct shard *shard = shard_at(store, i);
        if (!shard->queue || shard->queue == queue) {
            return shard;
        }
    }
    return add_shard(store, queue);
}

const struct queue *queue_named(struct redis_store *store, struct slice name) {
    char text[LONGEST_NAME + 1] = "?";
    if (name.data && !invalid_name_reason(name)) {
        memcpy(text, name.data, name.size);
        text[name.size] = '\0';
    }
    const struct queue *queue = catalog_intern_queue(store->io.setup.catalog, text);
    if (!queue) {
        lack_memory(store);
    }
    return queue;
}

bool shards_consult_directory(struct redis_store *store) {
    if (!is_cluster(store)) {
        return true;
    }
    struct call call = {home_shard(store), "list_queues", .only_reads = true};
    wire_begin_list(&call.argument);
    for (size_t i = 0; !store->is_in_directory && i < store->io.setup.catalog->queue_count; i++) {
        wire_text(&call.argument, store->lanes[i].queue->name);
    }
    wire_end(&call.argument);
    bool succeeded = call_make(store, &call);
    for (size_t i = 0; succeeded && i < count_of(member(call.result, "queues")); i++) {
        const struct queue *queue = queue_named(store, text_of(item(member(call.result, "queues"), i)));
        succeeded = queue && shard_of(store, queue);
    }
    store->is_in_directory |= succeeded;
    call_close(&call);
    return succeeded;
}

bool shards_try_directory(struct redis_store *store) {
    return shards_consult_directory(store) || home_shard(store)->is_down;
}

/* ---- Connecting ---- */

bool shard_await(struct redis_store *store, struct shard *shard) {
    store->trouble = shard->trouble;
    store->awaited_shard = shard;
    return false;
}

/* Redis 8 refuses subscriptions at its maxmemory, which is just when the queue must drain. */
static void begin_polling(struct redis_store *store, struct shard *shard, const redisReply *refusal) {
    if (shard->polls_until_ns == 0) {
        connection_blame_reply(store, &shard->wakeup, refusal);
        moonq_error line;
        error_describe(&line, MOONQ_UNAVAILABLE, "polling until a subscription is allowed: %s", store->trouble.message);
        io_thread_log(&store->io, MOONQ_LOG_WARN, "%s", line.message);
        store->trouble.code = MOONQ_OK;
    }
    connection_close(&shard->wakeup);
    shard->polls_until_ns = os_monotonic_ns() + SUBSCRIBING_AGAIN_NS;
    shard->next_look_ns = 0;
}

static bool take_subscription(struct redis_store *store, struct shard *shard, const redisReply *reply) {
    shard->has_moved = reply_is_error(reply, "MOVED ");
    if (reply->type == REDIS_REPLY_ERROR && !shard->has_moved) {
        begin_polling(store, shard, reply);
        return true;
    }
    if (reply->type != REDIS_REPLY_ARRAY) {
        return connection_blame_reply(store, &shard->wakeup, reply);
    }
    conn_set_timeout(shard->wakeup.conn, patience_ns(store));
    shard->next_look_ns = store->io.setup.clock->manual ? shard->next_look_ns : 0;
    shard->polls_until_ns = 0;
    return true;
}

static bool subscribe(struct redis_store *store, struct shard *shard) {
    struct connection *wakeup = &shard->wakeup;
    if (!handshake_greet(store, wakeup, &shard->commands.node, settings_credentials(store->settings))) {
        return false;
    }
    struct buffer channel = {0};
    buffer_format(&channel, "%s1:bell:%s", shard->keys, store->process);
    if (channel.failed) {
        buffer_free(&channel);
        return lack_memory(store);
    }
    connection_send(
        wakeup, (struct slice[]){slice_of(is_cluster(store) ? "SSUBSCRIBE" : "SUBSCRIBE"), buffer_slice(&channel)}, 2);
    buffer_free(&channel);
    redisReply *reply = connection_await(store, wakeup);
    bool succeeded = reply && take_subscription(store, shard, reply);
    reply_free(reply);
    return succeeded;
}

static bool dial(struct redis_store *store, struct shard *shard) {
    struct node node;
    if (!discovery_locate(store, shard, &node) ||
        !handshake_greet(store, &shard->commands, &node, settings_credentials(store->settings)) ||
        !handshake_inspect(store, &shard->commands)) {
        return false;
    }
    shard->is_new_connection = true;
    shard->workers_told = 0;
    store->watches.is_due |= shard->seen > 0;
    if (shard->seen > 0 || shard->failures > 0) {
        shard->recovers_from_ns =
            os_monotonic_ns() + min_i64(RECONNECTING_GRACE_NS, store->io.setup.settings->limits.lease_ns);
    }
    return true;
}

bool shard_connect(struct redis_store *store, struct shard *shard) {
    if (!connection_is_open(&shard->commands) || (shard->wakeup.conn && !connection_is_open(&shard->wakeup)) ||
        probes_is_silent(store, &shard->commands.node) || discovery_has_switched(store, shard)) {
        shard_disconnect(shard);
    }
    if (!shard->commands.conn && !dial(store, shard)) {
        return false;
    }
    return !shard->listens || shard->wakeup.conn || os_monotonic_ns() < shard->polls_until_ns ||
           subscribe(store, shard);
}

/* A bell may have been missed, so it is due for a look. */
void shard_disconnect(struct shard *shard) {
    shard->may_have_missed_work |= shard->wakeup.conn != NULL;
    shard->next_look_ns = shard->wakeup.conn ? 0 : shard->next_look_ns;
    connection_close(&shard->commands);
    connection_close(&shard->wakeup);
}
