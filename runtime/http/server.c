/* The server's thread and its event loop. */
#include "http/state.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum {
    /* It holds a request's headers, an index of them, and then the reply's headers. */
    CONNECTION_BUFFER = LARGEST_HEADERS + (16 << 10),
    /* Escapes can make JSON several times as long as its payload. */
    BODY_TO_PAYLOAD_RATIO = 8,
    LEAST_BODY_LIMIT = 8 << 20,
    /* Far fewer than there may be anonymous connections, so that each is read before newer ones can displace it. */
    MOST_EVENTS_A_TURN = 32
};

/* Since version 1.0, a connection would otherwise be added only at the next turn. */
#if MHD_VERSION >= 0x01000000
#define SINGLE_THREADED MHD_USE_NO_THREAD_SAFETY
#else
#define SINGLE_THREADED 0
#endif

static const int64_t LONGEST_FAREWELL_NS = MOONQ_SECOND;

void server_ring(struct server *server) {
    eventfd_write(server->wakeup, 1);
}

int64_t server_monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * MOONQ_SECOND + now.tv_nsec;
}

static void hear_wakeup(struct server *server) {
    eventfd_read(server->wakeup, &(eventfd_t){0});
    clerks_collect(server);
    waiters_release(server, false);
}

/* An event names a connection, or else the member of the server that it is about. */
static void hear(struct server *server, const struct epoll_event *event) {
    if (event->data.ptr == &server->wakeup) {
        hear_wakeup(server);
    } else if (event->data.ptr == &server->setup.listener) {
        listener_accept(server);
    } else if (event->data.ptr != &server->daemon) {
        connection_hear(event->data.ptr, event->events);
    }
}

static int milliseconds_until(const struct server *server, int64_t until_ns) {
    int64_t left = until_ns > server->now_ns ? (until_ns - server->now_ns - 1) / MOONQ_MILLISECOND + 1 : 0;
    MHD_UNSIGNED_LONG_LONG of_library;
    if (MHD_get_timeout(server->daemon, &of_library) == MHD_YES && of_library < (uint64_t)left) {
        left = (int64_t)of_library;
    }
    return left > INT_MAX ? -1 : (int)left;
}

/* libmicrohttpd runs last, because it frees connections that the events may name. */
static void take_turn(struct server *server, int64_t until_ns) {
    until_ns = earlier_of(until_ns, connections_expire(server));
    until_ns = earlier_of(until_ns, listener_resume(server));
    until_ns = earlier_of(until_ns, server->waiters_due_ns);
    struct epoll_event events[MOST_EVENTS_A_TURN];
    int count = epoll_wait(server->epoll, events, MOST_EVENTS_A_TURN, milliseconds_until(server, until_ns));
    server->now_ns = server_monotonic_ns();
    for (int i = 0; i < count; i++) {
        hear(server, &events[i]);
    }
    if (server->waiters_due_ns <= server->now_ns) {
        waiters_release(server, false);
    }
    MHD_run(server->daemon);
}

static void send_last_replies(struct server *server) {
    MHD_run(server->daemon);
    server->now_ns = server_monotonic_ns();
    int64_t until_ns = server->now_ns + LONGEST_FAREWELL_NS;
    while (server->unsent_count > 0 && server->now_ns < until_ns) {
        take_turn(server, until_ns);
    }
}

static void *serve(void *argument) {
    struct server *server = argument;
    pthread_setname_np(pthread_self(), "moonq-http");
    while (!atomic_load(&server->is_stopping)) {
        take_turn(server, INT64_MAX);
    }
    clerks_dismiss(server);
    clerks_collect(server);
    waiters_release(server, true);
    send_last_replies(server);
    return NULL;
}

/* listener.c accepts and counts the connections. */
static struct MHD_Daemon *start_daemon(struct server *server) {
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | SINGLE_THREADED;
    // clang-format off
    return MHD_start_daemon(flags, 0, NULL, NULL, request_receive, server,
                            MHD_OPTION_URI_LOG_CALLBACK, request_begin, server,
                            MHD_OPTION_NOTIFY_COMPLETED, request_complete, server,
                            MHD_OPTION_NOTIFY_CONNECTION, connections_notify, server,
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
    if ((server->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (server->wakeup = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0 || !(server->daemon = start_daemon(server))) {
        return false;
    }
    int library_epoll = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    return watch_input(server, library_epoll, &server->daemon) &&
           watch_input(server, server->wakeup, &server->wakeup) && listener_watch(server);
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

/* The host's signals are not for this thread or its clerks, and a client that hangs up must not raise SIGPIPE. */
static int start_thread(struct server *server) {
    sigset_t all;
    sigset_t earlier;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    int failure = pthread_create(&server->thread, NULL, serve, server);
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    return failure;
}

int server_start(const struct server_setup *setup, struct server **started) {
    struct server *server = malloc(sizeof *server);
    if (!server) {
        close(setup->listener);
        return ENOMEM;
    }
    size_t body_limit = moonq_payload_limit(setup->runtime) * BODY_TO_PAYLOAD_RATIO;
    *server = (struct server){*setup, body_limit > LEAST_BODY_LIMIT ? body_limit : LEAST_BODY_LIMIT, .wakeup = -1,
                              .epoll = -1, .waiters_due_ns = INT64_MAX};
    TAILQ_INIT(&server->waiters);
    connections_open(server);
    clerks_open(server);
    errno = ENOMEM;
    int failure = open_loop(server) ? start_thread(server) : errno;
    if (failure) {
        free_server(server);
        return failure;
    }
    *started = server;
    return 0;
}

void server_stop(struct server *server) {
    atomic_store(&server->is_stopping, true);
    server_ring(server);
    pthread_join(server->thread, NULL);
    free_server(server);
}
