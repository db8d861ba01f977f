/* The HTTP API of a new runtime, which has a few jobs and no workers. The input is all that a client sends on each of a
 * few connections, with a byte of 0xfe between them. The server listens on a Unix socket. */
#include "../fuzz.h"
#include "http/server.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define TOKEN "sesame"

/* The input is written before the server starts, so it must fit the socket's buffer. */
enum { LARGEST_INPUT = 4096, MOST_CONNECTIONS = 4 };

static const char CONFIGURATION[] = "{workers: 0, queues: {mail: {capacity: 3}}, limits: {payload: 256}, "
                                    "log: {level: error}, schedules: {night: {cron: '0 3 * * *', task: a}, "
                                    "often: {every: 1h, task: a}}}";

/* Cancelling the first fails the second. */
static const char *const ENTRIES[] = {
    "{\"task\": \"a\", \"id\": \"00000000000000000000000001\"}",
    "{\"task\": \"a\", \"id\": \"00000000000000000000000002\", \"after\": \"00000000000000000000000001\"}",
    "{\"task\": \"a\", \"id\": \"00000000000000000000000003\", \"tag\": \"t\", \"priority\": 1, \"unique\": \"u\"}",
    "{\"task\": \"b\", \"id\": \"00000000000000000000000004\", \"after\": \"00000000000000000000000003\"}",
    "{\"task\": \"b\", \"id\": \"00000000000000000000000005\", \"queue\": \"mail\", \"delay\": \"1h\", \"key\": \"k\"}",
};

static moonq_runtime *open_runtime(void) {
    moonq_config *config = moonq_config_new();
    moonq_request *request = moonq_request_new();
    moonq_runtime *runtime;
    moonq_error error;
    EXPECT(!moonq_config_add_yaml(config, "moonq.yaml", CONFIGURATION, NULL));
    moonq_config_skip_scripts(config);
    moonq_config_use_test_clock(config, 1800000000 * MOONQ_SECOND);
    EXPECT_OF(slice_of(error.message), !moonq_open(config, &runtime, &error));
    for (size_t i = 0; i < sizeof ENTRIES / sizeof *ENTRIES; i++) {
        moonq_request_reset(request);
        EXPECT_OF(slice_of(error.message), !moonq_request_read(request, moonq_json(ENTRIES[i]), &error) &&
                                               !moonq_enqueue(runtime, request, NULL, &error));
    }
    EXPECT(!moonq_cancel(runtime, "00000000000000000000000001", NULL));
    moonq_request_free(request);
    moonq_config_free(config);
    return runtime;
}

/* For free(). */
static char *describe(moonq_runtime *runtime) {
    moonq_stats *stats;
    char *text;
    EXPECT(!moonq_read_stats(runtime, &stats, NULL) && !moonq_stats_json(stats, &text, NULL));
    EXPECT(moonq_stats_count(stats, MOONQ_COUNT_SUBMITTED) == moonq_stats_count(stats, MOONQ_COUNT_UNFINISHED) +
                                                                  moonq_stats_count(stats, MOONQ_COUNT_FAILED) +
                                                                  moonq_stats_count(stats, MOONQ_COUNT_CANCELLED));
    moonq_stats_free(stats);
    return text;
}

/* Returns the listener, which has the client's connection waiting. The system makes up its name. */
static int connect_to_new_listener(int client) {
    struct sockaddr_storage address = {AF_UNIX};
    socklen_t size = sizeof address;
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    EXPECT(listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address.ss_family) == 0);
    EXPECT(listen(listener, 1) == 0 && getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    EXPECT(connect(client, (struct sockaddr *)&address, size) == 0);
    return listener;
}

static void converse(moonq_runtime *runtime, struct slice input, struct buffer *replies) {
    static const char *hosts[] = {"jobs.test"};
    int client = socket(AF_UNIX, SOCK_STREAM, 0);
    struct server *server;
    char piece[4096];
    EXPECT(client >= 0);
    struct server_setup setup = {runtime, connect_to_new_listener(client), TOKEN, hosts, 1, 3600 * MOONQ_SECOND};
    EXPECT(write(client, input.data, input.size) == (ssize_t)input.size && shutdown(client, SHUT_WR) == 0);
    EXPECT(server_start(&setup, &server) == 0);
    for (ssize_t size; (size = read(client, piece, sizeof piece)) != 0;) {
        EXPECT(size > 0 || errno == EINTR || errno == ECONNRESET);
        buffer_append(replies, piece, size > 0 ? (size_t)size : 0);
    }
    server_stop(server);
    close(client);
}

/* ---- Replies ---- */

static void expect_error(struct slice body) {
    json_t *json = json_loadb(body.data, body.size, JSON_REJECT_DUPLICATES, NULL);
    EXPECT_OF(body, json_is_string(json_object_get(json, "code")) && json_is_string(json_object_get(json, "message")));
    json_decref(json);
}

/* Takes one off the rest, which is terminated, and returns whether it is a success of the API's. */
static bool check_reply(struct slice *rest, bool may_be_to_head) {
    const char *head_end = strstr(rest->data, "\r\n\r\n");
    EXPECT_OF(*rest, head_end && strncmp(rest->data, "HTTP/", 5) == 0);
    char *head = fuzz_text((struct slice){rest->data, (size_t)(head_end - rest->data)});
    const char *length = strstr(head, "\r\nContent-Length:");
    long status = strtol(head + strcspn(head, " "), NULL, 10);
    bool is_json = strstr(head, "\r\nContent-Type: application/json");
    size_t left = rest->size - strlen(head) - 4;
    bool lacks_body = !length || (may_be_to_head && (left == 0 || strncmp(head_end + 4, "HTTP/", 5) == 0));
    struct slice body = {head_end + 4, lacks_body ? 0 : strtoul(strchr(length, ':') + 1, NULL, 10)};
    /* libmicrohttpd refuses broken framing with a page of its own, and then closes the connection. */
    bool is_library_page = status >= 400 && !is_json && strstr(head, "\r\nConnection: close");
    free(head);
    if (is_library_page) {
        rest->size = 0;
        return false;
    }
    EXPECT_OF(*rest, status == 100 || status == 200 || status == 201 || (status >= 400 && is_json));
    EXPECT_OF(*rest, body.size <= left);
    if (is_json && body.size > 0) {
        (status >= 400 ? expect_error : fuzz_expect_json)(body);
    }
    *rest = (struct slice){body.data + body.size, left - body.size};
    return status < 400 && is_json;
}

/* Nothing succeeds without the token, and what is refused changes nothing. */
static void try_connection(moonq_runtime *runtime, struct slice input) {
    struct buffer replies = {0};
    bool has_succeeded = false;
    char *before = describe(runtime);
    input.size = input.size < LARGEST_INPUT ? input.size : LARGEST_INPUT;
    converse(runtime, input, &replies);
    char *after = describe(runtime);
    for (struct slice rest = {buffer_text(&replies), replies.size}; rest.size > 0;) {
        has_succeeded |= check_reply(&rest, fuzz_contains(input, slice_of("HEAD")));
    }
    EXPECT_OF(buffer_slice(&replies), !has_succeeded || fuzz_contains(input, slice_of(TOKEN)));
    EXPECT_OF(buffer_slice(&replies), has_succeeded || strcmp(before, after) == 0);
    free(after);
    free(before);
    buffer_free(&replies);
}

FUZZ_TARGET(api) {
    moonq_runtime *runtime = open_runtime();
    for (int count = 0; count < MOST_CONNECTIONS && input.size > 0; count++) {
        try_connection(runtime, fuzz_take_until(&input, '\xfe'));
    }
    moonq_free(runtime);
}
