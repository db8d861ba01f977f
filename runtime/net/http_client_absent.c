/* Replaces http_client.c in a build without libcurl. */
#include "net/http_client.h"
#include "parts.h"

#if !WITH_CURL
moonq_code http_client_send(struct http_client **client, struct http_exchange *exchange,
                            const struct wait_context *wait_context, moonq_error *error) {
    (void)client;
    (void)exchange;
    (void)wait_context;
    return error_set(error, MOONQ_UNSUPPORTED, "ctx:http is unsupported, because moonq was built with WITH_CURL=0");
}

void http_client_close(struct http_client *client) {
    (void)client;
}
#endif
