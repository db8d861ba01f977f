/* Binding the HTTP server's socket, and starting and stopping the server. The socket is bound before the store opens,
 * so that no job starts if the port is in use. */
#include "http/server.h"

#include "api/open/open.h"
#include "parts.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static void format_address(const char *host, int port, char *text, size_t size) {
    snprintf(text, size, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
}

/* Returns 0 or an errno. Accepted sockets inherit TCP_NODELAY. */
static int bind_to(const struct address *address, int *listener) {
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    const int yes = 1;
    struct addrinfo *found;
    char port[8];
    snprintf(port, sizeof port, "%d", address->port);
    int status = getaddrinfo(address->host, port, &hints, &found);
    if (status != 0) {
        return status == EAI_MEMORY ? ENOMEM : EADDRNOTAVAIL;
    }
    *listener = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool listens = *listener >= 0 && setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
                   setsockopt(*listener, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) == 0 &&
                   bind(*listener, found->ai_addr, found->ai_addrlen) == 0 && listen(*listener, SOMAXCONN) == 0;
    int failure = listens ? 0 : errno;
    freeaddrinfo(found);
    return failure;
}

moonq_code open_listener(const struct settings *settings, int *listener, moonq_error *error) {
    const struct http_settings *http = &settings->http;
    if (http->address.host && !WITH_SERVER) {
        return error_set(error, MOONQ_UNSUPPORTED,
                         "%shttp.listen is unsupported, because moonq was built with WITH_SERVER=0", http->place);
    }
    bool listens =
        http->address.host && settings->workers > 0 && !settings->host.skips_server && !settings->host.threadless;
    int failure = listens ? bind_to(&http->address, listener) : 0;
    if (!failure) {
        return MOONQ_OK;
    }
    if (failure == ENOMEM || failure == ENOBUFS || failure == EMFILE || failure == ENFILE) {
        return error_system(error, "open a socket for the HTTP server", failure);
    }
    char address[64];
    format_address(http->address.host, http->address.port, address, sizeof address);
    /* A later try may succeed: another process may release the port, and the machine may be given the address. */
    moonq_code code = failure == EADDRINUSE || failure == EADDRNOTAVAIL ? MOONQ_UNAVAILABLE : MOONQ_INVALID;
    return error_set(error, code, "%scannot listen on %s: %s", http->place, address,
                     failure == EADDRINUSE ? "the port is in use; choose another for http.listen" : strerror(failure));
}

#if WITH_SERVER

static void set_url(moonq_runtime *runtime) {
    struct sockaddr_in6 bound = {0};
    char address[sizeof runtime->url - sizeof "http://"];
    getsockname(runtime->engine->listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound});
    /* IPv4 and IPv6 addresses have their port at the same offset. */
    format_address(runtime->engine->env.settings->http.address.host, ntohs(bound.sin6_port), address, sizeof address);
    snprintf(runtime->url, sizeof runtime->url, "http://%s", address);
}

moonq_code start_server(moonq_runtime *runtime, moonq_error *error) {
    struct engine *engine = runtime->engine;
    const struct http_settings *http = &engine->env.settings->http;
    if (engine->listener < 0) {
        return MOONQ_OK;
    }
    set_url(runtime);
    /* Nothing has been taken out of the ring, so it is a plain array. */
    struct server_setup setup = {runtime,           engine->listener,    http->token, (const char **)http->hosts.items,
                                 http->hosts.count, http->idempotency_ns};
    struct server *server = NULL;
    engine->listener = -1;
    int failure = server_start(&setup, &server);
    if (failure) {
        return error_system(error, "start the HTTP server", failure);
    }
    runtime->server = server;
    log_format(&engine->env.log, MOONQ_LOG_INFO, "listening on %s", runtime->url);
    return MOONQ_OK;
}

void stop_server(moonq_runtime *runtime) {
    struct server *server = atomic_exchange(&runtime->server, NULL);
    if (server) {
        server_stop(server);
    }
}

#else

moonq_code start_server(moonq_runtime *runtime, moonq_error *error) {
    (void)runtime;
    (void)error;
    return MOONQ_OK;
}

void stop_server(moonq_runtime *runtime) {
    (void)runtime;
}

#endif
