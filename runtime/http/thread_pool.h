/* Threads for the handlers that may block. They start on demand, and stay until the server stops. A thread touches only
 * its request, and then passes the request back to the loop. */
#ifndef MOONQ_HTTP_THREAD_POOL_H
#define MOONQ_HTTP_THREAD_POOL_H

#include "http/routes.h"

#include <pthread.h>

enum { MOST_POOL_THREADS = 64 };

struct thread_pool {
    struct server *server;
    pthread_cond_t has_work;
    struct request_list queue;
    size_t queued_count;
    size_t idle_count;
    size_t thread_count;
    size_t most_threads;
    pthread_t threads[MOST_POOL_THREADS];
};

void thread_pools_open(struct server *server);
/* Queues the request in its route's pool, or else sets its error. */
moonq_code thread_pools_submit(struct server_request *request);
/* Moves the requests that have been handled to `handled`. The server's wakeup is signalled when there are some. */
void thread_pools_take_handled(struct server *server, struct request_list *handled);
/* Waits until every queued request has been handled. `is_stopping` must be set. */
void thread_pools_join(struct server *server);

#endif
