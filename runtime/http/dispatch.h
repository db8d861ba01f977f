/* Running a request's handler, in the loop or in a thread pool, and holding the request while it waits for its job.
 *
 * A waiter is an enqueue with ?wait whose job is stored. It holds no thread: its future signals the server's wakeup. */
#ifndef MOONQ_HTTP_DISPATCH_H
#define MOONQ_HTTP_DISPATCH_H

#include "http/routes.h"

#include <pthread.h>

enum { MOST_POOL_THREADS = 64 };

/* Threads for the handlers that may block. They start on demand, and stay until the server stops. A thread touches only
 * its request, and then passes the request back to the loop. */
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
/* Waits until every queued request has been handled. `is_stopping` must be set. */
void thread_pools_join(struct server *server);

/* Once the whole request has been read: does what cannot block, and returns whether the reply is ready. */
bool dispatch_inline(struct server_request *request);
/* Gives a request that dispatch_inline could not finish to a thread pool or to the waiters. Returns true if the reply
 * is ready instead. Otherwise the caller must suspend the connection, which is resumed when the reply is ready. */
bool dispatch_deferred(struct server_request *request);
/* Resumes the requests that the thread pools have handled, or makes them waiters. The server's wakeup is signalled when
 * there are some. */
void dispatch_collect(struct server *server);

/* Answers the waiters whose job has finished or whose time has run out, or all of them. */
void waiters_release(struct server *server, bool all);
/* Answers the request at once if it is a waiter. */
void waiters_handle_hang_up(struct server_request *request);

#endif
