#include "http/access.h"

#include "http/state.h"

#include <arpa/inet.h>

#define BEARER "Bearer "

/* The length of a host without its port. */
static size_t name_length(const char *host) {
    const char *bracket = host[0] == '[' ? strchr(host, ']') : NULL;
    return bracket ? (size_t)(bracket + 1 - host) : strcspn(host, ":");
}

static bool has_name(const char *host, const char *name) {
    size_t length = name_length(host);
    return name_length(name) == length && strncasecmp(host, name, length) == 0;
}

static bool is_numeric(const char *host) {
    char name[INET6_ADDRSTRLEN];
    struct in6_addr address;
    size_t brackets = host[0] == '[' && strchr(host, ']');
    size_t length = name_length(host) - 2 * brackets;
    if (length >= sizeof name) {
        return false;
    }
    memcpy(name, host + brackets, length);
    name[length] = '\0';
    return inet_pton(brackets ? AF_INET6 : AF_INET, name, &address) == 1;
}

/* Guards against DNS rebinding: the owner of any other name could point it at this machine, and so pass for the same
 * origin. */
static bool is_own_host(const struct server_setup *setup, const char *host) {
    bool is_own = has_name(host, "localhost") || is_numeric(host);
    for (size_t i = 0; !is_own && i < setup->host_count; i++) {
        is_own = has_name(host, setup->hosts[i]);
    }
    return is_own;
}

/* The port counts, because another program on this machine is another site. A proxy may have rewritten Host. */
static bool is_own_origin(const struct server_setup *setup, const char *origin, const char *host) {
    const char *slashes = strstr(origin, "://");
    bool is_own = slashes && host && strcasecmp(slashes + strlen("://"), host) == 0;
    for (size_t i = 0; slashes && !is_own && i < setup->host_count; i++) {
        is_own = strcasecmp(slashes + strlen("://"), setup->hosts[i]) == 0;
    }
    return is_own;
}

/* The time that this takes depends only on `sent`, so it reveals nothing about the token. */
static bool token_matches(const char *sent, const char *token) {
    size_t sent_length = strlen(sent);
    size_t token_length = strlen(token);
    volatile size_t difference = sent_length ^ token_length;
    for (size_t i = 0; i < sent_length; i++) {
        difference |= (unsigned char)(sent[i] ^ token[i % token_length]);
    }
    return difference == 0;
}

static bool has_bearer_token(const char *authorization, const char *token) {
    if (!authorization || strncasecmp(authorization, BEARER, strlen(BEARER)) != 0) {
        return false;
    }
    const char *sent = authorization + strlen(BEARER);
    return token_matches(sent + strspn(sent, " "), token);
}

moonq_code access_check(struct server_request *request, bool is_file) {
    const struct server_setup *setup = &request->server->setup;
    const char *host = request->headers[HEADER_HOST];
    const char *origin = request->headers[HEADER_ORIGIN];
    const char *site = request->headers[HEADER_FETCH_SITE];
    if (host && !is_own_host(setup, host)) {
        request->status = MHD_HTTP_FORBIDDEN;
        return error_set(&request->error, MOONQ_INVALID,
                         "the Host header names neither localhost nor an IP address; list that name in http.hosts");
    }
    /* A link on another site may lead to the dashboard. */
    bool is_foreign = site && !is_file && (strcmp(site, "cross-site") == 0 || strcmp(site, "same-site") == 0);
    if (is_foreign || (origin && !is_own_origin(setup, origin, host))) {
        request->status = MHD_HTTP_FORBIDDEN;
        return error_set(&request->error, MOONQ_INVALID,
                         "the request comes from a page of another site; behind a proxy, list the dashboard's host "
                         "and port in http.hosts");
    }
    request->has_token = !setup->token || has_bearer_token(request->headers[HEADER_AUTHORIZATION], setup->token);
    return MOONQ_OK;
}
