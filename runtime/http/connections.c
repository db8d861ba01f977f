#include "http/connections.h"

#include "base/numbers.h"
#include "http/state.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LINGER_SECONDS = 5 };

static struct connection_list *list_of(const struct connection *connection) {
    return &connection->server->connections.lists[connection->state];
}

static void enter_list(struct connection *connection, enum connection_state state) {
    connection->state = state;
    connection->since_ns = connection->server->now_ns;
    TAILQ_INSERT_TAIL(&list_of(connection)->members, connection, link);
    list_of(connection)->count++;
}

static void leave_list(struct connection *connection) {
    TAILQ_REMOVE(&list_of(connection)->members, connection, link);
    list_of(connection)->count--;
}

void connection_set_state(struct connection *connection, enum connection_state state) {
    if (connection->state != CONNECTION_CLOSING) {
        leave_list(connection);
        enter_list(connection, state);
    }
}

bool connection_watch(struct connection *connection, uint32_t events) {
    if (events == connection->watched_events) {
        return true;
    }
    int change = connection->watched_events == 0 ? EPOLL_CTL_ADD : events == 0 ? EPOLL_CTL_DEL : EPOLL_CTL_MOD;
    struct epoll_event event = {events, {connection}};
    if (epoll_ctl(connection->server->epoll, change, connection->socket, &event) != 0) {
        return false;
    }
    connection->watched_events = events;
    return true;
}

void connection_free(struct connection *connection) {
    leave_list(connection);
    free(connection);
}

void connection_close_socket(struct connection *connection) {
    connection_watch(connection, 0);
    close(connection->socket);
    connection_free(connection);
}

void connection_shut_down(struct connection *connection) {
    shutdown(connection->socket, SHUT_RDWR);
    connection_set_state(connection, CONNECTION_CLOSING);
}

void connections_open(struct server *server) {
    for (int state = 0; state < CONNECTION_STATE_COUNT; state++) {
        TAILQ_INIT(&server->connections.lists[state].members);
    }
}

void connections_close(struct server *server) {
    for (int state = 0; state < CONNECTION_STATE_COUNT; state++) {
        for (struct connection *connection = TAILQ_FIRST(&server->connections.lists[state].members), *next; connection;
             connection = next) {
            next = TAILQ_NEXT(connection, link);
            connection_close_socket(connection);
        }
    }
}

void connection_open(struct server *server, struct connection *connection, int socket) {
    *connection = (struct connection){.server = server, .socket = socket};
    enter_list(connection, CONNECTION_SILENT);
    if (!connection_watch(connection, EPOLLIN)) {
        connection_close_socket(connection);
    }
}

static int64_t expire_list(struct server *server, enum connection_state state, int64_t lifetime_ns) {
    for (struct connection *oldest; (oldest = TAILQ_FIRST(&server->connections.lists[state].members));) {
        if (oldest->since_ns + lifetime_ns > server->now_ns) {
            return oldest->since_ns + lifetime_ns;
        }
        connection_shut_down(oldest);
    }
    return NEVER;
}

int64_t connections_expire(struct server *server) {
    return min_i64(expire_list(server, CONNECTION_SILENT, IDLE_SECONDS * MOONQ_SECOND),
                   expire_list(server, CONNECTION_LINGERING, LINGER_SECONDS * MOONQ_SECOND));
}

/* ---- The current request ---- */

void connection_note_progress(struct connection *connection, bool is_chunked) {
    connection->stalled_iterations = 0;
    connection_watch(connection, is_chunked ? EPOLLIN | EPOLLRDHUP : EPOLLRDHUP);
}

void connection_note_request_progress(struct connection *connection) {
    const struct server_request *request = connection->request;
    connection_set_state(connection, request->is_authorized ? CONNECTION_AUTHORIZED : CONNECTION_ANONYMOUS);
    connection_note_progress(connection, request->phase == PHASE_BODY && request->headers[HEADER_ENCODING]);
}

void connection_resume(struct connection *connection) {
    connection_note_request_progress(connection);
    MHD_resume_connection(connection->http);
}

void connection_free_request(struct connection *connection) {
    struct server_request *request = connection->request;
    if (!request) {
        return;
    }
    connection->request = NULL;
    request->server->unsent_count -= request->phase == PHASE_RECEIVED;
    for (enum header header = 0; header < HEADER_COUNT; header++) {
        free(request->trimmed_headers[header]);
    }
    moonq_future_release(request->future);
    buffer_free(&request->input);
    buffer_free(&request->output);
    free(request);
}
