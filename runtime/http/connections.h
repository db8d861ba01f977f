/* The server's connections and their states, from accept to close. Only the loop's thread may use them. */
#ifndef MOONQ_HTTP_CONNECTIONS_H
#define MOONQ_HTTP_CONNECTIONS_H

#include "http/request.h"

enum { IDLE_SECONDS = 60 };

enum connection_state {
    CONNECTION_SILENT,    /* has sent nothing yet */
    CONNECTION_ANONYMOUS, /* its latest request had no token, or was for a route that needs none */
    CONNECTION_AUTHORIZED,
    CONNECTION_SUSPENDED, /* its request is in a thread pool, or waits for a job */
    CONNECTION_LINGERING, /* has had its last reply; input is discarded, since a close with unread input sends a reset
                           */
    CONNECTION_CLOSING,   /* has been shut down, and is freed within an iteration or two of the loop */
    CONNECTION_STATE_COUNT
};

struct connection {
    TAILQ_ENTRY(connection) link;
    struct server *server;
    int socket;
    enum connection_state state;
    int64_t since_ns;               /* when it last entered `state` */
    struct MHD_Connection *http;    /* NULL unless libmicrohttpd has the socket */
    struct server_request *request; /* the current request, which the connection owns; may be NULL */
    uint32_t watched_events;
    unsigned stalled_iterations; /* iterations of the loop in which it had events, but its request made no progress */
    bool has_hung_up;
};

/* The connections in one state, oldest first. */
struct connection_list {
    TAILQ_HEAD(, connection) members;
    size_t count;
};

struct connections {
    struct connection_list lists[CONNECTION_STATE_COUNT];
    struct connection *being_added; /* during MHD_add_connection */
    size_t limit;                   /* as of the latest accept */
    int64_t accept_at_ns;           /* 0 unless accepting is paused */
};

void connections_open(struct server *server);
/* Closes the connections that are left once libmicrohttpd has stopped. */
void connections_close(struct server *server);
/* Shuts down the connections that have been silent or lingering for too long. Returns when the next is due, or NEVER.
 */
int64_t connections_expire(struct server *server);

/* Takes ownership of the socket and of `connection`, which comes from malloc. */
void connection_open(struct server *server, struct connection *connection, int socket);
/* Also resets `since_ns`, even if the state is the same. A closing connection keeps its state. */
void connection_set_state(struct connection *connection, enum connection_state state);
/* Sets the epoll events to watch for, and returns whether that worked. 0 stops the watch, which must come before a
 * close, because a child process that is being started may share the socket. */
bool connection_watch(struct connection *connection, uint32_t events);

/* Records that libmicrohttpd has made progress. `is_chunked` says that it is reading a chunked body. */
void connection_note_progress(struct connection *connection, bool is_chunked);
/* The same for the current request, whose authorization also sets the connection's state. */
void connection_note_request_progress(struct connection *connection);
/* Makes libmicrohttpd send the reply of a suspended connection. */
void connection_resume(struct connection *connection);
/* Frees the current request, if there is one. */
void connection_free_request(struct connection *connection);

/* Shuts the socket down, so that its owner (the loop or libmicrohttpd) sees a hang-up and closes it. The connection
 * must not be suspended. */
void connection_shut_down(struct connection *connection);
/* Closes the socket, which libmicrohttpd must not have, and frees the connection. */
void connection_close_socket(struct connection *connection);
/* Frees a connection whose socket libmicrohttpd closes. */
void connection_free(struct connection *connection);

#endif
