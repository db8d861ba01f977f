/* The server's connections, from accept to close. libmicrohttpd has one only from its first byte until its last reply,
 * because it gives each a large buffer. All of this belongs to the loop's thread. */
#ifndef MOONQ_HTTP_CONNECTIONS_H
#define MOONQ_HTTP_CONNECTIONS_H

#include <microhttpd.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum { IDLE_SECONDS = 60 };

enum connection_state {
    CONNECTION_SILENT,    /* has sent nothing yet */
    CONNECTION_ANONYMOUS, /* has not shown the token in its latest request, or that was for an open route */
    CONNECTION_AUTHORIZED,
    CONNECTION_SUSPENDED, /* its request is with a clerk, or waits for a job */
    CONNECTION_LINGERING, /* has had its last reply. What it still sends is discarded, since a close would reset it */
    CONNECTION_CLOSING,   /* has been shut down, and is freed within a turn or two of the loop */
    CONNECTION_STATE_COUNT
};

struct server;
struct call;

struct connection {
    TAILQ_ENTRY(connection) link;
    struct server *server;
    int socket;
    enum connection_state state;
    int64_t since_ns;            /* when it last entered that state */
    struct MHD_Connection *http; /* NULL unless libmicrohttpd has the socket */
    struct call *call;           /* its current request, which it owns; may be NULL */
    uint32_t watched_events;
    unsigned turns_without_progress;
    bool has_hung_up;
};

/* Those of one state, oldest first. */
struct connection_list {
    TAILQ_HEAD(, connection) members;
    size_t count;
};

struct connections {
    struct connection_list lists[CONNECTION_STATE_COUNT];
    struct connection *joining; /* during MHD_add_connection */
    size_t limit;               /* as of the latest accept */
    int64_t accept_at_ns;       /* 0 unless accepting has been paused */
};

/* ---- connections.c ---- */

void connections_open(struct server *server);
/* Frees those that are left once libmicrohttpd has stopped. */
void connections_close(struct server *server);
/* Takes the socket, and memory from malloc for the connection. */
void connection_begin(struct server *server, struct connection *connection, int socket);
/* For MHD_OPTION_NOTIFY_CONNECTION. */
void connections_notify(void *server, struct MHD_Connection *http, void **context,
                        enum MHD_ConnectionNotificationCode change);
/* Handles events from the server's epoll descriptor. It frees no other connection. */
void connection_hear(struct connection *connection, uint32_t events);
/* Closes those that have been silent or lingering for too long. Returns when to call it again, or INT64_MAX. */
int64_t connections_expire(struct server *server);

/* Also restarts its age, if the state is the same. */
void connection_set_state(struct connection *connection, enum connection_state state);
/* To be called whenever a request moves on. `is_chunked` says that it is in the middle of a chunked body. */
void connection_note_progress(struct connection *connection, bool is_chunked);
/* It must not be suspended. */
void connection_shut_down(struct connection *connection);

/* ---- listener.c ---- */

/* Returns false, with errno set, if the listener cannot be watched. */
bool listener_watch(struct server *server);
/* Accepts as many as there is room for, and makes room by shutting down others. */
void listener_accept(struct server *server);
/* Ends a pause in accepting if that is due. Returns when to call it again, or INT64_MAX. */
int64_t listener_resume(struct server *server);
/* Makes room for one more anonymous connection. */
void listener_limit_anonymous(struct server *server);
/* Whether the connection's next reply should be its last, to make room for others. */
bool listener_wants_closed(const struct connection *connection);

#endif
