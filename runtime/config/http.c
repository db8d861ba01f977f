/* The key `http`. */
#include "config/schema.h"

#include <arpa/inet.h>
#include <stdlib.h>

#define LOOPBACK "127.0.0.1"

enum { LARGEST_PORT = 65535, MOST_HOSTS = 100, LOOPBACK_NETWORK = 127 };

static bool parse_port(const char *text, int *port) {
    size_t length = strspn(text, "0123456789");
    long number = strtol(text, NULL, 10);
    *port = (int)number;
    return length > 0 && text[length] == '\0' && number <= LARGEST_PORT;
}

/* A name other than localhost could lead anywhere, and so is not taken. Returns NULL if it is no address. */
static const char *parse_host(char *text) {
    struct in6_addr address;
    size_t length = strlen(text);
    if (length == 0 || strcasecmp(text, "localhost") == 0) {
        return LOOPBACK;
    }
    if (text[0] == '[' && text[length - 1] == ']') {
        text[length - 1] = '\0';
        return inet_pton(AF_INET6, text + 1, &address) == 1 ? text + 1 : NULL;
    }
    return inet_pton(AF_INET, text, &address) == 1 ? text : NULL;
}

static moonq_code read_listen(struct reader *reader, const struct node *node, void *target) {
    struct http_settings *http = target;
    struct slice text = slice_of("");
    bool is_off = node->kind == NODE_NULL || reader_is_word(reader, node, "none");
    moonq_code code = is_off ? MOONQ_OK : read_text(reader, node, &text);
    http->address = (struct address){0};
    if (code || text.size == 0) {
        return code;
    }
    char *host = arena_copy(reader->arena, text);
    if (!host || !(http->place = reader_place(reader, node))) {
        return error_no_memory(reader->error);
    }
    char *colon = strrchr(host, ':');
    if (colon) {
        *colon = '\0';
    }
    http->address.host = colon ? parse_host(host) : LOOPBACK;
    if (!http->address.host || !parse_port(colon ? colon + 1 : host, &http->address.port)) {
        return reader_refuse(reader, node,
                             "is not a port, or an IP address and a port; write it like 7070, 0.0.0.0:7070 or "
                             "\"[::1]:7070\"");
    }
    return MOONQ_OK;
}

static bool fits_a_header(struct slice text) {
    size_t length = 0;
    while (length < text.size && text.data[length] > ' ' && text.data[length] <= '~') {
        length++;
    }
    return length == text.size;
}

/* Empty text is none, as from an environment variable that is set to nothing. */
static moonq_code read_token(struct reader *reader, const struct node *node, void *target) {
    struct slice text = slice_of("");
    moonq_code code = node->kind == NODE_NULL ? MOONQ_OK : read_text(reader, node, &text);
    if (!code && !fits_a_header(text)) {
        return reader_fail(reader, node, "it has a space, a line break or a letter beyond ASCII");
    }
    *(const char **)target = code || text.size == 0 ? NULL : text.data;
    return code;
}

static moonq_code read_host(struct reader *reader, const struct node *node, void *target) {
    struct ring *hosts = target;
    const char *name;
    moonq_code code = read_name(reader, node, &name);
    if (code) {
        return code;
    }
    if (!fits_a_header(slice_of(name)) || strpbrk(name, "/*@,")) {
        return reader_refuse(reader, node, "is not a host; write it like jobs.example.com or jobs.example.com:8443");
    }
    if (hosts->count == MOST_HOSTS) {
        return reader_fail(reader, node, "there are more than the limit of %d", MOST_HOSTS);
    }
    return ring_push(hosts, (void *)name) ? MOONQ_OK : error_no_memory(reader->error);
}

const struct field HTTP_FIELDS[] = {
    {"listen", read_listen},
    {"token", read_token, offsetof(struct http_settings, token)},
    {"hosts", read_each, offsetof(struct http_settings, hosts), .read_item = read_host},
    {"idempotency", read_duration, offsetof(struct http_settings, idempotency_ns)},
    {NULL},
};

static bool is_loopback(const char *host) {
    struct in6_addr address;
    if (inet_pton(AF_INET, host, &address) == 1) {
        return address.s6_addr[0] == LOOPBACK_NETWORK;
    }
    return inet_pton(AF_INET6, host, &address) == 1 && IN6_IS_ADDR_LOOPBACK(&address);
}

moonq_code http_check(const struct http_settings *http, moonq_error *error) {
    if (http->address.host && !http->token && !is_loopback(http->address.host)) {
        return error_set(error, MOONQ_INVALID,
                         "%sother machines can reach %s, so http.listen needs an http.token beside it", http->place,
                         http->address.host);
    }
    return MOONQ_OK;
}
