/* The least that a server on libmicrohttpd can do for an enqueue. */
#include "bench.h"

#include <microhttpd.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

/* It is called for the headers, for each piece of the body, and at the end. */
static enum MHD_Result answer(void *response, struct MHD_Connection *connection, const char *path, const char *method,
                              const char *version, const char *piece, size_t *size, void **has_begun) {
    (void)path;
    (void)method;
    (void)version;
    if (*has_begun && !piece) {
        return MHD_queue_response(connection, MHD_HTTP_CREATED, response);
    }
    *has_begun = connection;
    *size = 0;
    return MHD_YES;
}

double serve_bare_handler(long port) {
    static char body[] = "{\"id\":\"00000000000000000000000000\"}\n";
    struct MHD_Response *response = MHD_create_response_from_buffer(sizeof body - 1, body, MHD_RESPMEM_PERSISTENT);
    require(response && MHD_add_response_header(response, "Content-Type", "application/json") == MHD_YES,
            "out of memory");
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
    require(MHD_start_daemon(MHD_USE_EPOLL_INTERNAL_THREAD, (uint16_t)port, NULL, NULL, answer, response,
                             MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_END) != NULL,
            "cannot listen");
    fputs("listening\n", stderr);
    return pause();
}
