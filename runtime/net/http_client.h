/* HTTP requests, for ctx:http. No message holds the URL or a header's value, because either may be a secret. */
#ifndef MOONQ_NET_HTTP_CLIENT_H
#define MOONQ_NET_HTTP_CLIENT_H

#include "base/buffer.h"
#include "os/wait_context.h"

/* Keeps connections open between the requests of one thread. */
struct fetcher;

struct fetch {
    const char *url;
    const char *method;
    char *const *headers; /* lines as libcurl takes them, and then NULL */
    struct slice body;    /* without data if there is none */
    const char *ca_file;  /* NULL: the system's */
    int redirects;        /* the most to follow; with 0, a redirect is the response */
    size_t limit;         /* for the response's header and body together */

    long status;                     /* out */
    struct buffer *response_headers; /* the lines after the status line */
    struct buffer *response_body;
};

/* Makes `*fetcher` if it is NULL, and may replace it. Gives the vigil's failures, MOONQ_UNAVAILABLE for one that is
 * worth a retry, and MOONQ_INVALID for the rest. `error` must not be NULL. */
moonq_code fetcher_fetch(struct fetcher **fetcher, struct fetch *fetch, const struct wait_context *wait_context,
                         moonq_error *error);

/* Accepts NULL. */
void fetcher_close(struct fetcher *fetcher);

#endif
