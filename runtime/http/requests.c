/* A request as libmicrohttpd hands it over: its target, its headers, the pieces of its body, and its end. Who may ask
 * is decided at the headers, so the body of a request that is refused is never read. */
#include "http/state.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Each takes a record in the connection's buffer, and libmicrohttpd 0.9.75 hangs if they do not fit. */
    MOST_PARAMETERS = 100,
    /* What the system may hold of replies to an anonymous client that does not read. */
    MOST_UNSENT_BYTES = 16 << 10
};

static const char *const HEADER_NAMES[HEADER_COUNT] = {
    [HEADER_HOST] = "Host",
    [HEADER_ORIGIN] = "Origin",
    [HEADER_FETCH_SITE] = "Sec-Fetch-Site",
    [HEADER_AUTHORIZATION] = "Authorization",
    [HEADER_IDEMPOTENCY_KEY] = "Idempotency-Key",
    [HEADER_LENGTH] = "Content-Length",
    [HEADER_ENCODING] = "Transfer-Encoding",
};

static struct connection *connection_of(struct MHD_Connection *http) {
    return MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static moonq_code refuse_as_malformed(struct call *call) {
    return call_refuse(call, 0, MOONQ_INVALID,
                       "the request is not HTTP that this server understands, or its headers pass 64KiB");
}

void request_refuse_as_malformed(struct connection *connection) {
    struct call call = {.server = connection->server, .connection = connection};
    refuse_as_malformed(&call);
    reply_send_directly(&call);
    bytes_free(&call.output);
}

/* ---- The target ---- */

static size_t count_parameters(const char *target) {
    size_t count = 1;
    for (const char *next = target; (next = strchr(next, '&')); next++) {
        count++;
    }
    return count;
}

/* This is the only place where libmicrohttpd shows the target as it was sent. */
void *request_begin(void *server, const char *target, struct MHD_Connection *http) {
    struct connection *connection = connection_of(http);
    size_t size = strlen(target) + 1;
    if (size > LARGEST_HEADERS || count_parameters(target) > MOST_PARAMETERS) {
        request_refuse_as_malformed(connection);
        connection_shut_down(connection);
        return NULL;
    }
    struct call *call = connection->call = malloc(sizeof *call + size);
    if (call) {
        *call = (struct call){.server = server, .connection = connection};
        call->runtime = call->server->setup.runtime;
        memcpy(call->target, target, size);
    }
    return NULL;
}

/* ---- The headers ---- */

/* libmicrohttpd 0.9.75 keeps the space after a value, which is no part of it. */
static moonq_code read_header(struct call *call, enum header header) {
    const char *value = MHD_lookup_connection_value(call->connection->http, MHD_HEADER_KIND, HEADER_NAMES[header]);
    if (!value) {
        return MOONQ_OK;
    }
    size_t length = strlen(value);
    while (length > 0 && (value[length - 1] == ' ' || value[length - 1] == '\t')) {
        length--;
    }
    if (value[length] != '\0' && !(value = call->trimmed_headers[header] = strndup(value, length))) {
        return call_lack_memory(call);
    }
    call->headers[header] = value;
    return MOONQ_OK;
}

/* With both a length and chunks, a proxy could see the body end elsewhere than the server does. */
static bool has_readable_body(const struct call *call) {
    const char *encoding = call->headers[HEADER_ENCODING];
    if (!encoding) {
        return true;
    }
    bool is_chunked = strcasecmp(encoding, "chunked") == 0 && !call->trimmed_headers[HEADER_ENCODING];
    return is_chunked && !call->headers[HEADER_LENGTH];
}

static moonq_code read_headers(struct call *call) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(call->connection->http, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
    moonq_code code = info->header_size > LARGEST_HEADERS ? refuse_as_malformed(call) : MOONQ_OK;
    for (enum header header = 0; header < HEADER_COUNT && !code; header++) {
        code = read_header(call, header);
    }
    return code || has_readable_body(call) ? code : refuse_as_malformed(call);
}

static moonq_code check_body_limit(struct call *call, uint64_t size) {
    size_t limit = call->server->body_limit;
    return size <= limit ? MOONQ_OK
                         : call_refuse(call, HTTP_ENTITYTOOLARGE, MOONQ_INVALID,
                                       "the body is larger than %zu bytes, a limit that follows limits.payload", limit);
}

static void note_progress(struct call *call) {
    connection_set_state(call->connection, call->is_authorized ? CONNECTION_AUTHORIZED : CONNECTION_ANONYMOUS);
    connection_note_progress(call->connection, call->phase == CALL_READING_BODY && call->headers[HEADER_ENCODING]);
}

static void finish_reading(struct call *call) {
    call->phase = CALL_RECEIVED;
    call->server->unsent_count++;
    note_progress(call);
}

static enum MHD_Result refuse_early(struct call *call) {
    finish_reading(call);
    return reply_send(call);
}

/* A reply at this point ends the connection, so a refusal waits for the request's end if there is no body to skip. */
static enum MHD_Result receive_headers(struct call *call, const char *method) {
    if (read_headers(call)) {
        return refuse_early(call);
    }
    bool is_chunked = call->headers[HEADER_ENCODING];
    uint64_t length =
        !is_chunked && call->headers[HEADER_LENGTH] ? strtoull(call->headers[HEADER_LENGTH], NULL, 10) : 0;
    routes_read_method(call, method);
    bool is_refused = check_body_limit(call, length) || routes_match(call) || routes_check_body_size(call, length);
    if (!call->is_authorized) {
        setsockopt(call->connection->socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){MOST_UNSENT_BYTES}, sizeof(int));
    }
    if (is_refused && (is_chunked || length > 0)) {
        return refuse_early(call);
    }
    call->phase = CALL_READING_BODY;
    note_progress(call);
    return MHD_YES;
}

/* ---- The body ---- */

static enum MHD_Result receive_piece(struct call *call, const char *piece, size_t *size) {
    size_t total = call->input.size + *size;
    if (*size > 0 && !check_body_limit(call, total) && !routes_check_body_size(call, total)) {
        bytes_append(&call->input, piece, *size);
    }
    if (call->input.failed) {
        call_lack_memory(call);
    }
    if (*size > 0 && call->error.code) {
        reply_send_directly(call);
        return MHD_NO;
    }
    *size = 0;
    note_progress(call);
    return MHD_YES;
}

/* libmicrohttpd calls again in the next turn, and by then has stopped reading. If the connection were suspended here,
 * it could read once more on resuming, and an end of input would close the connection without the reply. */
static enum MHD_Result receive_end(struct call *call) {
    finish_reading(call);
    if (call->error.code || routes_handle_at_once(call)) {
        return reply_send(call);
    }
    call->needs_suspending = true;
    return MHD_YES;
}

static enum MHD_Result dispatch(struct call *call) {
    call->needs_suspending = false;
    if (routes_dispatch(call)) {
        return reply_send(call);
    }
    connection_set_state(call->connection, CONNECTION_SUSPENDED);
    MHD_suspend_connection(call->connection->http);
    return MHD_YES;
}

void request_resume(struct call *call) {
    note_progress(call);
    MHD_resume_connection(call->connection->http);
}

enum MHD_Result request_receive(void *server, struct MHD_Connection *http, const char *path, const char *method,
                                const char *version, const char *piece, size_t *size, void **context) {
    (void)path;
    (void)version;
    (void)context;
    struct connection *connection = connection_of(http);
    struct call *call = connection->call;
    if (connection->state == CONNECTION_CLOSING) {
        return MHD_NO;
    }
    if (!call) {
        reply_send_directly(&(struct call){.server = server, .connection = connection, .output.failed = true});
        return MHD_NO;
    }
    switch (call->phase) {
    case CALL_READING_HEADERS:
        return receive_headers(call, method);
    case CALL_READING_BODY:
        return piece ? receive_piece(call, piece, size) : receive_end(call);
    default:
        return call->needs_suspending ? dispatch(call) : reply_send(call);
    }
}

/* ---- The end ---- */

void request_end(struct connection *connection) {
    struct call *call = connection->call;
    if (!call) {
        return;
    }
    connection->call = NULL;
    call->server->unsent_count -= call->phase == CALL_RECEIVED;
    for (enum header header = 0; header < HEADER_COUNT; header++) {
        free(call->trimmed_headers[header]);
    }
    moonq_future_release(call->future);
    bytes_free(&call->input);
    bytes_free(&call->output);
    free(call);
}

void request_complete(void *server, struct MHD_Connection *http, void **context,
                      enum MHD_RequestTerminationCode reason) {
    (void)server;
    (void)context;
    struct connection *connection = connection_of(http);
    request_end(connection);
    if (reason == MHD_REQUEST_TERMINATED_COMPLETED_OK) {
        connection_set_state(connection, connection->state);
        connection_note_progress(connection, false);
    }
}
