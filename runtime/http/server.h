/* The HTTP server, which serves the API and the dashboard. state.h has an overview. */
#ifndef MOONQ_HTTP_SERVER_H
#define MOONQ_HTTP_SERVER_H

#include "moonq.h"

/* Everything that these point to must outlive the server. */
struct server_setup {
    moonq_runtime *runtime;
    int listener;      /* a listening socket, which the server closes even if it fails to start */
    const char *token; /* may be NULL */
    const char **hosts;
    size_t host_count;
    int64_t idempotency_ns;
};

struct server;

/* Returns 0 or an errno. */
int server_start(const struct server_setup *setup, struct server **server);
/* Answers the open requests, and frees the server. Blocks. Close the runtime first. */
void server_stop(struct server *server);

#endif
