#include "http/dispatch.h"

#include "http/handlers.h"
#include "http/state.h"
#include "http/waiters.h"

enum {
    /* The memory store takes a body of this size in less time than it takes to pass the request to a pool and back. */
    SMALL_BODY = 16 << 10,
    /* Further health checks without the token get the latest result, so that a flood of them occupies neither the
     * thread pool nor the store. */
    MOST_TOKENLESS_CHECKS = 4
};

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
    if (thread_pools_submit(request)) {
        return true;
    }
    server->tokenless_check_count += !request->has_token;
    return false;
}

void dispatch_collect(struct server *server) {
    struct request_list handled = TAILQ_HEAD_INITIALIZER(handled);
    thread_pools_take_handled(server, &handled);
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
