#include "http/reply.h"

#include "base/text.h"
#include "http/listener.h"
#include "value/json_scalars.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#define PAGE_POLICY                                                                                                    \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "                    \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

enum { MOST_HEADERS = 10 };

static const char NO_MEMORY[] = "{\"code\":\"no_memory\",\"message\":\"out of memory\"}\n";

/* Owns none of the memory that it points to. */
struct reply {
    int status;
    const char *body;
    size_t size;
    struct parameter headers[MOST_HEADERS];
    size_t header_count;
};

/* ---- The body ---- */

moonq_code reply_write_and_free(struct server_request *request, moonq_code code, char *text) {
    if (!code) {
        buffer_append_text(&request->output, text);
    }
    free(text);
    return code;
}

/* ---- Errors ---- */

moonq_code reply_refuse_malformed(struct server_request *request) {
    return error_set(&request->error, MOONQ_INVALID,
                     "the request is not HTTP that this server understands, or its headers pass 64KiB");
}

static int status_for(moonq_code code) {
    static const int STATUSES[CODE_COUNT] = {
        [MOONQ_OK] = MHD_HTTP_OK,
        [MOONQ_INVALID] = MHD_HTTP_BAD_REQUEST,
        [MOONQ_NOT_FOUND] = MHD_HTTP_NOT_FOUND,
        [MOONQ_CONFLICT] = MHD_HTTP_CONFLICT,
        [MOONQ_FULL] = MHD_HTTP_TOO_MANY_REQUESTS,
        [MOONQ_UNSUPPORTED] = MHD_HTTP_NOT_IMPLEMENTED,
    };
    return (unsigned)code < CODE_COUNT && STATUSES[code] ? STATUSES[code] : MHD_HTTP_SERVICE_UNAVAILABLE;
}

/* The `code` of an error's JSON. Three statuses have names that the C API lacks. */
static const char *reply_code_name(int status, moonq_code code) {
    switch (status) {
    case MHD_HTTP_UNAUTHORIZED:
        return "unauthorized";
    case MHD_HTTP_FORBIDDEN:
        return "forbidden";
    case MHD_HTTP_CONTENT_TOO_LARGE:
        return "too_large";
    default:
        return moonq_code_name(code);
    }
}

/* A message must be a JSON string, even if it quotes bytes that are not UTF-8 or was cut within a character. */
static void write_message(struct buffer *output, char *message) {
    bool is_utf8 = text_is_utf8(slice_of(message));
    for (char *next = message; !is_utf8 && *next; next++) {
        if ((unsigned char)*next > '~') {
            *next = '?';
        }
    }
    json_string_write(output, slice_of(message));
}

static void write_error(struct server_request *request, int status) {
    struct buffer members = request->output;
    request->output = (struct buffer){.failed = members.failed};
    buffer_format(&request->output, "{\"code\":\"%s\",", reply_code_name(status, request->error.code));
    buffer_append(&request->output, members.data, members.size);
    buffer_append_text(&request->output, "\"message\":");
    write_message(&request->output, request->error.message);
    buffer_append_text(&request->output, "}");
    buffer_free(&members);
    request->content_type = NULL;
}

/* ---- Sending ---- */

static void add_header(struct reply *reply, const char *name, const char *value) {
    reply->headers[reply->header_count++] = (struct parameter){name, value};
}

static void add_headers(const struct server_request *request, struct reply *reply, bool closes) {
    bool is_json = !request->content_type || reply->body == NO_MEMORY;
    add_header(reply, "Content-Type", is_json ? "application/json" : request->content_type);
    add_header(reply, "X-Content-Type-Options", "nosniff");
    /* A browser neither caches the reply to a POST, nor loads it as part of a page. */
    if (request->method != METHOD_POST) {
        add_header(reply, "Cache-Control", "no-store");
        add_header(reply, "Content-Security-Policy", PAGE_POLICY);
        add_header(reply, "Cross-Origin-Resource-Policy", "same-origin");
        add_header(reply, "Cross-Origin-Opener-Policy", "same-origin");
    }
    if (reply->status == MHD_HTTP_TOO_MANY_REQUESTS || reply->status == MHD_HTTP_SERVICE_UNAVAILABLE) {
        add_header(reply, "Retry-After", "1");
    } else if (reply->status == MHD_HTTP_UNAUTHORIZED) {
        add_header(reply, "WWW-Authenticate", "Bearer");
    } else if (reply->status == MHD_HTTP_METHOD_NOT_ALLOWED) {
        add_header(reply, "Allow", request->allowed_methods);
    }
    if (closes) {
        add_header(reply, "Connection", "close");
    }
}

static struct reply no_memory_reply(void) {
    return (struct reply){MHD_HTTP_SERVICE_UNAVAILABLE, NO_MEMORY, strlen(NO_MEMORY)};
}

/* Finishes the body, and returns a reply without headers. */
static struct reply make_reply(struct server_request *request) {
    int status = request->status ? request->status : status_for(request->error.code);
    if (request->error.code) {
        write_error(request, status);
    }
    if (!request->content_type) {
        buffer_append(&request->output, "\n", 1);
    }
    if (request->output.failed) {
        return no_memory_reply();
    }
    return request->file ? (struct reply){status, request->file, strlen(request->file)}
                         : (struct reply){status, request->output.data, request->output.size};
}

static void write_to_socket(const struct server_request *request, struct reply reply) {
    char head[1024];
    add_headers(request, &reply, true);
    size_t size = (size_t)snprintf(head, sizeof head, "HTTP/1.1 %d %s\r\nContent-Length: %zu\r\n", reply.status,
                                   MHD_get_reason_phrase_for((unsigned)reply.status), reply.size);
    for (const struct parameter *header = reply.headers; header < reply.headers + reply.header_count; header++) {
        size += (size_t)snprintf(head + size, sizeof head - size, "%s: %s\r\n", header->name, header->value);
    }
    struct iovec parts[] = {{head, size}, {"\r\n", 2}, {(char *)reply.body, request->is_head ? 0 : reply.size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = sizeof parts / sizeof *parts};
    sendmsg(request->connection->socket, &message, MSG_NOSIGNAL);
}

void reply_send_directly(struct server_request *request) {
    write_to_socket(request, make_reply(request));
}

void reply_send_malformed(struct connection *connection) {
    struct server_request request = {.server = connection->server, .connection = connection};
    reply_refuse_malformed(&request);
    reply_send_directly(&request);
    buffer_free(&request.output);
}

/* Fails only without memory. The body is not copied, because the request is freed only after it has been sent. */
static enum MHD_Result queue(const struct server_request *request, struct reply reply) {
    add_headers(request, &reply, listener_wants_closed(request->connection));
    struct MHD_Response *response =
        MHD_create_response_from_buffer(reply.size, (char *)reply.body, MHD_RESPMEM_PERSISTENT);
    if (!response) {
        return MHD_NO;
    }
    enum MHD_Result result = MHD_YES;
    for (size_t i = 0; i < reply.header_count && result == MHD_YES; i++) {
        result = MHD_add_response_header(response, reply.headers[i].name, reply.headers[i].value);
    }
    if (result == MHD_YES) {
        result = MHD_queue_response(request->connection->http, (unsigned)reply.status, response);
    }
    MHD_destroy_response(response);
    return result;
}

/* A POST may have changed something, so its real reply is written directly if there is no memory to queue it. */
enum MHD_Result reply_send(struct server_request *request) {
    struct reply reply = make_reply(request);
    if (queue(request, reply) == MHD_YES) {
        return MHD_YES;
    }
    write_to_socket(request, request->method == METHOD_POST ? reply : no_memory_reply());
    return MHD_NO;
}
