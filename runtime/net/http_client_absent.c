/* Stands in for fetch.c in a build without libcurl. */
#include "net/http_client.h"
#include "parts.h"

#if !WITH_CURL
moonq_code fetcher_fetch(struct fetcher **fetcher, struct fetch *fetch, const struct wait_context *wait_context,
                         moonq_error *error) {
    (void)fetcher;
    (void)fetch;
    (void)wait_context;
    return error_set(error, MOONQ_UNSUPPORTED, "ctx:http is unsupported, because moonq was built with WITH_CURL=0");
}

void fetcher_close(struct fetcher *fetcher) {
    (void)fetcher;
}
#endif
