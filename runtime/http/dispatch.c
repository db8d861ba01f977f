#include "http/dispatch.h"

#include "http/handlers.h"
#include "http/state.h"
#include "os/clock.h"
#include "os/platform.h"

#include <stdlib.h>

enum {
    /* The memory store takes a body of this size in less time than it takes to pass the request to a pool and back. */
    SMALL_BODY = 16 << 10,
    /* Further health checks without the token get the latest result, so that a flood of them occupies neither the
     * thread pool nor the store. */
    MOST_TOKENLESS_CHECKS = 4
};

/* ---- The thread pools ---- */

/* Concurrent enqueues share the store's commits, so their pool is the larger one. */
enum { MOST_ENQUEUE_THREADS = MOST_POOL_THREADS, MOST_ADMIN_THREADS = 16 };

/* While the store cannot be reached, each request occupies a thread for store.timeout. Requests that have been queued
 * for this long are refused, so that the queue cannot grow without end. */
static const int64_t QUEUE_TIMEOUT_NS = 5 * MOONQ_SECOND;

void thread_pools_open(struct server *server) {
    server->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    TAILQ_INIT(&server->handled);
    for (int i = 0; i < POOL_COUNT; i++) {
        struct thread_pool *pool = &server->pools[i];
        *pool = (struct thread_pool){server, PTHREAD_COND_INITIALIZER,
                                     .most_threads = i == POOL_ENQUEUE ? MOST_ENQUEUE_THREADS : MOST_ADMIN_THREADS};
        TAILQ_INIT(&pool->queue);
    }
}

/* The caller holds the lock. Returns NULL once the server is stopping and the queue is empty. */
static struct server_request *wait_for_request(struct thread_pool *pool) {
    while (TAILQ_EMPTY(&pool->queue) && !atomic_load(&pool->server->is_stopping)) {
        pool->idle_count++;
        pthread_cond_wait(&pool->has_work, &pool->server->lock);
        pool->idle_count--;
    }
    struct server_request *request = TAILQ_FIRST(&pool->queue);
    if (request) {
        TAILQ_REMOVE(&pool->queue, request, link);
        pool->queued_count--;
    }
    return request;
}

static void *work(void *argument) {
    struct thread_pool *pool = argument;
    struct server *server = pool->server;
    pthread_mutex_lock(&server->lock);
    for (struct server_request *request; (request = wait_for_request(pool));) {
        pthread_mutex_unlock(&server->lock);
        if (os_monotonic_ns() - request->queued_ns > QUEUE_TIMEOUT_NS) {
            error_describe(&request->error, MOONQ_UNAVAILABLE,
                           "too many requests are waiting for the store; nothing was done");
        } else {
            routes_run_handler(request);
        }
        pthread_mutex_lock(&server->lock);
        if (TAILQ_EMPTY(&server->handled)) {
            platform_wakeup_signal(server->wakeup);
        }
        TAILQ_INSERT_TAIL(&server->handled, request, link);
    }
    pthread_mutex_unlock(&server->lock);
    return NULL;
}

/* The caller holds the lock. Returns whether the pool has any thread. */
static bool start_thread_if_needed(struct thread_pool *pool) {
    if (pool->queued_count >= pool->idle_count && pool->thread_count < pool->most_threads) {
        pool->thread_count += pthread_create(&pool->threads[pool->thread_count], NULL, work, pool) == 0;
    }
    return pool->thread_count > 0;
}

/* Queues the request in its route's pool, or else sets its error. */
static moonq_code submit_to_pool(struct server_request *request) {
    struct server *server = request->server;
    struct thread_pool *pool = &server->pools[request->route->pool];
    request->queued_ns = os_monotonic_ns();
    pthread_mutex_lock(&server->lock);
    bool is_stopping = atomic_load(&server->is_stopping);
    bool is_taken = !is_stopping && start_thread_if_needed(pool);
    if (is_taken) {
        TAILQ_INSERT_TAIL(&pool->queue, request, link);
        pool->queued_count++;
        pthread_cond_signal(&pool->has_work);
    }
    pthread_mutex_unlock(&server->lock);
    if (is_taken) {
        return MOONQ_OK;
    }
    return is_stopping ? error_set(&request->error, MOONQ_CLOSED, "the runtime is closed")
                       : error_set(&request->error, MOONQ_UNAVAILABLE, "cannot start a thread");
}

void thread_pools_join(struct server *server) {
    for (struct thread_pool *pool = server->pools; pool < server->pools + POOL_COUNT; pool++) {
        pthread_mutex_lock(&server->lock);
        pthread_cond_broadcast(&pool->has_work);
        pthread_mutex_unlock(&server->lock);
        while (pool->thread_count > 0) {
            pthread_join(pool->threads[--pool->thread_count], NULL);
        }
    }
}

/* ---- Waiters ---- */

/* Beyond this many waiters, a request is answered as if its time had run out. */
enum { MOST_WAITERS = 10000 };

/* Writes the job's record if the job has finished, and otherwise its id. The job is stored, so the reply must have the
 * id even if there is no memory for the record. */
static void write_result(struct server_request *request) {
    const moonq_job *job;
    char *record = NULL;
    moonq_code code = moonq_future_wait(request->future, 0, &job, NULL);
    if (code == MOONQ_OK && moonq_job_json(job, &record, NULL) == MOONQ_OK) {
        buffer_append_text(&request->output, record);
        free(record);
    }
    if (request->output.size > 0) {
        return;
    }
    buffer_clear(&request->output);
    char id[MOONQ_ID_SIZE];
    moonq_future_id(request->future, id);
    buffer_format(&request->output, "{\"id\":\"%s\"%s}", id, code == MOONQ_NOT_FOUND ? ",\"kept\":false" : "");
}

static void release_waiter(struct server_request *request) {
    TAILQ_REMOVE(&request->server->waiters, request, link);
    request->server->waiter_count--;
    request->wait_until_ns = 0;
    write_result(request);
    connection_resume(request->connection);
}

/* A waiter's connection is never evicted, so waiters must leave some connections to other clients. */
static bool has_waiter_capacity(const struct server *server) {
    size_t limit = server->connections.limit;
    return server->waiter_count < MOST_WAITERS && server->waiter_count < limit - limit / 4;
}

/* Makes the request a waiter if it has a future and may wait. Otherwise returns false, and the reply is ready. */
static bool waiters_add(struct server_request *request) {
    struct server *server = request->server;
    if (!request->future || request->error.code) {
        return false;
    }
    if (!has_waiter_capacity(server) || atomic_load(&server->is_stopping) || request->connection->has_hung_up ||
        moonq_future_signal(request->future, server->wakeup, NULL) != MOONQ_OK) {
        write_result(request);
        return false;
    }
    request->wait_until_ns = os_monotonic_ns() + request->wait_ns;
    server->waiters_due_ns = min_i64(server->waiters_due_ns, request->wait_until_ns);
    TAILQ_INSERT_TAIL(&server->waiters, request, link);
    server->waiter_count++;
    return true;
}

void waiters_release(struct server *server, bool all) {
    server->waiters_due_ns = NEVER;
    for (struct server_request *request = TAILQ_FIRST(&server->waiters), *next; request; request = next) {
        const moonq_job *job;
        next = TAILQ_NEXT(request, link);
        if (all || request->wait_until_ns <= server->now_ns ||
            moonq_future_wait(request->future, 0, &job, NULL) != MOONQ_TIMEOUT) {
            release_waiter(request);
        } else {
            server->waiters_due_ns = min_i64(server->waiters_due_ns, request->wait_until_ns);
        }
    }
}

void waiters_handle_hang_up(struct server_request *request) {
    if (request->wait_until_ns != 0) {
        release_waiter(request);
    }
}

/* ---- Dispatching ---- */

static bool is_nonblocking(const struct server_request *request) {
    enum pool pool = request->route->pool;
    return pool == POOL_NONE ||
           (pool == POOL_ENQUEUE && request->body.size <= SMALL_BODY && !moonq_store_is_shared(request->runtime));
}

bool dispatch_inline(struct server_request *request) {
    if (routes_read_body(request)) {
        return true;
    }
    if (!is_nonblocking(request)) {
        return false;
    }
    routes_run_handler(request);
    return !request->future || request->error.code;
}

bool dispatch_deferred(struct server_request *request) {
    struct server *server = request->server;
    if (request->future) {
        return !waiters_add(request);
    }
    /* Of the routes that go to a thread pool, only the health check takes no token. */
    if (!request->has_token && server->tokenless_check_count == MOST_TOKENLESS_CHECKS) {
        report_health(request, server->last_health);
        return true;
    }
    if (submit_to_pool(request)) {
        return true;
    }
    server->tokenless_check_count += !request->has_token;
    return false;
}

void dispatch_collect(struct server *server) {
    struct request_list handled = TAILQ_HEAD_INITIALIZER(handled);
    pthread_mutex_lock(&server->lock);
    TAILQ_CONCAT(&handled, &server->handled, link);
    pthread_mutex_unlock(&server->lock);
    for (struct server_request *request = TAILQ_FIRST(&handled), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (!request->has_token) {
            server->tokenless_check_count--;
            server->last_health = request->error.code;
        }
        if (!waiters_add(request)) {
            connection_resume(request->connection);
        }
    }
}
