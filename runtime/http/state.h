/* What the files of the server share. One thread runs the event loop and owns every connection. Whatever may block goes
 * to a clerk's thread, which touches only its call, and then comes back. */
#ifndef MOONQ_HTTP_STATE_H
#define MOONQ_HTTP_STATE_H

#include "http/bytes.h"
#include "http/connections.h"
#include "http/server.h"
#include "moonq_monitor.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#define JSON_TYPE "application/json"

enum http_status {
    HTTP_OK = 200,
    HTTP_CREATED = 201,
    HTTP_BADREQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOTFOUND = 404,
    HTTP_BADMETHOD = 405,
    HTTP_CONFLICT = 409,
    HTTP_ENTITYTOOLARGE = 413,
    HTTP_TOO_MANY = 429,
    HTTP_NOTIMPLEMENTED = 501,
    HTTP_SERVUNAVAIL = 503
};

enum { LARGEST_HEADERS = 64 << 10, MOST_ROUTE_PARAMETERS = 8 };

/* HEAD counts as GET. */
enum method { METHOD_OTHER, METHOD_GET, METHOD_POST };

/* Those that the server reads. */
enum header {
    HEADER_HOST,
    HEADER_ORIGIN,
    HEADER_FETCH_SITE,
    HEADER_AUTHORIZATION,
    HEADER_IDEMPOTENCY_KEY,
    HEADER_LENGTH,
    HEADER_ENCODING,
    HEADER_COUNT
};

struct call;

/* Where a route's handler runs. Enqueues have clerks of their own, so that a flood of them holds up nothing else. */
enum desk { DESK_INTAKE, DESK_INQUIRY, DESK_COUNT, DESK_NONE = DESK_COUNT };

struct route {
    enum method method;
    const char *pattern; /* a * stands for one segment, the call's subject */
    enum desk desk;
    /* Writes the reply's body, or else fails with the call's `error` set. */
    moonq_code (*handle)(struct call *call);
    const char *parameters; /* those that the query may have, each between spaces */
};

struct parameter {
    const char *name;
    const char *value;
};

/* One request, until its reply has been sent. */
struct call {
    TAILQ_ENTRY(call) link;
    struct server *server;
    moonq_runtime *runtime;
    struct connection *connection; /* for the loop alone */
    enum { CALL_READING_HEADERS, CALL_READING_BODY, CALL_RECEIVED } phase;
    bool needs_suspending; /* from the end of its body until libmicrohttpd's next call */
    enum method method;
    bool is_head;
    const char *headers[HEADER_COUNT];   /* NULL where one is absent */
    char *trimmed_headers[HEADER_COUNT]; /* the copies that some of those point to */
    const struct route *route;
    const char *subject; /* may be NULL */
    struct parameter parameters[MOST_ROUTE_PARAMETERS];
    size_t parameter_count;
    struct bytes input;
    moonq_value body;   /* within that */
    bool has_token;     /* or needs none */
    bool is_authorized; /* has the token, and is for a route that takes it */
    int64_t queued_ns;

    int status;                  /* 0 for the usual one, of success or of the error's code */
    const char *content_type;    /* NULL for JSON */
    const char *allowed_methods; /* NULL unless the method is refused */
    const char *file;            /* NULL, or text that lasts for good and is sent in place of `output` */
    struct bytes output;         /* after an error, more members of its object */
    moonq_future *future;        /* if the reply is to wait for that, for at most `wait_ns` */
    int64_t wait_ns;
    int64_t wait_until_ns; /* 0 unless it is among the waiters */
    moonq_error error;
    char target[]; /* taken apart in place, for `subject` and `parameters` */
};

TAILQ_HEAD(calls, call);

enum { MOST_CLERKS = 64 };

/* Under the server's lock. */
struct clerks {
    struct server *server;
    pthread_cond_t has_work;
    struct calls waiting;
    size_t waiting_count;
    size_t idle_count;
    size_t count;
    size_t most;
    pthread_t threads[MOST_CLERKS];
};

struct server {
    struct server_setup setup;
    size_t body_limit;
    pthread_t thread;
    _Atomic bool is_stopping;
    int wakeup; /* an eventfd, for stopping, for clerks and for futures */

    /* The loop's own. */
    int epoll;
    struct MHD_Daemon *daemon;
    int64_t now_ns; /* on the steady clock, as of this turn of the loop */
    struct connections connections;
    struct calls waiters;
    size_t waiter_count;
    int64_t waiters_due_ns;       /* no waiter's time runs out before this */
    size_t unsent_count;          /* of requests that have been read, and whose reply a socket has not taken whole */
    size_t tokenless_check_count; /* of health checks that are with a clerk */
    moonq_code last_health;

    pthread_mutex_t lock;
    struct clerks clerks[DESK_COUNT];
    struct calls handled;
};

/* ---- server.c ---- */

void server_ring(struct server *server);
int64_t server_monotonic_ns(void);

static inline int64_t earlier_of(int64_t one_ns, int64_t other_ns) {
    return one_ns < other_ns ? one_ns : other_ns;
}

/* ---- requests.c ---- */

/* libmicrohttpd's callbacks for a request's target, for the rest of it, and for its end. */
void *request_begin(void *server, const char *target, struct MHD_Connection *http);
enum MHD_Result request_receive(void *server, struct MHD_Connection *http, const char *path, const char *method,
                                const char *version, const char *piece, size_t *size, void **context);
void request_complete(void *server, struct MHD_Connection *http, void **context,
                      enum MHD_RequestTerminationCode reason);
/* Has the reply of a suspended call sent. */
void request_resume(struct call *call);
/* Frees the connection's call, if it has one. */
void request_end(struct connection *connection);
/* Replies as reply_send_directly does. */
void request_refuse_as_malformed(struct connection *connection);

/* ---- routes.c ---- */

void routes_read_method(struct call *call, const char *method);
/* Finds the route, and checks all that can be checked without the body. */
moonq_code routes_match(struct call *call);
/* Refuses a body of this size if the route takes none. */
moonq_code routes_check_body_size(struct call *call, uint64_t size);
/* For a call with its whole body: does what cannot block, and returns whether the reply is ready. */
bool routes_handle_at_once(struct call *call);
/* For a call whose reply was not ready. Returns true if it is by now, and otherwise leads to request_resume later. */
bool routes_dispatch(struct call *call);
/* On any thread. */
void call_handle(struct call *call);
/* On the loop: answers a call that a clerk has handled, or lets it wait. */
void call_conclude(struct call *call);

/* ---- access.c ---- */

/* Refuses a request that another site has made a browser send, and sets `has_token`. */
moonq_code access_check(struct call *call, bool is_file);

/* ---- clerks.c ---- */

void clerks_open(struct server *server);
/* Has the call handled and then concluded, or else sets its error. */
moonq_code clerks_hand_over(struct call *call);
/* Concludes the calls that clerks have handled. */
void clerks_collect(struct server *server);
/* Once the server is stopping: waits until every call has been handled. */
void clerks_dismiss(struct server *server);

/* ---- waiters.c ---- */

/* Keeps a call that has a future, and returns false if it must be answered now. */
bool waiters_add(struct call *call);
/* Answers those whose job has finished or whose time has run out, or all. */
void waiters_release(struct server *server, bool all);
/* Answers the call if it is among them. */
void waiters_hear_hang_up(struct call *call);
/* Writes the job's record if it has finished, and otherwise its id. */
void waiter_write_answer(struct call *call);

/* ---- parameters.c ---- */

/* Decodes the query in place. It may be NULL. */
moonq_code parameters_parse(struct call *call, char *query);
/* NULL if it is not given. The others then leave their result as it is. */
const char *parameter_text(const struct call *call, const char *name);
moonq_code parameter_count(struct call *call, const char *name, size_t most, size_t *count);
moonq_code parameter_boolean(struct call *call, const char *name, bool *truth);
/* Makes one of those among queue, task, tag and state that are given, and counts them. */
moonq_code parameters_filter(struct call *call, moonq_filter **filter, size_t *count);

/* ---- replies.c ---- */

/* Sets the call's error. A `status` of 0 is the usual one for the code. */
moonq_code call_refuse(struct call *call, int status, moonq_code code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
moonq_code call_lack_memory(struct call *call);
/* Puts "<place>: " before the error's message. */
moonq_code call_blame(struct call *call, const char *place);
/* These append JSON: a string, or null for NULL; a record. */
void reply_string(struct call *call, const char *text);
moonq_code reply_job(struct call *call, const moonq_job *job);
/* Appends and frees the text that a call of the API has given with this code. */
moonq_code reply_take(struct call *call, moonq_code code, char *text);

/* ---- sending.c ---- */

/* Queues the reply, from within request_receive, which must return the result. */
enum MHD_Result reply_send(struct call *call);
/* For where libmicrohttpd cannot send a reply: before or in the middle of a request, or without memory. It writes as
 * much as the socket takes at once, and the caller must then end the connection. */
void reply_send_directly(struct call *call);

/* ---- The handlers ---- */

moonq_code handle_enqueue(struct call *call);
moonq_code handle_list(struct call *call);
moonq_code handle_find(struct call *call);
moonq_code handle_retry(struct call *call);
moonq_code handle_cancel(struct call *call);
moonq_code handle_purge(struct call *call);
moonq_code handle_pause(struct call *call);
moonq_code handle_resume(struct call *call);
moonq_code handle_graph(struct call *call);
moonq_code handle_failures(struct call *call);
moonq_code handle_retry_of_failures(struct call *call);
moonq_code handle_stats(struct call *call);
moonq_code handle_schedules(struct call *call);
moonq_code handle_info(struct call *call);
moonq_code handle_activity(struct call *call);
moonq_code handle_health(struct call *call);
/* Replies as if moonq_health had given this code. */
moonq_code report_health(struct call *call, moonq_code code);
moonq_code handle_metrics(struct call *call);
moonq_code handle_file(struct call *call);
moonq_code handle_openapi(struct call *call);

/* Whether the dashboard has a file at this path. */
bool files_include(const char *path);

#endif
