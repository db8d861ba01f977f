#include "net/grpc.h"

#include "os/clock.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>

enum { PREFIX_SIZE = 5, MOST_HEADERS = 24, WINDOW_SIZE = 16 << 20, LARGEST_REPLIES = 256 << 20, NO_STATUS = -1 };

/* A chunk of this size shows that a large message is in transit, which other calls may be waiting behind. */
enum { LARGE_CHUNK_SIZE = 1024 };

struct grpc_channel {
    struct conn *conn;
    nghttp2_session *session;
    LIST_HEAD(, grpc_call) calls;
    bool is_secure;
    bool has_ended_call; /* since the last grpc_channel_receive */
    char authority[280];

    int64_t timeout_ns;
    int64_t received_ns;    /* when the server last sent anything */
    int64_t probed_ns;      /* when the server was probed, or 0 if it has answered since */
    int64_t transferred_ns; /* when a large message last moved, either way */
};

static void note_chunk(struct grpc_channel *channel, size_t size) {
    if (size >= LARGE_CHUNK_SIZE) {
        channel->transferred_ns = os_monotonic_ns();
    }
}

/* nghttp2 may go on with the stream, and must not find the call there. */
static void detach(struct grpc_call *call) {
    nghttp2_session_set_stream_user_data(call->channel->session, call->stream, NULL);
    LIST_REMOVE(call, link);
    call->channel->has_ended_call = true;
    call->channel = NULL;
    call->is_over = true;
}

static void end(struct grpc_call *call, int status, const char *reason) {
    detach(call);
    call->status = status;
    snprintf(call->reason, sizeof call->reason, "%s", reason);
}

/* ---- What nghttp2 calls ---- */

static ssize_t read_request(nghttp2_session *session, int32_t stream, uint8_t *target, size_t capacity, uint32_t *flags,
                            nghttp2_data_source *source, void *channel) {
    (void)source;
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (!call) {
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    size_t size = call->request.size - call->sent < capacity ? call->request.size - call->sent : capacity;
    memcpy(target, call->request.data + call->sent, size);
    call->sent += size;
    note_chunk(channel, size);
    if (call->sent == call->request.size) {
        *flags |= NGHTTP2_DATA_FLAG_EOF | (call->stays_open ? NGHTTP2_DATA_FLAG_NO_END_STREAM : 0);
    }
    return (ssize_t)size;
}

/* grpc-message is percent-encoded. */
static void read_reason(struct grpc_call *call, const char *text) {
    size_t size = 0;
    for (; *text && size + 1 < sizeof call->reason; text++) {
        bool is_escape = text[0] == '%' && text[1] && text[2];
        call->reason[size++] = (char)(is_escape ? strtol((char[]){text[1], text[2], '\0'}, NULL, 16) : *text);
        text += is_escape ? 2 : 0;
    }
    call->reason[size] = '\0';
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                     const uint8_t *value, size_t value_size, uint8_t flags, void *channel) {
    (void)value_size;
    (void)flags;
    (void)channel;
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    struct slice key = {(const char *)name, name_size};
    if (call && slice_equals(key, "grpc-status")) {
        call->status = (int)strtol((const char *)value, NULL, 10);
    } else if (call && slice_equals(key, "grpc-message")) {
        read_reason(call, (const char *)value);
    }
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data, size_t size,
                   void *channel) {
    (void)flags;
    note_chunk(channel, size);
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (!call) {
        return 0;
    }
    if (call->taken == call->replies.size) {
        call->replies.size = 0;
        call->taken = 0;
    }
    buffer_append(&call->replies, data, size);
    return call->replies.failed || call->replies.size > LARGEST_REPLIES ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static void complete(struct grpc_call *call, const char *reason_without_status) {
    if (call->status == NO_STATUS) {
        end(call, GRPC_UNAVAILABLE, reason_without_status);
    } else {
        detach(call);
    }
}

/* The server can end a call whose request is still open. */
static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *channel) {
    (void)channel;
    bool is_last = (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
                   (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    struct grpc_call *call = is_last ? nghttp2_session_get_stream_user_data(session, frame->hd.stream_id) : NULL;
    if (call && (call->stays_open || call->sent < call->request.size)) {
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, call->stream, NGHTTP2_NO_ERROR);
    }
    if (call) {
        complete(call, "its reply is not gRPC");
    }
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t code, void *channel) {
    (void)channel;
    struct grpc_call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (call) {
        complete(call, code == NGHTTP2_REFUSED_STREAM ? "it takes no more calls" : "it has broken off a call");
    }
    return 0;
}

/* ---- The channel ---- */

static bool open_session(struct grpc_channel *channel) {
    static const nghttp2_settings_entry SETTINGS[] = {{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
                                                      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_SIZE}};
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0) {
        return false;
    }
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    bool is_open = nghttp2_session_client_new(&channel->session, callbacks, channel) == 0;
    nghttp2_session_callbacks_del(callbacks);
    return is_open && nghttp2_submit_settings(channel->session, NGHTTP2_FLAG_NONE, SETTINGS, 2) == 0 &&
           nghttp2_session_set_local_window_size(channel->session, NGHTTP2_FLAG_NONE, 0, WINDOW_SIZE) == 0;
}

struct grpc_channel *grpc_channel_connect(struct loop *loop, const struct address *address, struct tls *tls,
                                          int64_t timeout_ns) {
    struct grpc_channel *channel = calloc(1, sizeof *channel);
    if (!channel || !open_session(channel) || !(channel->conn = conn_connect(loop, address, tls, timeout_ns))) {
        grpc_channel_free(channel);
        return NULL;
    }
    channel->is_secure = tls != NULL;
    channel->timeout_ns = timeout_ns;
    snprintf(channel->authority, sizeof channel->authority, strchr(address->host, ':') ? "[%s]:%d" : "%s:%d",
             address->host, address->port);
    return channel;
}

static void end_all(struct grpc_channel *channel, const char *reason) {
    while (!LIST_EMPTY(&channel->calls)) {
        end(LIST_FIRST(&channel->calls), GRPC_UNAVAILABLE, reason);
    }
}

void grpc_channel_free(struct grpc_channel *channel) {
    if (channel) {
        end_all(channel, "the connection was closed");
        nghttp2_session_del(channel->session);
        conn_free(channel->conn);
        free(channel);
    }
}

bool grpc_channel_is_open(const struct grpc_channel *channel) {
    return channel && conn_is_open(channel->conn) && nghttp2_session_check_request_allowed(channel->session);
}

const moonq_error *grpc_channel_failure(const struct grpc_channel *channel) {
    return conn_failure(channel->conn);
}

/* ---- Timeouts ----
 *
 * A proxy answers late when a server behind it is frozen. That must end the one call, and leave the others alone. So
 * the channel breaks only if the proxy itself is silent. */

static int64_t expiry_ns(const struct grpc_channel *channel, const struct grpc_call *call) {
    int64_t delay_ns = max_i64(channel->transferred_ns - call->expected_ns, 0);
    return time_after(call->deadline_ns, delay_ns);
}

/* When to probe the server for this call. NEVER if the server has sent something since that time. */
static int64_t probe_time_ns(const struct grpc_channel *channel, const struct grpc_call *call) {
    int64_t since_ns = max_i64(call->expected_ns, channel->transferred_ns);
    int64_t probe_ns = time_after(since_ns, channel->timeout_ns / 2);
    return channel->received_ns >= probe_ns ? NEVER : probe_ns;
}

static int64_t next_timeout_ns(const struct grpc_channel *channel) {
    if (channel->probed_ns) {
        return grpc_channel_failure(channel) ? NEVER : time_after(channel->probed_ns, channel->timeout_ns / 2);
    }
    int64_t next_ns = NEVER;
    const struct grpc_call *call;
    LIST_FOREACH(call, &channel->calls, link) {
        next_ns = min_i64(next_ns, min_i64(probe_time_ns(channel, call), expiry_ns(channel, call)));
    }
    return next_ns;
}

/* A server must acknowledge empty settings. It would take frequent pings for abuse, and hang up. */
static void probe(struct grpc_channel *channel, int64_t now_ns) {
    channel->probed_ns = now_ns;
    nghttp2_submit_settings(channel->session, NGHTTP2_FLAG_NONE, NULL, 0);
}

static void check_timeouts(struct grpc_channel *channel) {
    int64_t now_ns = os_monotonic_ns();
    if (channel->probed_ns && now_ns >= next_timeout_ns(channel)) {
        conn_break(channel->conn, "no answer came in time");
    }
    for (struct grpc_call *call = LIST_FIRST(&channel->calls), *next; call && !channel->probed_ns; call = next) {
        next = LIST_NEXT(call, link);
        if (now_ns >= probe_time_ns(channel, call)) {
            probe(channel, now_ns);
        } else if (now_ns >= expiry_ns(channel, call)) {
            nghttp2_submit_rst_stream(channel->session, NGHTTP2_FLAG_NONE, call->stream, NGHTTP2_CANCEL);
            end(call, GRPC_DEADLINE_EXCEEDED, "no answer came in time");
        }
    }
}

/* ---- Sending and receiving ---- */

int64_t grpc_channel_send(struct grpc_channel *channel) {
    const uint8_t *bytes;
    ssize_t size = 0;
    while (conn_is_open(channel->conn) && (size = nghttp2_session_mem_send(channel->session, &bytes)) > 0) {
        conn_send(channel->conn, (struct slice){(const char *)bytes, (size_t)size});
    }
    if (size < 0) {
        conn_break(channel->conn, nghttp2_strerror((int)size));
    }
    bool has_events = channel->has_ended_call || (grpc_channel_failure(channel) && !LIST_EMPTY(&channel->calls));
    channel->has_ended_call = false;
    return has_events ? 0 : next_timeout_ns(channel);
}

/* Timeouts are checked only when there is nothing to read, because this process may have been the slow one. */
void grpc_channel_receive(struct grpc_channel *channel) {
    bool has_received = false;
    for (struct slice piece; (piece = conn_peek(channel->conn)).size > 0; has_received = true) {
        if (nghttp2_session_mem_recv(channel->session, (const uint8_t *)piece.data, piece.size) < 0) {
            conn_break(channel->conn, "what it sends is not gRPC");
        }
        conn_consume(channel->conn, piece.size);
    }
    if (has_received) {
        channel->received_ns = os_monotonic_ns();
        channel->probed_ns = 0;
    } else {
        check_timeouts(channel);
    }
    if (conn_is_open(channel->conn) && !nghttp2_session_want_read(channel->session)) {
        conn_break(channel->conn, "it has ended the connection, or does not speak gRPC");
    }
    if (grpc_channel_failure(channel)) {
        end_all(channel, grpc_channel_failure(channel)->message);
    }
    channel->has_ended_call = false;
}

/* ---- Calls ---- */

void *grpc_reserve_request(struct grpc_call *call, size_t size) {
    uint32_t length = htonl((uint32_t)size);
    if (!buffer_reserve(&call->request, PREFIX_SIZE + size)) {
        return NULL;
    }
    buffer_append_byte(&call->request, 0);
    buffer_append(&call->request, &length, sizeof length);
    call->request.size += size;
    return call->request.data + PREFIX_SIZE;
}

static nghttp2_nv field_of(struct grpc_header header) {
    return (nghttp2_nv){(uint8_t *)header.name, (uint8_t *)header.value, strlen(header.name), strlen(header.value)};
}

void grpc_start(struct grpc_channel *channel, struct grpc_call *call, const char *path,
                const struct grpc_header *headers) {
    const struct grpc_header standard[] = {{":method", "POST"},
                                           {":scheme", channel->is_secure ? "https" : "http"},
                                           {":path", path},
                                           {":authority", channel->authority},
                                           {"content-type", "application/grpc"},
                                           {"te", "trailers"}};
    nghttp2_nv fields[MOST_HEADERS];
    size_t count = 0;
    for (; count < sizeof standard / sizeof *standard; count++) {
        fields[count] = field_of(standard[count]);
    }
    for (; headers->name; headers++) {
        fields[count++] = field_of(*headers);
    }
    call->channel = channel;
    call->status = NO_STATUS;
    LIST_INSERT_HEAD(&channel->calls, call, link);
    const nghttp2_data_provider provider = {.read_callback = read_request};
    call->stream = call->request.failed
                       ? NGHTTP2_ERR_NOMEM
                       : nghttp2_submit_request(channel->session, NULL, fields, count, &provider, call);
    if (call->stream < 0) {
        end(call, GRPC_UNAVAILABLE, nghttp2_strerror(call->stream));
    }
}

bool grpc_take_reply(struct grpc_call *call, struct slice *reply) {
    size_t left = call->replies.size - call->taken;
    uint32_t length;
    if (left < PREFIX_SIZE) {
        return false;
    }
    memcpy(&length, call->replies.data + call->taken + 1, sizeof length);
    if (left - PREFIX_SIZE < ntohl(length)) {
        return false;
    }
    *reply = (struct slice){call->replies.data + call->taken + PREFIX_SIZE, ntohl(length)};
    call->taken += PREFIX_SIZE + reply->size;
    return true;
}

void grpc_close(struct grpc_call *call) {
    if (call->channel) {
        nghttp2_submit_rst_stream(call->channel->session, NGHTTP2_FLAG_NONE, call->stream, NGHTTP2_CANCEL);
        detach(call);
    }
    buffer_free(&call->request);
    buffer_free(&call->replies);
    *call = (struct grpc_call){0};
}
