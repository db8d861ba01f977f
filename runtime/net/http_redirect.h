/* Where an HTTP redirect leads. */
#ifndef MOONQ_NET_HTTP_REDIRECT_H
#define MOONQ_NET_HTTP_REDIRECT_H

#include "base/error.h"

#include <curl/curl.h>
#include <stdbool.h>

struct redirect {
    CURLU *url;
    bool is_secure;
    bool is_same_origin;
};

/* Resolves the value of a Location header as `curl -L` does: spaces and bytes outside ASCII are escaped, and the user
 * and password of `from` carry over within its origin. After success, the caller must clean up the new URL. */
moonq_code redirect_resolve(CURLU *from, const char *location, struct redirect *redirect, moonq_error *error);

#endif
