#include "cli/client/remote.h"

#include "cli/client/connection.h"
#include "cli/client/fields.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    HTTP_REDIRECTION = 300,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_TOO_LARGE = 413,
    HTTP_SERVER_ERROR = 500,
    LARGEST_INFO = 16 << 20
};

/* /v1/info needs no store, whereas a retry, cancel or purge by filter can keep the store busy for minutes. */
static const int64_t FIRST_TIMEOUT_NS = 10 * MOONQ_SECOND;
static const int64_t TIMEOUT_NS = 300 * MOONQ_SECOND;

static bool is_whole(moonq_value reply, char opener) {
    struct json_iter items;
    if (!json_iter_open(&items, reply, opener)) {
        return false;
    }
    for (moonq_value item; json_iter_next(&items, &item);) {
    }
    return !items.is_broken;
}

static moonq_code code_named(const char *name) {
    for (moonq_code code = MOONQ_FULL; code <= MOONQ_NO_MEMORY; code++) {
        if (strcmp(name, CODE_NAMES[code]) == 0) {
            return code;
        }
    }
    return strcmp(name, "too_large") == 0 ? MOONQ_INVALID : MOONQ_OK;
}

/* A proxy may be what answers, and may have passed the request on before it failed. */
static moonq_code explain_foreign_reply(const struct http_call *call, moonq_code code, moonq_error *error) {
    const char *url = call->server_url;
    long status = call->status;
    if (status >= HTTP_SERVER_ERROR) {
        return error_set(error, call->body ? MOONQ_UNKNOWN : MOONQ_UNAVAILABLE,
                         "%s answers with status %ld; if that is a proxy, is moonq running behind it?", url, status);
    }
    if (status == HTTP_TOO_LARGE) {
        return error_set(error, MOONQ_INVALID, "%s refuses a request this large (413)", url);
    }
    if (status >= HTTP_REDIRECTION && status < HTTP_BAD_REQUEST) {
        return error_set(error, code, "%s redirects (%ld); give --url the server's own address", url, status);
    }
    return error_set(error, call->body && status < HTTP_REDIRECTION ? MOONQ_UNKNOWN : code,
                     "%s does not answer as a moonq server does (status %ld); check --url", url, status);
}

static moonq_code explain_refusal(const struct remote *remote, const struct http_call *call, moonq_error *error) {
    /* Once moonq has answered, the command line is no longer what is at fault. */
    moonq_code mismatch = remote->info ? MOONQ_UNAVAILABLE : MOONQ_INVALID;
    moonq_value reply = moonq_json(call->reply);
    char name[32];
    char message[sizeof error->message];
    moonq_code code = code_named(fields_copy_text(fields_get(reply, "code"), name, sizeof name));
    fields_copy_text(fields_get(reply, "message"), message, sizeof message);
    if (call->status == HTTP_FORBIDDEN) {
        return error_set(error, mismatch, "%s forbids the request (403)%s%s", call->server_url, *message ? ": " : "",
                         message);
    }
    if (call->status == HTTP_UNAUTHORIZED) {
        return error_set(error, mismatch, "%s %s (401); set MOONQ_TOKEN to the server's http.token", call->server_url,
                         remote->has_token ? "refuses the token" : "needs a token");
    }
    return code && remote->info ? error_set(error, code, "%s", message) : explain_foreign_reply(call, mismatch, error);
}

static moonq_code send_call(struct remote *remote, struct http_call *call, moonq_error *error) {
    moonq_code code = http_connection_send(remote->connection, call, error);
    if (code) {
        return code;
    }
    while (call->reply_size > 0 && isspace((unsigned char)call->reply[call->reply_size - 1])) {
        call->reply[--call->reply_size] = '\0';
    }
    moonq_value reply = moonq_json(call->reply);
    bool is_good = call->status < HTTP_REDIRECTION && (is_whole(reply, '{') || is_whole(reply, '['));
    return is_good ? MOONQ_OK : explain_refusal(remote, call, error);
}

moonq_code remote_call(struct remote *remote, const char *target, const char *body, char **reply, moonq_error *error) {
    struct http_call call = {target, body, TIMEOUT_NS, SIZE_MAX};
    moonq_code code = send_call(remote, &call, error);
    *reply = call.reply;
    return code;
}

moonq_code remote_call_and_free(struct remote *remote, struct buffer *target, const char *body, char **reply,
                                moonq_error *error) {
    moonq_code code =
        buffer_text(target) ? remote_call(remote, target->data, body, reply, error) : error_no_memory(error);
    buffer_free(target);
    return code;
}

/* Dots are encoded too, since a proxy would take ".." for a step up. */
void remote_append_encoded(struct buffer *target, const char *text) {
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        buffer_format(target, isalnum(*byte) || *byte == '-' || *byte == '_' ? "%c" : "%%%02X", *byte);
    }
}

moonq_code remote_call_about(struct remote *remote, const char *collection, const char *subject, const char *action,
                             char **reply, moonq_error *error) {
    if (*subject == '\0') {
        return error_set(error, MOONQ_NOT_FOUND, "no %s \"\"",
                         strcmp(collection, "jobs") == 0 ? "job has the id" : "queue has the name");
    }
    struct buffer target = {0};
    buffer_format(&target, "/v1/%s/", collection);
    remote_append_encoded(&target, subject);
    buffer_format(&target, "%s%s", action ? "/" : "", action ? action : "");
    return remote_call_and_free(remote, &target, action ? "" : NULL, reply, error);
}

static bool fits_a_header(const char *text) {
    while (*text > ' ' && *text <= '~') {
        text++;
    }
    return *text == '\0';
}

/* This call comes first, so that no command or payload is ever sent to a server that is not moonq. */
static moonq_code read_info(struct remote *remote, moonq_error *error) {
    struct http_call call = {"/v1/info", NULL, FIRST_TIMEOUT_NS, LARGEST_INFO};
    moonq_code code = send_call(remote, &call, error);
    if (!code && fields_count(fields_get(moonq_json(call.reply), "payload_limit")) == 0) {
        code = explain_foreign_reply(&call, MOONQ_INVALID, error);
    }
    if (code) {
        free(call.reply);
    } else {
        remote->info = call.reply;
    }
    return code;
}

moonq_code remote_open(struct remote *remote, const char *url, moonq_error *error) {
    const char *token = getenv("MOONQ_TOKEN");
    *remote = (struct remote){.has_token = token && *token};
    if (token && !fits_a_header(token)) {
        return error_set(error, MOONQ_INVALID, "MOONQ_TOKEN has a space, a line break or a letter beyond ASCII");
    }
    moonq_code code = http_connection_open(url, remote->has_token ? token : NULL, &remote->connection, error);
    return code ? code : read_info(remote, error);
}

void remote_close(struct remote *remote) {
    http_connection_close(remote->connection);
    free(remote->info);
}

bool remote_supports(const struct remote *remote, const char *feature) {
    return fields_boolean(fields_get(fields_get(moonq_json(remote->info), "features"), feature));
}
