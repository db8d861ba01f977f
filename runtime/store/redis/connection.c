/* The Redis protocol on a link. */
#include "base/text.h"
#include "store/redis/state.h"

#include <stdarg.h>
#include <stdio.h>

enum { MOST_WORDS = 8, LONGEST_QUOTATION = 400 };

static const int64_t LONGER_SILENCE_LASTS_NS = 10 * MOONQ_SECOND;

bool connection_blame(struct redis_store *store, const struct connection *connection, moonq_code code,
                      const char *format, ...) {
    const struct node *node = &connection->node;
    char sentence[sizeof store->trouble.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    struct buffer text = {0};
    buffer_format(&text, strchr(node->host, ':') && node->port ? "Redis at [%s]" : "Redis at %s", node->host);
    if (node->port) {
        buffer_format(&text, ":%d", node->port);
    }
    buffer_format(&text, " %s", sentence);
    struct buffer printable = {0};
    text_append_printable(&printable, buffer_slice(&text));
    error_describe(&store->trouble, code, "%s", buffer_text(&printable) ? printable.data : "Redis has failed");
    buffer_free(&text);
    buffer_free(&printable);
    return false;
}

/* These errors pass by themselves, or with a new connection. */
static bool is_passing(const redisReply *reply) {
    static const char *const KINDS[] = {"ASK ",           "BUSY ",      "CLUSTERDOWN ", "LOADING ",    "MASTERDOWN ",
                                        "MISCONF ",       "MOVED ",     "READONLY ",    "NOREPLICAS ", "TRYAGAIN ",
                                        "ERR max number", "UNBLOCKED ", "OOM "};
    for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++) {
        if (reply_is_error(reply, KINDS[i])) {
            return true;
        }
    }
    return false;
}

bool connection_blame_reply(struct redis_store *store, const struct connection *connection, const redisReply *reply) {
    static const char UNFIT[] = "UNFIT ";
    if (reply->type != REDIS_REPLY_ERROR) {
        return connection_blame(store, connection, MOONQ_UNAVAILABLE, "has sent a reply that makes no sense");
    }
    if (reply_is_error(reply, "NOAUTH")) {
        return connection_blame(store, connection, MOONQ_INVALID, "wants a password");
    }
    if (reply_is_error(reply, UNFIT)) {
        return connection_blame(store, connection, MOONQ_INVALID, "cannot be used: %s", reply->str + strlen(UNFIT));
    }
    struct slice text = text_truncate(reply_text(reply), LONGEST_QUOTATION);
    return connection_blame(store, connection, is_passing(reply) ? MOONQ_UNAVAILABLE : MOONQ_INVALID, "says: %.*s",
                            (int)text.size, text.data);
}

/* Returns false once the link has broken, or the errands cannot wait any longer. */
static bool await_progress(struct redis_store *store, const struct connection *connection) {
    const moonq_error *failure = conn_failure(connection->conn);
    if (conn_timed_out(connection->conn)) {
        probes_note_silence(store, &connection->node);
    }
    if (failure) {
        return connection_blame(store, connection, failure->code, "cannot be reached: %s", failure->message);
    }
    if (patience_wait(store, NEVER)) {
        return true;
    }
    return !store->trouble.code && connection_blame(store, connection, MOONQ_UNAVAILABLE, "has not answered in time");
}

bool connection_start_dialling(struct redis_store *store, struct connection *connection, int64_t patience_ns) {
    const struct node *node = &connection->node;
    connection->reader = redisReaderCreate();
    connection->conn = conn_connect(store->loop, &(struct address){node->host, node->port}, store->tls, patience_ns);
    return (connection->reader && connection->conn) || lack_memory(store);
}

bool connection_dial(struct redis_store *store, struct connection *connection, const struct node *node) {
    connection->node = *node;
    if (probes_is_silent(store, node)) {
        return connection_blame(store, connection, MOONQ_UNAVAILABLE, "cannot be reached: it does not answer");
    }
    if (!connection_start_dialling(store, connection, probes_silence_ns(store))) {
        return false;
    }
    while (!conn_is_open(connection->conn)) {
        if (!await_progress(store, connection)) {
            return false;
        }
    }
    return true;
}

void connection_close(struct connection *connection) {
    conn_free(connection->conn);
    if (connection->reader) {
        redisReaderFree(connection->reader);
    }
    connection->conn = NULL;
    connection->reader = NULL;
}

bool connection_is_open(const struct connection *connection) {
    return connection->conn && conn_is_open(connection->conn);
}

void connection_send(struct connection *connection, const struct slice *words, size_t count) {
    const char *texts[MOST_WORDS] = {0};
    size_t sizes[MOST_WORDS] = {0};
    for (size_t i = 0; i < count; i++) {
        texts[i] = words[i].data ? words[i].data : "";
        sizes[i] = words[i].size;
    }
    char *command = NULL;
    long long size = redisFormatCommandArgv(&command, (int)count, texts, sizes);
    if (size < 0) {
        conn_break(connection->conn, "out of memory");
        return;
    }
    conn_send(connection->conn, (struct slice){command, (size_t)size});
    redisFreeCommand(command);
}

void connection_say(struct connection *connection, const char *const *words) {
    struct slice slices[MOST_WORDS];
    size_t count = 0;
    for (; words[count]; count++) {
        slices[count] = slice_of(words[count]);
    }
    connection_send(connection, slices, count);
}

redisReply *connection_take(struct connection *connection) {
    for (struct slice piece; (piece = conn_peek(connection->conn)).size > 0;) {
        redisReaderFeed(connection->reader, piece.data, piece.size);
        conn_consume(connection->conn, piece.size);
    }
    void *reply = NULL;
    if (redisReaderGetReply(connection->reader, &reply) != REDIS_OK) {
        bool lacks_memory = connection->reader->err == REDIS_ERR_OOM;
        conn_break(connection->conn, lacks_memory ? "out of memory" : "what it sends is not the Redis protocol");
    }
    return reply;
}

static redisReply *await_within(struct redis_store *store, struct connection *connection, int64_t silence_ns) {
    redisReply *reply;
    conn_set_timeout(connection->conn, silence_ns);
    conn_expect_answer(connection->conn, true);
    while (!(reply = connection_take(connection)) && await_progress(store, connection)) {
    }
    conn_expect_answer(connection->conn, false);
    return reply;
}

redisReply *connection_await(struct redis_store *store, struct connection *connection) {
    return await_within(store, connection, probes_silence_ns(store));
}

redisReply *connection_await_script(struct redis_store *store, struct connection *connection) {
    bool waits_longer = os_monotonic_ns() < connection->longer_silence_until_ns;
    int64_t silence_ns = max_i64(probes_silence_ns(store), waits_longer ? connection->longer_silence_ns : 0);
    redisReply *reply = await_within(store, connection, silence_ns);
    if (!reply && conn_timed_out(connection->conn)) {
        connection->longer_silence_ns = min_i64(time_after(silence_ns, silence_ns), store->settings->timeout_ns / 2);
        connection->longer_silence_until_ns = time_after(os_monotonic_ns(), LONGER_SILENCE_LASTS_NS);
    }
    return reply;
}

redisReply *connection_await_patiently(struct redis_store *store, struct connection *connection) {
    return await_within(store, connection, patience_ns(store));
}

void reply_free(redisReply *reply) {
    if (reply) {
        freeReplyObject(reply);
    }
}

struct slice reply_text(const redisReply *reply) {
    bool is_text = reply && (reply->type == REDIS_REPLY_STRING || reply->type == REDIS_REPLY_STATUS ||
                             reply->type == REDIS_REPLY_ERROR);
    return is_text ? (struct slice){reply->str, (size_t)reply->len} : slice_of(NULL);
}

const redisReply *reply_item(const redisReply *reply, size_t index) {
    return reply && reply->type == REDIS_REPLY_ARRAY && index < reply->elements ? reply->element[index] : NULL;
}

bool reply_is_error(const redisReply *reply, const char *beginning) {
    return reply->type == REDIS_REPLY_ERROR && strncmp(reply->str, beginning, strlen(beginning)) == 0;
}
