/* The HTTP client behind ctx:http, on libcurl. No error message holds the URL or a header's value, because either may
 * be a secret. */
#ifndef MOONQ_NET_HTTP_CLIENT_H
#define MOONQ_NET_HTTP_CLIENT_H

#include "base/buffer.h"
#include "os/wait_context.h"

/* Keeps connections open between the requests of one thread. */
struct http_client;

struct http_exchange {
    const char *url;
    const char *method;
    char *const *headers; /* lines in libcurl's format, ending with NULL */
    struct slice body;    /* without data if there is none */
    const char *ca_file;  /* NULL: the system's */
    int redirects;        /* the most to follow; with 0, a redirect is the response */
    size_t limit;         /* for the response's header and body together */

    long status;                     /* out */
    struct buffer *response_headers; /* the lines after the status line */
    struct buffer *response_body;
};

/* Creates `*client` if it is NULL, and may replace it. Fails as wait_context_check does, with MOONQ_UNAVAILABLE if a
 * retry may help, and otherwise with MOONQ_INVALID. `error` must not be NULL. */
moonq_code http_client_send(struct http_client **client, struct http_exchange *exchange,
                            const struct wait_context *wait_context, moonq_error *error);

/* Accepts NULL. */
void http_client_close(struct http_client *client);

#endif
