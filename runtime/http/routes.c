/* From a request to its handler. docs/openapi.yaml describes each route. */
#include "http/state.h"

#include <string.h>

#define GET METHOD_GET
#define POST METHOD_POST
#define FILTER " queue task tag state "

enum {
    /* The memory store takes a body of this size in less time than it takes to hand it to a clerk and back. */
    SMALL_BODY = 16 << 10,
    /* The room that is set aside before a handler runs, so that a change which has been made can be reported. */
    SHORT_REPLY = 256,
    /* Further ones get the latest result, so that a flood of them takes up neither the clerks nor the store. */
    MOST_TOKENLESS_CHECKS = 4
};

static const char EMPTY_OBJECT[] = "{}";

static const struct route ROUTES[] = {
    {POST, "/v1/jobs", DESK_INTAKE, handle_enqueue, " wait "},
    {GET, "/v1/jobs", DESK_INQUIRY, handle_list, FILTER "order limit cursor "},
    {POST, "/v1/jobs/retry", DESK_INQUIRY, handle_retry, FILTER "all "},
    {POST, "/v1/jobs/cancel", DESK_INQUIRY, handle_cancel, FILTER "all "},
    {POST, "/v1/jobs/purge", DESK_INQUIRY, handle_purge, FILTER "all "},
    {GET, "/v1/jobs/*", DESK_INQUIRY, handle_find, ""},
    {GET, "/v1/jobs/*/graph", DESK_INQUIRY, handle_graph, ""},
    {POST, "/v1/jobs/*/retry", DESK_INQUIRY, handle_retry, ""},
    {POST, "/v1/jobs/*/cancel", DESK_INQUIRY, handle_cancel, ""},
    {POST, "/v1/jobs/*/purge", DESK_INQUIRY, handle_purge, ""},
    {POST, "/v1/queues/*/pause", DESK_INQUIRY, handle_pause, ""},
    {POST, "/v1/queues/*/resume", DESK_INQUIRY, handle_resume, ""},
    {GET, "/v1/failures", DESK_INQUIRY, handle_failures, ""},
    {POST, "/v1/failures/*/retry", DESK_INQUIRY, handle_retry_of_failures, ""},
    {GET, "/v1/stats", DESK_INQUIRY, handle_stats, " ages "},
    {GET, "/v1/schedules", DESK_INQUIRY, handle_schedules, " next from "},
    {GET, "/v1/info", DESK_NONE, handle_info, ""},
    {GET, "/v1/activity", DESK_NONE, handle_activity, ""},
    {GET, "/v1/openapi.yaml", DESK_NONE, handle_openapi, ""},
    {GET, "/healthz", DESK_INQUIRY, handle_health},
    {GET, "/metrics", DESK_INQUIRY, handle_metrics},
};

static const struct route FILE_ROUTE = {GET, "", DESK_NONE, handle_file};

static bool matches(const char *pattern, const char *path) {
    for (; *pattern; pattern++) {
        size_t length = *pattern == '*' ? strcspn(path, "/") : *path == *pattern;
        if (length == 0) {
            return false;
        }
        path += length;
    }
    return *path == '\0';
}

/* The route for this method, or else one for another, or NULL. */
static const struct route *find_route(enum method method, const char *path) {
    const struct route *found = NULL;
    for (const struct route *route = ROUTES; route < ROUTES + sizeof ROUTES / sizeof *ROUTES; route++) {
        if (matches(route->pattern, path)) {
            found = route;
        }
        if (found && found->method == method) {
            return found;
        }
    }
    return !found && files_include(path) ? &FILE_ROUTE : found;
}

static moonq_code read_subject(struct call *call, char *path) {
    const char *star = strchr(call->route->pattern, '*');
    if (!star) {
        call->subject = call->route == &FILE_ROUTE ? path : NULL;
        return MOONQ_OK;
    }
    char *segment = path + (star - call->route->pattern);
    segment[strcspn(segment, "/")] = '\0';
    size_t size = MHD_http_unescape(segment);
    call->subject = segment;
    return strlen(segment) == size ? MOONQ_OK : call_refuse(call, 0, MOONQ_INVALID, "the path has a NUL byte");
}

static moonq_code refuse_method(struct call *call, const char *path) {
    bool takes_get = find_route(GET, path)->method == GET;
    bool takes_post = find_route(POST, path)->method == POST;
    call->allowed_methods = takes_get && takes_post ? "GET, HEAD, POST" : takes_get ? "GET, HEAD" : "POST";
    return call_refuse(call, HTTP_BADMETHOD, MOONQ_INVALID, "this route takes only %s", call->allowed_methods);
}

void routes_read_method(struct call *call, const char *method) {
    call->is_head = strcmp(method, "HEAD") == 0;
    if (call->is_head || strcmp(method, "GET") == 0) {
        call->method = GET;
    } else if (strcmp(method, "POST") == 0) {
        call->method = POST;
    }
}

/* Gives the path. A proxy may send a whole URL. */
static char *split_target(char *target, char **query) {
    target[strcspn(target, "#")] = '\0';
    *query = strchr(target, '?');
    if (*query) {
        *(*query)++ = '\0';
    }
    char *authority = target[0] == '/' ? NULL : strstr(target, "://");
    return authority ? strchrnul(authority + strlen("://"), '/') : target;
}

moonq_code routes_match(struct call *call) {
    char *query;
    char *path = split_target(call->target, &query);
    const struct route *route = call->route = find_route(call->method, path);
    bool is_open = route == &FILE_ROUTE || (route && route->handle == handle_health);
    if (access_check(call, route == &FILE_ROUTE)) {
        return call->error.code;
    }
    if (!call->has_token && !is_open) {
        return call_refuse(call, HTTP_UNAUTHORIZED, MOONQ_INVALID,
                           "the token is missing or wrong; send http.token as Authorization: Bearer TOKEN");
    }
    call->is_authorized = !is_open;
    if (!route) {
        return call_refuse(call, 0, MOONQ_NOT_FOUND, "there is no such route; /v1/openapi.yaml lists them");
    }
    if (route->method != call->method) {
        return refuse_method(call, path);
    }
    return read_subject(call, path) ? call->error.code : parameters_parse(call, query);
}

/* ---- The body ---- */

/* A filter in a body that was ignored would make an order reach further than it was meant to. */
static moonq_code refuse_body(struct call *call) {
    return call_refuse(call, 0, MOONQ_INVALID, "this route takes no body; its parameters go in the query");
}

moonq_code routes_check_body_size(struct call *call, uint64_t size) {
    return size <= strlen(EMPTY_OBJECT) || call->route->handle == handle_enqueue ? MOONQ_OK : refuse_body(call);
}

static moonq_code read_body(struct call *call) {
    size_t size = call->input.size;
    const char *bytes = size > 0 ? call->input.data : "";
    size_t mark_size = size >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    call->body = (moonq_value){MOONQ_JSON, bytes + mark_size, size - mark_size};
    bool is_empty = size == 0 || (size == strlen(EMPTY_OBJECT) && memcmp(bytes, EMPTY_OBJECT, size) == 0);
    return is_empty || call->route->handle == handle_enqueue ? MOONQ_OK : refuse_body(call);
}

/* ---- Handling ---- */

static bool is_quick(const struct call *call) {
    enum desk desk = call->route->desk;
    return desk == DESK_NONE ||
           (desk == DESK_INTAKE && call->body.size <= SMALL_BODY && !moonq_store_is_shared(call->runtime));
}

void call_handle(struct call *call) {
    moonq_code code = bytes_reserve(&call->output, SHORT_REPLY) ? call->route->handle(call) : call_lack_memory(call);
    if (code && code != MOONQ_UNKNOWN) {
        bytes_clear(&call->output);
    }
    call->error.code = code;
    bytes_free(&call->input);
}

/* Returns whether it has joined the waiters. Otherwise its reply is ready. */
static bool begins_to_wait(struct call *call) {
    bool has_future = call->future && !call->error.code;
    if (has_future && waiters_add(call)) {
        return true;
    }
    if (has_future) {
        waiter_write_answer(call);
    }
    return false;
}

void call_conclude(struct call *call) {
    struct server *server = call->server;
    if (!call->has_token) {
        server->tokenless_check_count--;
        server->last_health = call->error.code;
    }
    if (!begins_to_wait(call)) {
        request_resume(call);
    }
}

bool routes_handle_at_once(struct call *call) {
    if (read_body(call)) {
        return true;
    }
    if (!is_quick(call)) {
        return false;
    }
    call_handle(call);
    return !call->future || call->error.code;
}

bool routes_dispatch(struct call *call) {
    struct server *server = call->server;
    if (call->future) {
        return !begins_to_wait(call);
    }
    /* Of the routes that go to a clerk, only the health check takes no token. */
    if (!call->has_token && server->tokenless_check_count == MOST_TOKENLESS_CHECKS) {
        report_health(call, server->last_health);
        return true;
    }
    if (clerks_hand_over(call)) {
        return true;
    }
    server->tokenless_check_count += !call->has_token;
    return false;
}
