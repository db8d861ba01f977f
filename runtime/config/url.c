/* Parses the URLs of Redis and RocketMQ. No message repeats any part of a URL, because a mistake can put a password
 * anywhere in it. */
#include "base/text.h"
#include "config/schema.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    SERVER_PORT = 6379,
    SENTINEL_PORT = 26379,
    PROXY_PORT = 8081,
    HIGHEST_PORT = 65535,
    LONGEST_SOCKET_PATH = 107,
    LONGEST_HOST = 253
};

/* These take a copy of the URL apart in place. Each returns NULL, or what is wrong. */

static const char *decode(char *text) {
    char *end = text;
    for (const char *next = text; *next; next++) {
        bool is_escape = *next == '%';
        if (is_escape && !(isxdigit((unsigned char)next[1]) && isxdigit((unsigned char)next[2]))) {
            return "a % in the URL must be written %25";
        }
        *end = (char)(is_escape ? strtol((char[]){next[1], next[2], '\0'}, NULL, 16) : *next);
        if (*end++ == '\0') {
            return "the URL contains a NUL byte";
        }
        next += is_escape ? 2 : 0;
    }
    *end = '\0';
    return NULL;
}

/* Ends `text` at the first `separator`, and returns what follows that, or NULL. */
static char *split(char *text, char separator) {
    char *found = strchr(text, separator);
    if (found) {
        *found++ = '\0';
    }
    return found;
}

/* -1 unless it is a few digits. */
static long number_of(const char *text) {
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits <= 9 && text[digits] == '\0' ? strtol(text, NULL, 10) : -1;
}

/* As with redis-cli, one part alone is a password. */
static const char *read_credentials(char *text, struct credentials *credentials) {
    char *password = split(text, ':');
    char *user = password ? text : NULL;
    password = password ? password : text;
    const char *problem = user ? decode(user) : NULL;
    *credentials = (struct credentials){user && *user ? user : NULL, *password ? password : NULL};
    return problem ? problem : decode(password);
}

static const char *read_address(char *text, int usual_port, struct address *address) {
    bool is_bracketed = *text == '[';
    char *after_host = is_bracketed ? split(++text, ']') : text;
    char *port = after_host ? split(after_host, ':') : NULL;
    size_t length = strlen(text);
    bool is_name = length > 0 && length <= LONGEST_HOST && after_host && (!is_bracketed || !*after_host);
    for (size_t i = 0; i < length; i++) {
        is_name &= isalnum((unsigned char)text[i]) || strchr(is_bracketed ? ":." : "-._", text[i]);
    }
    long number = port ? number_of(port) : usual_port;
    *address = (struct address){text, (int)number};
    if (!is_name) {
        return "the URL needs a host, as in redis://localhost:6379, with brackets around an IPv6 address";
    }
    return number < 1 || number > HIGHEST_PORT ? "the URL's port must be a number from 1 to 65535" : NULL;
}

static const char *read_addresses(char *text, int usual_port, struct server_url *url) {
    const char *problem = NULL;
    for (char *rest; text && !problem; text = rest) {
        rest = split(text, ',');
        problem = read_address(text + strspn(text, " "), usual_port, &url->addresses[url->address_count++]);
    }
    return problem;
}

static const char *read_database(const char *text, struct server_url *url) {
    url->database = text && *text ? number_of(text) : 0;
    if (url->database < 0) {
        return "the URL must end in the number of a database, if in anything";
    }
    return url->is_cluster && url->database > 0 ? "a cluster has only database 0" : NULL;
}

static const char *read_sentinel_path(char *path, struct server_url *url) {
    const char *database = path ? split(path, '/') : NULL;
    if (!path || !*path) {
        return "name the master, as in redis+sentinel://host:26379/mymaster";
    }
    url->master = path;
    const char *problem = decode(path);
    return problem ? problem : read_database(database, url);
}

static const char *read_proxies(char *text, struct server_url *url) {
    const char *path = split(text, '/');
    return path && *path ? "the URL must end with its hosts; store.prefix names the topics"
                         : read_addresses(text, PROXY_PORT, url);
}

static const char *read_servers(const char *scheme, char *text, struct server_url *url) {
    if (strcmp(scheme, "rocketmq") == 0) {
        return read_proxies(text, url);
    }
    bool has_sentinels = strcmp(scheme, "redis+sentinel") == 0;
    char *path = split(text, '/');
    const char *problem = read_addresses(text, has_sentinels ? SENTINEL_PORT : SERVER_PORT, url);
    if (!problem && url->address_count > 1 && !has_sentinels && !url->is_cluster) {
        return "only redis+sentinel:// and redis+cluster:// take several hosts";
    }
    return problem ? problem : has_sentinels ? read_sentinel_path(path, url) : read_database(path, url);
}

static const char *read_socket(char *text, const char *query, struct server_url *url) {
    url->addresses[url->address_count++] = (struct address){text};
    const char *problem =
        *text == '/' ? decode(text) : "give the socket's whole path, as in redis+unix:///run/redis.sock";
    if (!problem && strlen(text) > LONGEST_SOCKET_PATH) {
        return "the socket's path is longer than the limit of 107 bytes";
    }
    if (!problem && query) {
        return strncmp(query, "db=", 3) == 0 ? read_database(query + 3, url) : "the URL's only option is ?db=NUMBER";
    }
    return problem;
}

/* People paste passwords without escaping them, so the credentials reach to the last @. */
static const char *parse_url(char *text, struct server_url *url) {
    char *rest = text + strcspn(text, SCHEME_ENDINGS);
    bool has_slashes = strncmp(rest, "://", 3) == 0;
    *rest = '\0';
    if (!has_slashes) {
        return strcmp(text, "rocketmq") == 0 ? "write a URL such as rocketmq://localhost:8081"
                                             : "write a URL such as redis://localhost:6379";
    }
    rest += 3;
    for (char *letter = text; *letter; letter++) {
        *letter = text_lower(*letter);
    }
    url->is_secure = strcmp(text, "rediss") == 0;
    url->is_cluster = strcmp(text, "redis+cluster") == 0;
    char *at = *rest == '/' ? NULL : strrchr(rest, '@');
    if (at) {
        *at = '\0';
    }
    const char *problem = at ? read_credentials(rest, &url->credentials) : NULL;
    rest = at ? at + 1 : rest;
    const char *query = split(rest, '?');
    if (problem || strcmp(text, "redis+unix") == 0) {
        return problem ? problem : read_socket(rest, query, url);
    }
    return query ? "the URL takes no options; make store a map, with them beside url" : read_servers(text, rest, url);
}

moonq_code read_server_url(struct reader *reader, const struct node *node, struct slice text, struct server_url *url) {
    size_t most_addresses = 1;
    for (size_t i = 0; i < text.size; i++) {
        most_addresses += text.data[i] == ',';
    }
    *url = (struct server_url){text.data, arena_array(reader->arena, most_addresses, sizeof(struct address))};
    char *copy = arena_copy(reader->arena, text);
    if (!copy || !url->addresses) {
        return error_no_memory(reader->error);
    }
    const char *problem = strlen(copy) == text.size ? parse_url(copy, url) : "the URL contains a NUL byte";
    return problem ? reader_fail(reader, node, "%s", problem) : MOONQ_OK;
}
