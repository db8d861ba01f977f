/* Giving a reply its status and headers, and sending it. */
#include "http/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define PAGE_POLICY                                                                                                    \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "                    \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

enum { MOST_HEADERS = 10 };

static const char NO_MEMORY[] = "{\"code\":\"no_memory\",\"message\":\"out of memory\"}\n";

/* Nothing in it is its own. */
struct reply {
    int status;
    const char *body;
    size_t size;
    struct parameter headers[MOST_HEADERS];
    size_t header_count;
};

static int status_for(moonq_code code) {
    switch (code) {
    case MOONQ_OK:
        return HTTP_OK;
    case MOONQ_INVALID:
        return HTTP_BADREQUEST;
    case MOONQ_NOT_FOUND:
        return HTTP_NOTFOUND;
    case MOONQ_CONFLICT:
        return HTTP_CONFLICT;
    case MOONQ_FULL:
        return HTTP_TOO_MANY;
    case MOONQ_UNSUPPORTED:
        return HTTP_NOTIMPLEMENTED;
    default:
        return HTTP_SERVUNAVAIL;
    }
}

/* For some statuses, this is not one of the API's. */
static const char *reply_code_name(int status, moonq_code code) {
    switch (status) {
    case HTTP_UNAUTHORIZED:
        return "unauthorized";
    case HTTP_FORBIDDEN:
        return "forbidden";
    case HTTP_ENTITYTOOLARGE:
        return "too_large";
    default:
        return moonq_code_name(code);
    }
}

/* A message is a string, even if it repeats bytes that are not UTF-8 or was cut short within a character. */
static void write_message(struct call *call) {
    char *message = call->error.message;
    char *json = NULL;
    moonq_convert(moonq_bytes(message, strlen(message)), MOONQ_JSON, &json, NULL, NULL);
    bool is_text = json && json[0] == '"';
    free(json);
    for (char *next = message; !is_text && *next; next++) {
        if ((unsigned char)*next > '~') {
            *next = '?';
        }
    }
    reply_string(call, message);
}

static void write_error(struct call *call, int status) {
    struct bytes members = call->output;
    call->output = (struct bytes){.failed = members.failed};
    bytes_format(&call->output, "{\"code\":\"%s\",", reply_code_name(status, call->error.code));
    bytes_append(&call->output, members.data, members.size);
    bytes_format(&call->output, "\"message\":");
    write_message(call);
    bytes_format(&call->output, "}");
    bytes_free(&members);
    call->content_type = NULL;
}

static void add_header(struct reply *reply, const char *name, const char *value) {
    reply->headers[reply->header_count++] = (struct parameter){name, value};
}

static void add_headers(const struct call *call, struct reply *reply, bool closes) {
    bool is_json = !call->content_type || reply->body == NO_MEMORY;
    add_header(reply, "Content-Type", is_json ? JSON_TYPE : call->content_type);
    add_header(reply, "X-Content-Type-Options", "nosniff");
    /* No reply to a POST is cached, or loaded as a page's part. */
    if (call->method != METHOD_POST) {
        add_header(reply, "Cache-Control", "no-store");
        add_header(reply, "Content-Security-Policy", PAGE_POLICY);
        add_header(reply, "Cross-Origin-Resource-Policy", "same-origin");
        add_header(reply, "Cross-Origin-Opener-Policy", "same-origin");
    }
    if (reply->status == HTTP_TOO_MANY || reply->status == HTTP_SERVUNAVAIL) {
        add_header(reply, "Retry-After", "1");
    } else if (reply->status == HTTP_UNAUTHORIZED) {
        add_header(reply, "WWW-Authenticate", "Bearer");
    } else if (reply->status == HTTP_BADMETHOD) {
        add_header(reply, "Allow", call->allowed_methods);
    }
    if (closes) {
        add_header(reply, "Connection", "close");
    }
}

static struct reply no_memory_reply(void) {
    return (struct reply){HTTP_SERVUNAVAIL, NO_MEMORY, strlen(NO_MEMORY)};
}

/* Finishes the body, and gives a reply without headers. */
static struct reply make_reply(struct call *call) {
    int status = call->status ? call->status : status_for(call->error.code);
    if (call->error.code) {
        write_error(call, status);
    }
    if (!call->content_type) {
        bytes_append(&call->output, "\n", 1);
    }
    if (call->output.failed) {
        return no_memory_reply();
    }
    return call->file ? (struct reply){status, call->file, strlen(call->file)}
                      : (struct reply){status, call->output.data, call->output.size};
}

static void write_to_socket(const struct call *call, struct reply reply) {
    char head[1024];
    add_headers(call, &reply, true);
    size_t size = (size_t)snprintf(head, sizeof head, "HTTP/1.1 %d %s\r\nContent-Length: %zu\r\n", reply.status,
                                   MHD_get_reason_phrase_for((unsigned)reply.status), reply.size);
    for (const struct parameter *header = reply.headers; header < reply.headers + reply.header_count; header++) {
        size += (size_t)snprintf(head + size, sizeof head - size, "%s: %s\r\n", header->name, header->value);
    }
    struct iovec parts[] = {{head, size}, {"\r\n", 2}, {(char *)reply.body, call->is_head ? 0 : reply.size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = sizeof parts / sizeof *parts};
    sendmsg(call->connection->socket, &message, MSG_NOSIGNAL);
}

void reply_send_directly(struct call *call) {
    write_to_socket(call, make_reply(call));
}

/* Fails only without memory. The body is not copied, since the call outlives its sending. */
static enum MHD_Result queue(const struct call *call, struct reply reply) {
    add_headers(call, &reply, listener_wants_closed(call->connection));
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
        result = MHD_queue_response(call->connection->http, (unsigned)reply.status, response);
    }
    MHD_destroy_response(response);
    return result;
}

/* A POST may have changed something, so its own reply is tried even without memory. */
enum MHD_Result reply_send(struct call *call) {
    struct reply reply = make_reply(call);
    if (queue(call, reply) == MHD_YES) {
        return MHD_YES;
    }
    write_to_socket(call, call->method == METHOD_POST ? reply : no_memory_reply());
    return MHD_NO;
}
