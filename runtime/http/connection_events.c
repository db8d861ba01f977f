#include "http/connection_events.h"

#include "http/listener.h"
#include "http/reply.h"
#include "http/state.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/socket.h>

enum {
    /* libmicrohttpd reads from each ready socket in every iteration of the loop, so it fills its buffer in fewer
     * iterations than this. */
    MOST_STALLED_ITERATIONS = 128,
    /* An anonymous request has no body worth waiting for, and each such iteration scans the whole buffer. */
    MOST_ANONYMOUS_STALLED_ITERATIONS = 8
};

/* ---- After the last reply ---- */

/* Returns whether more input may come. */
static bool discard_input(int socket) {
    char input[64 << 10];
    ssize_t size = recv(socket, input, sizeof input, 0);
    return size > 0 || (size < 0 && errno == EAGAIN);
}

static void linger(struct connection *connection) {
    shutdown(connection->socket, SHUT_WR);
    connection_set_state(connection, CONNECTION_LINGERING);
    if (!connection_watch(connection, EPOLLIN)) {
        connection_close_socket(connection);
    }
}

/* libmicrohttpd is about to close the socket, so lingering takes a duplicate. */
static void take_from_library(struct connection *connection) {
    connection_watch(connection, 0);
    connection_free_request(connection);
    connection->http = NULL;
    bool lingers = connection->state != CONNECTION_CLOSING && discard_input(connection->socket);
    connection->socket = lingers ? fcntl(connection->socket, F_DUPFD_CLOEXEC, 0) : -1;
    if (connection->socket >= 0) {
        linger(connection);
    } else {
        connection_free(connection);
    }
}

void connection_handle_notification(void *server, struct MHD_Connection *http, void **context,
                                    enum MHD_ConnectionNotificationCode change) {
    struct connection *being_added = ((struct server *)server)->connections.being_added;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = being_added;
        being_added->http = http;
    } else if (*context != being_added) {
        take_from_library(*context);
    }
}

/* ---- The first bytes ---- */

/* Whether the first line is not HTTP. libmicrohttpd would close such a connection without a reply. */
static bool is_other_protocol(const char *start) {
    static const char VERSION[] = " HTTP/";
    const char *line = start + strspn(start, "\r\n");
    const char *end = strchr(line, '\n');
    return end && !memmem(line, (size_t)(end - line), VERSION, strlen(VERSION));
}

/* The server has no use for the client's address. If this fails, libmicrohttpd closes the socket. */
static void give_to_library(struct connection *connection) {
    struct server *server = connection->server;
    const struct sockaddr_in no_address = {AF_INET};
    connection_watch(connection, 0);
    listener_limit_anonymous(server);
    connection_set_state(connection, CONNECTION_ANONYMOUS);
    server->connections.being_added = connection;
    enum MHD_Result result =
        MHD_add_connection(server->daemon, connection->socket, (const struct sockaddr *)&no_address, sizeof no_address);
    server->connections.being_added = NULL;
    if (result == MHD_YES) {
        connection_note_progress(connection, false);
    } else {
        connection_free(connection);
    }
}

static void handle_first_bytes(struct connection *connection) {
    char start[256] = "";
    ssize_t size = recv(connection->socket, start, sizeof start - 1, MSG_PEEK);
    if (size > 0 && is_other_protocol(start)) {
        reply_send_malformed(connection);
        linger(connection);
    } else if (size > 0) {
        give_to_library(connection);
    } else if (size == 0 || errno != EAGAIN) {
        connection_close_socket(connection);
    }
}

/* ---- While libmicrohttpd has the socket ---- */

/* libmicrohttpd 0.9.75 misses two conditions until its timeout:
 *   - An end of input that arrives together with data. Calling shutdown() signals the end again.
 *   - A chunk-size line that fills the whole buffer. That shows as many events without progress. */
static void work_around_library(struct connection *connection, uint32_t events) {
    if (events != EPOLLIN) {
        connection->has_hung_up = true;
        shutdown(connection->socket, SHUT_RD);
    }
    unsigned most_iterations =
        connection->state == CONNECTION_ANONYMOUS ? MOST_ANONYMOUS_STALLED_ITERATIONS : MOST_STALLED_ITERATIONS;
    if (connection->state == CONNECTION_SUSPENDED) {
        connection_watch(connection, 0);
        waiters_handle_hang_up(connection->request);
    } else if (++connection->stalled_iterations >= most_iterations) {
        bool is_chunked = connection->watched_events & EPOLLIN;
        connection_watch(connection, 0);
        if (is_chunked) {
            reply_send_malformed(connection);
            connection_shut_down(connection);
        }
    }
}

void connection_handle_events(struct connection *connection, uint32_t events) {
    if (connection->http) {
        work_around_library(connection, events);
    } else if (connection->state == CONNECTION_SILENT) {
        handle_first_bytes(connection);
    } else if (connection->state == CONNECTION_CLOSING || !discard_input(connection->socket)) {
        connection_close_socket(connection);
    }
}
