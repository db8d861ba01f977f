/* The state of a server. One thread runs an epoll loop and owns every connection, and libmicrohttpd parses and writes
 * HTTP within that loop. A request passes through these files:
 *
 *   listener.c  accepts the connection
 *   server.c    gives it to libmicrohttpd at its first byte
 *   receive.c   reads the request; at its headers, routes.c finds the route and checks the token
 *   dispatch.c  runs the handler (handlers.h) in the loop, or in a thread pool if it may block, and holds the request
 *               if it waits for its job
 *   reply.c     sends the reply */
#ifndef MOONQ_HTTP_STATE_H
#define MOONQ_HTTP_STATE_H

#include "http/connections.h"
#include "http/dispatch.h"
#include "http/server.h"

#include <stdatomic.h>

struct server {
    struct server_setup setup;
    size_t body_limit;
    pthread_t thread;
    _Atomic bool is_stopping;
    int wakeup; /* an eventfd, signalled by server_stop, by the thread pools and by futures */

    /* Only the loop's thread uses these. */
    int epoll;
    struct MHD_Daemon *daemon;
    int64_t now_ns; /* OS time, as of this iteration of the loop */
    struct connections connections;
    struct request_list waiters;
    size_t waiter_count;
    int64_t waiters_due_ns;       /* no waiter times out before this */
    size_t unsent_count;          /* requests that have been read, but whose reply has not been sent in full */
    size_t tokenless_check_count; /* health checks without the token that are in a thread pool */
    moonq_code last_health;       /* the result of the latest such check */

    pthread_mutex_t lock;
    struct thread_pool pools[POOL_COUNT]; /* under `lock` */
    struct request_list handled;          /* under `lock`; what the pools have handled, for the loop to take */
};

#endif
