#include "net/conn.h"

#include "base/c_locale.h"
#include "base/units.h"
#include "os/platform.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

/* ---- Name lookups. getaddrinfo runs on a detached thread, so that a slow lookup can be abandoned. ---- */

struct lookup {
    _Atomic int references;
    _Atomic int status; /* of getaddrinfo, and stored after `found` */
    int descriptor;     /* becomes readable when the lookup has finished; -1 if it finished at once */
    struct addrinfo *found;
    struct addrinfo local; /* for a Unix socket */
    struct sockaddr_un path;
    char port[12];
    char host[];
};

/* May be called before the lookup has finished. Accepts NULL. */
static void lookup_release(struct lookup *lookup) {
    if (!lookup || atomic_fetch_sub(&lookup->references, 1) > 1) {
        return;
    }
    if (lookup->found) {
        freeaddrinfo(lookup->found);
    }
    if (lookup->descriptor >= 0) {
        close(lookup->descriptor);
    }
    free(lookup);
}

static void resolve(struct lookup *lookup, int flags) {
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV | flags, .ai_socktype = SOCK_STREAM};
    atomic_store(&lookup->status, getaddrinfo(lookup->host, lookup->port, &hints, &lookup->found));
}

static void *resolve_name(void *argument) {
    struct lookup *lookup = argument;
    platform_name_thread("moonq-resolver");
    resolve(lookup, 0);
    platform_wakeup_signal(lookup->descriptor);
    lookup_release(lookup);
    return NULL;
}

/* Returns 0 or an errno. */
static int start_thread(struct lookup *lookup) {
    lookup->descriptor = platform_wakeup_open();
    if (lookup->descriptor < 0) {
        return errno;
    }
    pthread_t thread;
    lookup->references++;
    int failure = platform_start_masked_thread(&thread, resolve_name, lookup);
    if (failure) {
        lookup->references--;
        return failure;
    }
    return pthread_detach(thread);
}

static void name_socket(struct lookup *lookup) {
    lookup->path.sun_family = AF_UNIX;
    memcpy(lookup->path.sun_path, lookup->host, strnlen(lookup->host, sizeof lookup->path.sun_path - 1));
    lookup->local = (struct addrinfo){
        .ai_family = AF_UNIX, .ai_addr = (struct sockaddr *)&lookup->path, .ai_addrlen = sizeof lookup->path};
}

/* Returns NULL with errno set on failure. */
static struct lookup *lookup_start(const struct address *address) {
    struct lookup *lookup = calloc(1, sizeof *lookup + strlen(address->host) + 1);
    if (!lookup) {
        return NULL;
    }
    lookup->references = 1;
    lookup->descriptor = -1;
    memcpy(lookup->host, address->host, strlen(address->host) + 1);
    snprintf(lookup->port, sizeof lookup->port, "%d", address->port);
    if (address->port == 0) {
        name_socket(lookup);
        return lookup;
    }
    resolve(lookup, AI_NUMERICHOST);
    int failure = lookup->status == 0 ? 0 : start_thread(lookup);
    if (failure) {
        lookup_release(lookup);
        errno = failure;
        return NULL;
    }
    return lookup;
}

/* Returns the addresses to try, which last as long as the lookup, or NULL with `*reason` set. */
static const struct addrinfo *lookup_result(const struct lookup *lookup, const char **reason) {
    int status = atomic_load(&lookup->status);
    if (status != 0) {
        locale_t original = uselocale(c_locale());
        *reason = gai_strerror(status);
        uselocale(original);
        return NULL;
    }
    return lookup->found ? lookup->found : &lookup->local;
}

/* ---- The connection ---- */

enum { LARGEST_TRANSFER = 256 * 1024 };

struct conn {
    struct event_base *base;
    struct tls *tls;
    int64_t timeout_ns;

    struct lookup *lookup;
    const struct addrinfo *next_address;
    struct event *step; /* waits for the lookup, or for the socket to connect */
    int socket;         /* -1 once the stream owns it */

    struct bufferevent *stream;
    struct event *timer;
    bool is_open;
    bool expects_answer;
    bool timed_out;
    moonq_error failure;
    char host[];
};

static void free_event(struct event **event) {
    if (*event) {
        event_free(*event);
    }
    *event = NULL;
}

static void drop_socket(struct conn *conn) {
    free_event(&conn->step);
    if (conn->socket >= 0) {
        close(conn->socket);
    }
    conn->socket = -1;
}

void conn_break(struct conn *conn, const char *reason) {
    if (!conn->failure.code) {
        error_describe(&conn->failure, MOONQ_UNAVAILABLE, "%s", reason);
    }
    conn->is_open = false;
    evtimer_del(conn->timer);
    if (conn->stream) {
        bufferevent_disable(conn->stream, EV_READ | EV_WRITE);
    }
}

static void fail_with_timeout(struct conn *conn, const char *what) {
    moonq_error reason;
    error_describe(&reason, MOONQ_UNAVAILABLE, "%s within %s", what, duration_format(conn->timeout_ns).text);
    conn->timed_out = true;
    conn_break(conn, reason.message);
}

/* ---- The stream ---- */

static void on_timer(evutil_socket_t none, short what, void *context) {
    (void)none;
    (void)what;
    struct conn *conn = context;
    fail_with_timeout(conn, conn->is_open ? "no answer came" : "no TLS handshake came");
}

void conn_expect_answer(struct conn *conn, bool is_expected) {
    struct timeval timeout = loop_duration(conn->timeout_ns);
    conn->expects_answer = is_expected;
    if (!is_expected || conn->failure.code) {
        evtimer_del(conn->timer);
    } else if (evtimer_add(conn->timer, &timeout) != 0) {
        conn_break(conn, "out of memory");
    }
}

void conn_set_timeout(struct conn *conn, int64_t timeout_ns) {
    conn->timeout_ns = timeout_ns;
}

static void note_traffic(struct evbuffer *buffer, const struct evbuffer_cb_info *change, void *context) {
    struct conn *conn = context;
    if (conn->expects_answer &&
        (buffer == bufferevent_get_input(conn->stream) ? change->n_added : change->n_deleted) > 0) {
        conn_expect_answer(conn, true);
    }
}

/* libevent keeps up to three errors, and any of them may be the informative one. */
static void explain_tls_failure(struct conn *conn) {
    struct ssl_st *session = bufferevent_openssl_get_ssl(conn->stream);
    unsigned long failure;
    do {
        failure = bufferevent_get_openssl_error(conn->stream);
    } while (!tls_explain(session, failure, &conn->failure) && failure != 0);
    tls_explain_unread(session, &conn->failure);
}

static void on_stream(struct bufferevent *stream, short what, void *context) {
    (void)stream;
    struct conn *conn = context;
    int number = errno;
    if (what & BEV_EVENT_CONNECTED) {
        conn->is_open = true;
        conn_expect_answer(conn, false);
        return;
    }
    if (conn->tls) {
        explain_tls_failure(conn);
    }
    bool has_reason = (what & BEV_EVENT_ERROR) && number != 0 && number != EAGAIN;
    conn_break(conn, has_reason ? strerrordesc_np(number) : "it closed the connection");
}

static struct bufferevent *new_stream(const struct conn *conn) {
    if (!conn->tls) {
        return bufferevent_socket_new(conn->base, conn->socket, BEV_OPT_CLOSE_ON_FREE);
    }
    struct ssl_st *session = tls_begin_session(conn->tls, conn->host);
    return session ? bufferevent_openssl_socket_new(conn->base, conn->socket, session, BUFFEREVENT_SSL_CONNECTING,
                                                    BEV_OPT_CLOSE_ON_FREE)
                   : NULL;
}

static void open_stream(struct conn *conn) {
    /* This fails on a Unix socket, which does not need it. */
    (void)setsockopt(conn->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    conn->stream = new_stream(conn);
    if (conn->stream) {
        conn->socket = -1;
        bufferevent_setcb(conn->stream, NULL, NULL, on_stream, conn);
    }
    if (!conn->stream || bufferevent_set_max_single_write(conn->stream, LARGEST_TRANSFER) != 0 ||
        !evbuffer_add_cb(bufferevent_get_input(conn->stream), note_traffic, conn) ||
        !evbuffer_add_cb(bufferevent_get_output(conn->stream), note_traffic, conn) ||
        bufferevent_enable(conn->stream, EV_READ | EV_WRITE) != 0) {
        conn_break(conn, "out of memory");
        return;
    }
    conn->is_open = !conn->tls;
    conn_expect_answer(conn, !conn->is_open);
}

/* ---- Connecting ---- */

static void await_step(struct conn *conn, int descriptor, short what, event_callback_fn callback) {
    struct timeval timeout = loop_duration(conn->timeout_ns);
    conn->step = event_new(conn->base, descriptor, what, callback, conn);
    if (!conn->step || event_add(conn->step, &timeout) != 0) {
        conn_break(conn, "out of memory");
    }
}

static void try_next_address(struct conn *conn, int last_failure);

static void on_socket(evutil_socket_t socket, short what, void *conn) {
    int failure = ETIMEDOUT;
    if (what & EV_WRITE) {
        (void)getsockopt(socket, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    }
    if (failure) {
        try_next_address(conn, failure);
    } else {
        open_stream(conn);
    }
}

static void try_next_address(struct conn *conn, int last_failure) {
    drop_socket(conn);
    const struct addrinfo *address = conn->next_address;
    if (!address) {
        conn->timed_out = last_failure == ETIMEDOUT;
        conn_break(conn, strerrordesc_np(last_failure));
        return;
    }
    conn->next_address = address->ai_next;
    conn->socket = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (conn->socket < 0 ||
        (connect(conn->socket, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)) {
        try_next_address(conn, errno);
    } else {
        await_step(conn, conn->socket, EV_WRITE, on_socket);
    }
}

static void on_lookup(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor;
    struct conn *conn = context;
    const char *reason = NULL;
    if (what & EV_TIMEOUT) {
        fail_with_timeout(conn, "its name was not resolved");
    } else if ((conn->next_address = lookup_result(conn->lookup, &reason))) {
        try_next_address(conn, 0);
    } else {
        conn_break(conn, reason);
    }
}

struct conn *conn_connect(struct loop *loop, const struct address *address, struct tls *tls, int64_t timeout_ns) {
    struct conn *conn = calloc(1, sizeof *conn + strlen(address->host) + 1);
    if (!conn || !(conn->timer = evtimer_new(loop_base(loop), on_timer, conn))) {
        free(conn);
        return NULL;
    }
    conn->base = loop_base(loop);
    conn->tls = tls;
    conn->timeout_ns = timeout_ns;
    conn->socket = -1;
    memcpy(conn->host, address->host, strlen(address->host) + 1);
    conn->lookup = lookup_start(address);
    if (!conn->lookup) {
        conn_break(conn, strerrordesc_np(errno));
    } else if (conn->lookup->descriptor < 0) {
        on_lookup(-1, EV_READ, conn);
    } else {
        await_step(conn, conn->lookup->descriptor, EV_READ, on_lookup);
    }
    return conn;
}

void conn_free(struct conn *conn) {
    if (!conn) {
        return;
    }
    if (conn->stream) {
        evbuffer_remove_cb(bufferevent_get_input(conn->stream), note_traffic, conn);
        evbuffer_remove_cb(bufferevent_get_output(conn->stream), note_traffic, conn);
        bufferevent_free(conn->stream);
    }
    drop_socket(conn);
    free_event(&conn->timer);
    lookup_release(conn->lookup);
    free(conn);
}

bool conn_is_open(const struct conn *conn) {
    return conn->is_open;
}

const moonq_error *conn_failure(const struct conn *conn) {
    return conn->failure.code ? &conn->failure : NULL;
}

bool conn_timed_out(const struct conn *conn) {
    return conn->timed_out;
}

void conn_send(struct conn *conn, struct slice bytes) {
    if (conn->is_open && bufferevent_write(conn->stream, bytes.data, bytes.size) != 0) {
        conn_break(conn, "out of memory");
    }
}

struct slice conn_peek(struct conn *conn) {
    struct evbuffer_iovec piece = {0};
    if (conn->stream) {
        evbuffer_peek(bufferevent_get_input(conn->stream), -1, NULL, &piece, 1);
    }
    return (struct slice){piece.iov_base, piece.iov_len};
}

void conn_consume(struct conn *conn, size_t size) {
    evbuffer_drain(bufferevent_get_input(conn->stream), size);
}

int64_t conn_reconnect_delay_ns(unsigned failures) {
    enum { MOST_DOUBLINGS = 7 };
    int64_t longest_ns =
        min_i64((10 * MOONQ_MILLISECOND) << (failures < MOST_DOUBLINGS ? failures : MOST_DOUBLINGS), MOONQ_SECOND);
    uint32_t draw = 0;
    platform_random(&draw, sizeof draw);
    return longest_ns / 2 + draw % (longest_ns / 2);
}
