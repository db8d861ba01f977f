/* The server's thread and its event loop, with what happens on a socket outside of libmicrohttpd. The library allocates
 * a large buffer for each connection, so it is given the socket only at the first byte, and the server takes it back
 * after the last reply. */
#include "http/dispatch.h"
#include "http/listener.h"
#include "http/receive.h"
#include "http/reply.h"
#include "http/state.h"
#include "os/clock.h"
#include "os/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* This buffer holds a request's headers, an index of them, and then the reply's headers. */
    CONNECTION_BUFFER = LARGEST_HEADERS + (16 << 10),
    /* Escapes can make JSON several times as long as its payload. */
    BODY_TO_PAYLOAD_RATIO = 8,
    LEAST_BODY_LIMIT = 8 << 20,
    /* Far below the limit on anonymous connections, so that each of those is read before newer ones can evict it. */
    MOST_EVENTS_PER_ITERATION = 32,
    /* libmicrohttpd reads from each ready socket in every iteration of the loop, so it fills its buffer in fewer
     * iterations than this. */
    MOST_STALLED_ITERATIONS = 128,
    /* An anonymous request has no body worth waiting for, and each such iteration scans the whole buffer. */
    MOST_ANONYMOUS_STALLED_ITERATIONS = 8
};

/* Without this flag, libmicrohttpd 1.0 and later add a connection only in the next iteration. */
#if MHD_VERSION >= 0x01000000
#define SINGLE_THREADED MHD_USE_NO_THREAD_SAFETY
#else
#define SINGLE_THREADED 0
#endif

static const int64_t DRAIN_TIMEOUT_NS = MOONQ_SECOND;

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

/* For MHD_OPTION_NOTIFY_CONNECTION. */
static void handle_notification(void *server, struct MHD_Connection *http, void **context,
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

/* May free this connection, but no other. */
static void handle_connection_events(struct connection *connection, uint32_t events) {
    if (connection->http) {
        work_around_library(connection, events);
    } else if (connection->state == CONNECTION_SILENT) {
        handle_first_bytes(connection);
    } else if (connection->state == CONNECTION_CLOSING || !discard_input(connection->socket)) {
        connection_close_socket(connection);
    }
}

/* ---- The loop ---- */

static void handle_wakeup(struct server *server) {
    platform_wakeup_clear(server->wakeup);
    dispatch_collect(server);
    waiters_release(server, false);
}

/* An event points to a connection, or else to the member of the server that it concerns. */
static void handle_event(struct server *server, const struct epoll_event *event) {
    if (event->data.ptr == &server->wakeup) {
        handle_wakeup(server);
    } else if (event->data.ptr == &server->setup.listener) {
        listener_accept(server);
    } else if (event->data.ptr != &server->daemon) {
        handle_connection_events(event->data.ptr, event->events);
    }
}

static int milliseconds_until(const struct server *server, int64_t until_ns) {
    int64_t left = until_ns > server->now_ns ? (until_ns - server->now_ns - 1) / MOONQ_MILLISECOND + 1 : 0;
    MHD_UNSIGNED_LONG_LONG library_timeout;
    if (MHD_get_timeout(server->daemon, &library_timeout) == MHD_YES && library_timeout < (uint64_t)left) {
        left = (int64_t)library_timeout;
    }
    return left > INT_MAX ? -1 : (int)left;
}

/* libmicrohttpd runs last, because it frees connections that the events may point to. */
static void run_iteration(struct server *server, int64_t until_ns) {
    until_ns = min_i64(until_ns, connections_expire(server));
    until_ns = min_i64(until_ns, listener_resume(server));
    until_ns = min_i64(until_ns, server->waiters_due_ns);
    struct epoll_event events[MOST_EVENTS_PER_ITERATION];
    int count = epoll_wait(server->epoll, events, MOST_EVENTS_PER_ITERATION, milliseconds_until(server, until_ns));
    server->now_ns = os_monotonic_ns();
    for (int i = 0; i < count; i++) {
        handle_event(server, &events[i]);
    }
    if (server->waiters_due_ns <= server->now_ns) {
        waiters_release(server, false);
    }
    MHD_run(server->daemon);
}

static void drain_replies(struct server *server) {
    MHD_run(server->daemon);
    server->now_ns = os_monotonic_ns();
    int64_t until_ns = server->now_ns + DRAIN_TIMEOUT_NS;
    while (server->unsent_count > 0 && server->now_ns < until_ns) {
        run_iteration(server, until_ns);
    }
}

static void *serve(void *argument) {
    struct server *server = argument;
    platform_name_thread("moonq-http");
    while (!atomic_load(&server->is_stopping)) {
        run_iteration(server, NEVER);
    }
    thread_pools_join(server);
    dispatch_collect(server);
    waiters_release(server, true);
    drain_replies(server);
    return NULL;
}

/* listener.c accepts and counts the connections. */
static struct MHD_Daemon *start_daemon(struct server *server) {
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | SINGLE_THREADED;
    // clang-format off
    return MHD_start_daemon(flags, 0, NULL, NULL, receive_request, server,
                            MHD_OPTION_URI_LOG_CALLBACK, receive_target, server,
                            MHD_OPTION_NOTIFY_COMPLETED, receive_completion, server,
                            MHD_OPTION_NOTIFY_CONNECTION, handle_notification, server,
                            MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX,
                            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BUFFER,
                            MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
                            MHD_OPTION_END);
    // clang-format on
}

static bool watch_input(struct server *server, int descriptor, void *member) {
    return epoll_ctl(server->epoll, EPOLL_CTL_ADD, descriptor, &(struct epoll_event){EPOLLIN, {member}}) == 0;
}

static bool open_loop(struct server *server) {
    if ((server->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 || (server->wakeup = platform_wakeup_open()) < 0 ||
        !(server->daemon = start_daemon(server))) {
        return false;
    }
    int library_epoll = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    return watch_input(server, library_epoll, &server->daemon) &&
           watch_input(server, server->wakeup, &server->wakeup) &&
           watch_input(server, server->setup.listener, &server->setup.listener);
}

static void free_server(struct server *server) {
    if (server->daemon) {
        MHD_stop_daemon(server->daemon);
    }
    connections_close(server);
    if (server->epoll >= 0) {
        close(server->epoll);
    }
    if (server->wakeup >= 0) {
        close(server->wakeup);
    }
    close(server->setup.listener);
    free(server);
}

int server_start(const struct server_setup *setup, struct server **started) {
    struct server *server = malloc(sizeof *server);
    if (!server) {
        close(setup->listener);
        return ENOMEM;
    }
    size_t body_limit = moonq_payload_limit(setup->runtime) * BODY_TO_PAYLOAD_RATIO;
    *server = (struct server){*setup, body_limit > LEAST_BODY_LIMIT ? body_limit : LEAST_BODY_LIMIT, .wakeup = -1,
                              .epoll = -1, .waiters_due_ns = NEVER};
    TAILQ_INIT(&server->waiters);
    connections_open(server);
    thread_pools_open(server);
    errno = ENOMEM;
    /* The pools inherit the mask. The host's signals are not for these threads, and a client that hangs up must not
     * raise SIGPIPE. */
    int failure = open_loop(server) ? platform_start_masked_thread(&server->thread, serve, server) : errno;
    if (failure) {
        free_server(server);
        return failure;
    }
    *started = server;
    return 0;
}

void server_stop(struct server *server) {
    atomic_store(&server->is_stopping, true);
    platform_wakeup_signal(server->wakeup);
    pthread_join(server->thread, NULL);
    free_server(server);
}
