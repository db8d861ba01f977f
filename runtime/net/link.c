#include "net/link.h"

#include "base/platform.h"
#include "base/units.h"
#include "net/resolver.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

enum { LARGEST_TRANSFER = 256 * 1024 };

struct link {
    struct event_base *base;
    const struct tls *tls;
    int64_t patience_ns;

    struct lookup *lookup;
    const struct addrinfo *next_address;
    struct event *step; /* awaits the lookup, or the socket's connecting */
    int socket;         /* -1 once the stream has it */

    struct bufferevent *stream;
    struct event *alarm;
    bool is_open;
    bool expects_answer;
    bool was_silent;
    moonq_error failure;
    char host[];
};

static void free_event(struct event **event) {
    if (*event) {
        event_free(*event);
    }
    *event = NULL;
}

static void drop_socket(struct link *link) {
    free_event(&link->step);
    if (link->socket >= 0) {
        close(link->socket);
    }
    link->socket = -1;
}

void link_break(struct link *link, const char *reason) {
    if (!link->failure.code) {
        error_describe(&link->failure, MOONQ_UNAVAILABLE, "%s", reason);
    }
    link->is_open = false;
    evtimer_del(link->alarm);
    if (link->stream) {
        bufferevent_disable(link->stream, EV_READ | EV_WRITE);
    }
}

static void fail_for_silence(struct link *link, const char *what) {
    moonq_error reason;
    error_describe(&reason, MOONQ_UNAVAILABLE, "%s within %s", what, duration_format(link->patience_ns).text);
    link->was_silent = true;
    link_break(link, reason.message);
}

/* ---- The stream ---- */

static void hear_alarm(evutil_socket_t none, short what, void *context) {
    (void)none;
    (void)what;
    struct link *link = context;
    fail_for_silence(link, link->is_open ? "no answer came" : "no TLS handshake came");
}

void link_expect_answer(struct link *link, bool is_expected) {
    struct timeval patience = loop_duration(link->patience_ns);
    link->expects_answer = is_expected;
    if (!is_expected || link->failure.code) {
        evtimer_del(link->alarm);
    } else if (evtimer_add(link->alarm, &patience) != 0) {
        link_break(link, "out of memory");
    }
}

void link_set_patience(struct link *link, int64_t patience_ns) {
    link->patience_ns = patience_ns;
}

static void note_traffic(struct evbuffer *buffer, const struct evbuffer_cb_info *change, void *context) {
    struct link *link = context;
    if (link->expects_answer &&
        (buffer == bufferevent_get_input(link->stream) ? change->n_added : change->n_deleted) > 0) {
        link_expect_answer(link, true);
    }
}

/* libevent keeps up to three errors, of which the most telling may be any. */
static void explain_tls_failure(struct link *link) {
    struct ssl_st *session = bufferevent_openssl_get_ssl(link->stream);
    unsigned long failure;
    do {
        failure = bufferevent_get_openssl_error(link->stream);
    } while (!tls_explain(session, failure, &link->failure) && failure != 0);
    tls_explain_unread(session, &link->failure);
}

static void hear_stream(struct bufferevent *stream, short what, void *context) {
    (void)stream;
    struct link *link = context;
    int number = errno;
    if (what & BEV_EVENT_CONNECTED) {
        link->is_open = true;
        link_expect_answer(link, false);
        return;
    }
    if (link->tls) {
        explain_tls_failure(link);
    }
    bool has_reason = (what & BEV_EVENT_ERROR) && number != 0 && number != EAGAIN;
    link_break(link, has_reason ? strerrordesc_np(number) : "it closed the connection");
}

static struct bufferevent *new_stream(const struct link *link) {
    if (!link->tls) {
        return bufferevent_socket_new(link->base, link->socket, BEV_OPT_CLOSE_ON_FREE);
    }
    struct ssl_st *session = tls_begin_session(link->tls, link->host);
    return session ? bufferevent_openssl_socket_new(link->base, link->socket, session, BUFFEREVENT_SSL_CONNECTING,
                                                    BEV_OPT_CLOSE_ON_FREE)
                   : NULL;
}

static void open_stream(struct link *link) {
    /* A Unix socket refuses this, and needs none of it. */
    (void)setsockopt(link->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    link->stream = new_stream(link);
    if (link->stream) {
        link->socket = -1;
        bufferevent_setcb(link->stream, NULL, NULL, hear_stream, link);
    }
    if (!link->stream || bufferevent_set_max_single_write(link->stream, LARGEST_TRANSFER) != 0 ||
        !evbuffer_add_cb(bufferevent_get_input(link->stream), note_traffic, link) ||
        !evbuffer_add_cb(bufferevent_get_output(link->stream), note_traffic, link) ||
        bufferevent_enable(link->stream, EV_READ | EV_WRITE) != 0) {
        link_break(link, "out of memory");
        return;
    }
    link->is_open = !link->tls;
    link_expect_answer(link, !link->is_open);
}

/* ---- Connecting ---- */

static void await_step(struct link *link, int descriptor, short what, event_callback_fn hear) {
    struct timeval patience = loop_duration(link->patience_ns);
    link->step = event_new(link->base, descriptor, what, hear, link);
    if (!link->step || event_add(link->step, &patience) != 0) {
        link_break(link, "out of memory");
    }
}

static void try_next_address(struct link *link, int last_failure);

static void hear_socket(evutil_socket_t socket, short what, void *link) {
    int failure = ETIMEDOUT;
    if (what & EV_WRITE) {
        (void)getsockopt(socket, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    }
    if (failure) {
        try_next_address(link, failure);
    } else {
        open_stream(link);
    }
}

static void try_next_address(struct link *link, int last_failure) {
    drop_socket(link);
    const struct addrinfo *address = link->next_address;
    if (!address) {
        link->was_silent = last_failure == ETIMEDOUT;
        link_break(link, strerrordesc_np(last_failure));
        return;
    }
    link->next_address = address->ai_next;
    link->socket = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link->socket < 0 ||
        (connect(link->socket, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)) {
        try_next_address(link, errno);
    } else {
        await_step(link, link->socket, EV_WRITE, hear_socket);
    }
}

static void hear_lookup(evutil_socket_t descriptor, short what, void *context) {
    (void)descriptor;
    struct link *link = context;
    const char *reason = NULL;
    if (what & EV_TIMEOUT) {
        fail_for_silence(link, "its name was not resolved");
    } else if ((link->next_address = lookup_result(link->lookup, &reason))) {
        try_next_address(link, 0);
    } else {
        link_break(link, reason);
    }
}

struct link *link_dial(struct loop *loop, const struct address *address, const struct tls *tls, int64_t patience_ns) {
    struct link *link = calloc(1, sizeof *link + strlen(address->host) + 1);
    if (!link || !(link->alarm = evtimer_new(loop_base(loop), hear_alarm, link))) {
        free(link);
        return NULL;
    }
    link->base = loop_base(loop);
    link->tls = tls;
    link->patience_ns = patience_ns;
    link->socket = -1;
    memcpy(link->host, address->host, strlen(address->host) + 1);
    link->lookup = lookup_start(address);
    if (!link->lookup) {
        link_break(link, strerrordesc_np(errno));
    } else if (lookup_descriptor(link->lookup) < 0) {
        hear_lookup(-1, EV_READ, link);
    } else {
        await_step(link, lookup_descriptor(link->lookup), EV_READ, hear_lookup);
    }
    return link;
}

void link_free(struct link *link) {
    if (!link) {
        return;
    }
    if (link->stream) {
        evbuffer_remove_cb(bufferevent_get_input(link->stream), note_traffic, link);
        evbuffer_remove_cb(bufferevent_get_output(link->stream), note_traffic, link);
        bufferevent_free(link->stream);
    }
    drop_socket(link);
    free_event(&link->alarm);
    lookup_release(link->lookup);
    free(link);
}

bool link_is_open(const struct link *link) {
    return link->is_open;
}

const moonq_error *link_failure(const struct link *link) {
    return link->failure.code ? &link->failure : NULL;
}

bool link_was_silent(const struct link *link) {
    return link->was_silent;
}

void link_send(struct link *link, struct slice bytes) {
    if (link->is_open && bufferevent_write(link->stream, bytes.data, bytes.size) != 0) {
        link_break(link, "out of memory");
    }
}

struct slice link_peek(struct link *link) {
    struct evbuffer_iovec piece = {0};
    if (link->stream) {
        evbuffer_peek(bufferevent_get_input(link->stream), -1, NULL, &piece, 1);
    }
    return (struct slice){piece.iov_base, piece.iov_len};
}

void link_consume(struct link *link, size_t size) {
    evbuffer_drain(bufferevent_get_input(link->stream), size);
}

int64_t link_redial_wait_ns(unsigned failures) {
    enum { MOST_DOUBLINGS = 7 };
    int64_t longest_ns =
        time_earlier((10 * MOONQ_MILLISECOND) << (failures < MOST_DOUBLINGS ? failures : MOST_DOUBLINGS), MOONQ_SECOND);
    uint32_t draw = 0;
    platform_random(&draw, sizeof draw);
    return longest_ns / 2 + draw % (longest_ns / 2);
}
