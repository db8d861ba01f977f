#include "http/listener.h"

#include "base/numbers.h"
#include "http/state.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

enum {
    /* For the store, the log and the like; and for each worker's child process, requests and programs. */
    RESERVED_DESCRIPTORS = 64,
    RESERVED_PER_WORKER = 16,
    LEAST_CONNECTIONS = 4,
    /* Each anonymous connection has a buffer in libmicrohttpd. */
    MOST_ANONYMOUS = 128,
    /* Anonymous, silent and lingering connections together. The last two kinds have no buffer. */
    MOST_UNAUTHORIZED = 4096,
    MOST_ACCEPTS_PER_ITERATION = 16
};

/* How long a connection may go without progress before it has to give its descriptor to a new one. */
static const int64_t UNAUTHORIZED_GRACE_NS = 250 * MOONQ_MILLISECOND;
static const int64_t AUTHORIZED_GRACE_NS = 2 * MOONQ_SECOND;
static const int64_t ACCEPT_PAUSE_NS = 10 * MOONQ_MILLISECOND;

static const enum connection_state UNAUTHORIZED_STATES[] = {CONNECTION_LINGERING, CONNECTION_SILENT,
                                                            CONNECTION_ANONYMOUS};

/* The most connections that there may be. A quarter of the descriptors is always left to the host and to tasks, and the
 * server always has a sixteenth. The descriptor limit and the number of workers can both change while the server runs.
 */
static size_t find_limit(struct server *server) {
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    size_t all = (size_t)descriptors.rlim_cur;
    size_t reserved = RESERVED_DESCRIPTORS + RESERVED_PER_WORKER * moonq_local_workers(server->setup.runtime);
    size_t least = all / 16 > LEAST_CONNECTIONS ? all / 16 : LEAST_CONNECTIONS;
    reserved = reserved > all / 4 ? reserved : all / 4;
    return all > reserved + least ? all - reserved : least;
}

static size_t count_unauthorized(const struct connections *connections) {
    size_t count = 0;
    for (size_t i = 0; i < sizeof UNAUTHORIZED_STATES / sizeof *UNAUTHORIZED_STATES; i++) {
        count += connections->lists[UNAUTHORIZED_STATES[i]].count;
    }
    return count;
}

static bool is_at_limit(const struct connections *connections) {
    const struct connection_list *lists = connections->lists;
    size_t count = count_unauthorized(connections) + lists[CONNECTION_AUTHORIZED].count;
    return count + lists[CONNECTION_SUSPENDED].count >= connections->limit;
}

static struct connection *find_older_than(struct server *server, enum connection_state state, int64_t age_ns) {
    struct connection *oldest = TAILQ_FIRST(&server->connections.lists[state].members);
    return oldest && server->now_ns - oldest->since_ns >= age_ns ? oldest : NULL;
}

/* Returns NULL if no connection may be evicted yet. An authorized connection is evicted only if such connections leave
 * almost no capacity for new clients. */
static struct connection *find_evictable(struct server *server) {
    for (size_t i = 0; i < sizeof UNAUTHORIZED_STATES / sizeof *UNAUTHORIZED_STATES; i++) {
        struct connection *found = find_older_than(server, UNAUTHORIZED_STATES[i], UNAUTHORIZED_GRACE_NS);
        if (found) {
            return found;
        }
    }
    const struct connections *connections = &server->connections;
    bool is_short = is_at_limit(connections) && count_unauthorized(connections) <= connections->limit / 8;
    return is_short ? find_older_than(server, CONNECTION_AUTHORIZED, AUTHORIZED_GRACE_NS) : NULL;
}

void listener_limit_anonymous(struct server *server) {
    struct connection_list *anonymous = &server->connections.lists[CONNECTION_ANONYMOUS];
    if (anonymous->count >= MOST_ANONYMOUS) {
        connection_shut_down(TAILQ_FIRST(&anonymous->members));
    }
}

bool listener_wants_closed(const struct connection *connection) {
    const struct connections *connections = &connection->server->connections;
    bool is_crowded = connections->lists[CONNECTION_ANONYMOUS].count > MOST_ANONYMOUS / 2;
    return is_at_limit(connections) || (connection->state == CONNECTION_ANONYMOUS && is_crowded);
}

/* ---- Accepting ---- */

static void watch_listener(struct server *server, uint32_t events) {
    struct epoll_event event = {events, {&server->setup.listener}};
    epoll_ctl(server->epoll, EPOLL_CTL_MOD, server->setup.listener, &event);
}

/* Without a pause the loop would spin, because the listener stays readable. New connections wait in the system's
 * backlog meanwhile. */
static void pause_accepting(struct server *server) {
    watch_listener(server, 0);
    server->connections.accept_at_ns = server->now_ns + ACCEPT_PAUSE_NS;
}

int64_t listener_resume(struct server *server) {
    struct connections *connections = &server->connections;
    if (connections->accept_at_ns != 0 && connections->accept_at_ns <= server->now_ns) {
        watch_listener(server, EPOLLIN);
        connections->accept_at_ns = 0;
    }
    return connections->accept_at_ns != 0 ? connections->accept_at_ns : NEVER;
}

/* Returns 0 or an errno, which is EAGAIN if no connection is waiting. */
static int accept_one(struct server *server) {
    bool is_full = is_at_limit(&server->connections) || count_unauthorized(&server->connections) >= MOST_UNAUTHORIZED;
    struct connection *evicted = is_full ? find_evictable(server) : NULL;
    if (is_full && !evicted) {
        return ENOSPC;
    }
    struct connection *connection = malloc(sizeof *connection);
    int socket = connection ? accept4(server->setup.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
    int failure = socket >= 0 ? 0 : errno;
    if (failure == EMFILE || failure == ENFILE) {
        evicted = find_evictable(server);
    }
    if (evicted && failure != EAGAIN) {
        connection_shut_down(evicted);
    }
    if (socket >= 0) {
        connection_open(server, connection, socket);
    } else {
        free(connection);
    }
    return failure;
}

void listener_accept(struct server *server) {
    int failure = 0;
    server->connections.limit = find_limit(server);
    for (int count = 0; count < MOST_ACCEPTS_PER_ITERATION && !failure; count++) {
        failure = accept_one(server);
    }
    if (failure && failure != EAGAIN) {
        pause_accepting(server);
    }
}
