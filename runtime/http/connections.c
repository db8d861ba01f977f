#include "http/state.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* libmicrohttpd reads from each ready socket in every turn of the loop, and fills its buffer in fewer than this. */
    MOST_TURNS_WITHOUT_PROGRESS = 128,
    /* An anonymous request has no body worth the wait, and each such turn goes over the whole buffer. */
    MOST_ANONYMOUS_TURNS = 8,
    LINGER_SECONDS = 5
};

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

/* 0 stops the watch. That must come before a close, since a child that is being started may share the socket. */
static bool watch(struct connection *connection, uint32_t events) {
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

static void forget(struct connection *connection) {
    leave_list(connection);
    free(connection);
}

/* For one that libmicrohttpd does not have. */
static void close_now(struct connection *connection) {
    watch(connection, 0);
    close(connection->socket);
    forget(connection);
}

/* Whoever has the socket then sees a hang-up, and closes it. */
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
            close_now(connection);
        }
    }
}

void connection_begin(struct server *server, struct connection *connection, int socket) {
    *connection = (struct connection){.server = server, .socket = socket};
    enter_list(connection, CONNECTION_SILENT);
    if (!watch(connection, EPOLLIN)) {
        close_now(connection);
    }
}

static int64_t expire_list(struct server *server, enum connection_state state, int64_t lifetime_ns) {
    for (struct connection *oldest; (oldest = TAILQ_FIRST(&server->connections.lists[state].members));) {
        if (oldest->since_ns + lifetime_ns > server->now_ns) {
            return oldest->since_ns + lifetime_ns;
        }
        connection_shut_down(oldest);
    }
    return INT64_MAX;
}

int64_t connections_expire(struct server *server) {
    return earlier_of(expire_list(server, CONNECTION_SILENT, IDLE_SECONDS * MOONQ_SECOND),
                      expire_list(server, CONNECTION_LINGERING, LINGER_SECONDS * MOONQ_SECOND));
}

/* ---- After the last reply ---- */

/* Returns whether more may come. */
static bool discard_input(int socket) {
    char input[64 << 10];
    ssize_t size = recv(socket, input, sizeof input, 0);
    return size > 0 || (size < 0 && errno == EAGAIN);
}

static void linger(struct connection *connection) {
    shutdown(connection->socket, SHUT_WR);
    connection_set_state(connection, CONNECTION_LINGERING);
    if (!watch(connection, EPOLLIN)) {
        close_now(connection);
    }
}

/* libmicrohttpd is about to close the socket, so lingering takes a duplicate. */
static void take_back(struct connection *connection) {
    watch(connection, 0);
    request_end(connection);
    connection->http = NULL;
    bool lingers = connection->state != CONNECTION_CLOSING && discard_input(connection->socket);
    connection->socket = lingers ? fcntl(connection->socket, F_DUPFD_CLOEXEC, 0) : -1;
    if (connection->socket >= 0) {
        linger(connection);
    } else {
        forget(connection);
    }
}

void connections_notify(void *server, struct MHD_Connection *http, void **context,
                        enum MHD_ConnectionNotificationCode change) {
    struct connection *joining = ((struct server *)server)->connections.joining;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = joining;
        joining->http = http;
    } else if (*context != joining) {
        take_back(*context);
    }
}

/* ---- The first bytes ---- */

/* libmicrohttpd would close such a connection without a reply. */
static bool is_other_protocol(const char *start) {
    static const char VERSION[] = " HTTP/";
    const char *line = start + strspn(start, "\r\n");
    const char *end = strchr(line, '\n');
    return end && !memmem(line, (size_t)(end - line), VERSION, strlen(VERSION));
}

/* The client's address is of no use to the server. A failure closes the socket. */
static void hand_over(struct connection *connection) {
    struct server *server = connection->server;
    const struct sockaddr_in nobody = {AF_INET};
    watch(connection, 0);
    listener_limit_anonymous(server);
    connection_set_state(connection, CONNECTION_ANONYMOUS);
    server->connections.joining = connection;
    enum MHD_Result result =
        MHD_add_connection(server->daemon, connection->socket, (const struct sockaddr *)&nobody, sizeof nobody);
    server->connections.joining = NULL;
    if (result == MHD_YES) {
        connection_note_progress(connection, false);
    } else {
        forget(connection);
    }
}

static void hear_first_bytes(struct connection *connection) {
    char start[256] = "";
    ssize_t size = recv(connection->socket, start, sizeof start - 1, MSG_PEEK);
    if (size > 0 && is_other_protocol(start)) {
        request_refuse_as_malformed(connection);
        linger(connection);
    } else if (size > 0) {
        hand_over(connection);
    } else if (size == 0 || errno != EAGAIN) {
        close_now(connection);
    }
}

/* ---- While libmicrohttpd has it ---- */

void connection_note_progress(struct connection *connection, bool is_chunked) {
    connection->turns_without_progress = 0;
    watch(connection, is_chunked ? EPOLLIN | EPOLLRDHUP : EPOLLRDHUP);
}

/* libmicrohttpd 0.9.75 overlooks two things until its timeout. One is an end of input that comes together with data,
 * and shutdown() signals that again. The other is a chunk-size line that has filled its buffer. */
static void hear_beside_library(struct connection *connection, uint32_t events) {
    if (events != EPOLLIN) {
        connection->has_hung_up = true;
        shutdown(connection->socket, SHUT_RD);
    }
    unsigned most_turns =
        connection->state == CONNECTION_ANONYMOUS ? MOST_ANONYMOUS_TURNS : MOST_TURNS_WITHOUT_PROGRESS;
    if (connection->state == CONNECTION_SUSPENDED) {
        watch(connection, 0);
        waiters_hear_hang_up(connection->call);
    } else if (++connection->turns_without_progress >= most_turns) {
        bool is_chunked = connection->watched_events & EPOLLIN;
        watch(connection, 0);
        if (is_chunked) {
            request_refuse_as_malformed(connection);
            connection_shut_down(connection);
        }
    }
}

void connection_hear(struct connection *connection, uint32_t events) {
    if (connection->http) {
        hear_beside_library(connection, events);
    } else if (connection->state == CONNECTION_SILENT) {
        hear_first_bytes(connection);
    } else if (connection->state == CONNECTION_CLOSING || !discard_input(connection->socket)) {
        close_now(connection);
    }
}
