/* Stands in for connection.c in a build without libcurl. */
#include "base/error.h"
#include "cli/client/connection.h"
#include "parts.h"

#if !WITH_CURL
static moonq_code refuse(moonq_error *error) {
    return error_set(error, MOONQ_UNSUPPORTED, "--url is unsupported, because moonq was built with WITH_CURL=0");
}

moonq_code http_connection_open(const char *url, const char *token, struct connection **connection,
                                moonq_error *error) {
    (void)url;
    (void)token;
    (void)connection;
    return refuse(error);
}

void http_connection_close(struct connection *connection) {
    (void)connection;
}

moonq_code http_connection_send(struct connection *connection, struct http_call *call, moonq_error *error) {
    (void)connection;
    (void)call;
    return refuse(error);
}
#endif
