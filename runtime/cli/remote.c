#include "cli/remote.h"

#include "cli/connection.h"
#include "cli/fields.h"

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

/* The first question needs no store. An order by filter can keep one busy for minutes. */
static const int64_t FIRST_PATIENCE_NS = 10 * MOONQ_SECOND;
static const int64_t PATIENCE_NS = 300 * MOONQ_SECOND;

static bool is_whole(moonq_value reply, char opener) {
    struct items items;
    if (!items_open(&items, reply, opener)) {
        return false;
    }
    for (moonq_value item; items_next(&items, &item);) {
    }
    return !items.is_broken;
}

static moonq_code code_named(const char *name) {
    for (moonq_code code = MOONQ_FULL; code <= MOONQ_NO_MEMORY; code++) {
        if (strcmp(name, moonq_code_name(code)) == 0) {
            return code;
        }
    }
    return strcmp(name, "too_large") == 0 ? MOONQ_INVALID : MOONQ_OK;
}

static moonq_code explain_denial(const struct remote *remote, long status, const char *message, moonq_code code,
                                 moonq_error *error) {
    const char *url = connection_url(remote->connection);
    if (status == HTTP_FORBIDDEN) {
        return fail(error, code, "%s forbids the request (403)%s%s", url, *message ? ": " : "", message);
    }
    return fail(error, code, "%s %s (401); set MOONQ_TOKEN to the server's http.token", url,
                remote->has_token ? "refuses the token" : "needs a token");
}

/* A proxy may be what answers, and may have passed the request on before it failed. */
static moonq_code explain_stranger(const struct remote *remote, const struct exchange *exchange, moonq_code code,
                                   moonq_error *error) {
    const char *url = connection_url(remote->connection);
    long status = exchange->status;
    if (status >= HTTP_SERVER_ERROR) {
        return fail(error, exchange->body ? MOONQ_UNKNOWN : MOONQ_UNAVAILABLE,
                    "%s answers with status %ld; if that is a proxy, is moonq running behind it?", url, status);
    }
    if (status == HTTP_TOO_LARGE) {
        return fail(error, MOONQ_INVALID, "%s refuses a request this large (413)", url);
    }
    if (status >= HTTP_REDIRECTION && status < HTTP_BAD_REQUEST) {
        return fail(error, code, "%s redirects (%ld); give --url the server's own address", url, status);
    }
    return fail(error, exchange->body && status < HTTP_REDIRECTION ? MOONQ_UNKNOWN : code,
                "%s does not answer as a moonq server does (status %ld); check --url", url, status);
}

static moonq_code explain_refusal(const struct remote *remote, const struct exchange *exchange, moonq_error *error) {
    /* Once moonq has answered, the command line is no longer what is at fault. */
    moonq_code mismatch = remote->info ? MOONQ_UNAVAILABLE : MOONQ_INVALID;
    moonq_value reply = moonq_json(exchange->reply);
    char name[32];
    char message[sizeof error->message];
    moonq_code code = code_named(fields_copy_text(fields_get(reply, "code"), name, sizeof name));
    fields_copy_text(fields_get(reply, "message"), message, sizeof message);
    if (exchange->status == HTTP_UNAUTHORIZED || exchange->status == HTTP_FORBIDDEN) {
        return explain_denial(remote, exchange->status, message, mismatch, error);
    }
    return code && remote->info ? fail(error, code, "%s", message)
                                : explain_stranger(remote, exchange, mismatch, error);
}

static moonq_code converse(struct remote *remote, struct exchange *exchange, moonq_error *error) {
    moonq_code code = http_connection_exchange(remote->connection, exchange, error);
    if (code) {
        return code;
    }
    while (exchange->reply_size > 0 && isspace((unsigned char)exchange->reply[exchange->reply_size - 1])) {
        exchange->reply[--exchange->reply_size] = '\0';
    }
    moonq_value reply = moonq_json(exchange->reply);
    bool is_good = exchange->status < HTTP_REDIRECTION && (is_whole(reply, '{') || is_whole(reply, '['));
    return is_good ? MOONQ_OK : explain_refusal(remote, exchange, error);
}

moonq_code remote_call(struct remote *remote, const char *target, const char *body, char **reply, moonq_error *error) {
    struct exchange exchange = {target, body, PATIENCE_NS, SIZE_MAX};
    moonq_code code = converse(remote, &exchange, error);
    *reply = exchange.reply;
    return code;
}

/* Dots too, since a proxy would take ".." for a step up. */
void remote_write_encoded(FILE *stream, const char *text) {
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        fprintf(stream, isalnum(*byte) || *byte == '-' || *byte == '_' ? "%c" : "%%%02X", *byte);
    }
}

moonq_code remote_call_about(struct remote *remote, const char *collection, const char *subject, const char *action,
                             char **reply, moonq_error *error) {
    if (*subject == '\0') {
        return fail(error, MOONQ_NOT_FOUND, "no %s \"\"",
                    strcmp(collection, "jobs") == 0 ? "job has the id" : "queue has the name");
    }
    char *target = NULL;
    size_t size;
    FILE *stream = open_memstream(&target, &size);
    if (!stream) {
        return fail_for_memory(error);
    }
    fprintf(stream, "/v1/%s/", collection);
    remote_write_encoded(stream, subject);
    fprintf(stream, "%s%s", action ? "/" : "", action ? action : "");
    moonq_code code = finish_text(stream, error);
    code = code ? code : remote_call(remote, target, action ? "" : NULL, reply, error);
    free(target);
    return code;
}

static bool fits_a_header(const char *text) {
    while (*text > ' ' && *text <= '~') {
        text++;
    }
    return *text == '\0';
}

/* This comes first, so that no order or payload is ever sent to a stranger. */
static moonq_code greet(struct remote *remote, moonq_error *error) {
    struct exchange exchange = {"/v1/info", NULL, FIRST_PATIENCE_NS, LARGEST_INFO};
    moonq_code code = converse(remote, &exchange, error);
    if (!code && fields_count(fields_get(moonq_json(exchange.reply), "payload_limit")) == 0) {
        code = explain_stranger(remote, &exchange, MOONQ_INVALID, error);
    }
    if (code) {
        free(exchange.reply);
    } else {
        remote->info = exchange.reply;
    }
    return code;
}

moonq_code remote_open(struct remote *remote, const char *url, moonq_error *error) {
    const char *token = getenv("MOONQ_TOKEN");
    *remote = (struct remote){.has_token = token && *token};
    if (token && !fits_a_header(token)) {
        return fail(error, MOONQ_INVALID, "MOONQ_TOKEN has a space, a line break or a letter beyond ASCII");
    }
    moonq_code code = http_connection_open(url, remote->has_token ? token : NULL, &remote->connection, error);
    return code ? code : greet(remote, error);
}

void remote_close(struct remote *remote) {
    http_connection_close(remote->connection);
    free(remote->info);
}

bool remote_supports(const struct remote *remote, const char *feature) {
    return fields_truth(fields_get(fields_get(moonq_json(remote->info), "features"), feature));
}
