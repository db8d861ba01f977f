/* Stands in for connection.c in a build without libcurl. */
#include "cli/cli.h"
#include "cli/connection.h"
#include "parts.h"

#if !WITH_CURL
static moonq_code refuse(moonq_error *error) {
    return fail(error, MOONQ_UNSUPPORTED, "--url is unsupported, because moonq was built with WITH_CURL=0");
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

const char *connection_url(const struct connection *connection) {
    (void)connection;
    return "";
}

moonq_code http_connection_exchange(struct connection *connection, struct exchange *exchange, moonq_error *error) {
    (void)connection;
    (void)exchange;
    return refuse(error);
}
#endif
