#include "net/http_redirect.h"

#include <string.h>
#include <strings.h>

/* The parts of a URL that a redirect depends on. One that is absent is NULL. */
enum { SCHEME, HOST, PORT, USER, PASSWORD, PART_COUNT };

static CURLUcode read_parts(CURLU *url, char *parts[PART_COUNT]) {
    static const CURLUPart NAMES[PART_COUNT] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT, CURLUPART_USER,
                                                CURLUPART_PASSWORD};
    for (int i = 0; i < PART_COUNT; i++) {
        if (curl_url_get(url, NAMES[i], &parts[i], CURLU_DEFAULT_PORT) == CURLUE_OUT_OF_MEMORY) {
            return CURLUE_OUT_OF_MEMORY;
        }
    }
    return CURLUE_OK;
}

static bool are_equal(const char *one, const char *other) {
    return one && other && strcasecmp(one, other) == 0;
}

static moonq_code compare(char *const *from, char *const *to, struct redirect *redirect, moonq_error *error) {
    redirect->is_secure = are_equal(to[SCHEME], "https");
    if (!redirect->is_secure && are_equal(from[SCHEME], "https")) {
        return error_set(error, MOONQ_INVALID, "a redirect from https must begin with https://");
    }
    if (!redirect->is_secure && !are_equal(to[SCHEME], "http")) {
        return error_set(error, MOONQ_INVALID, "the URL of a redirect must begin with http:// or https://");
    }
    redirect->is_same_origin =
        are_equal(from[SCHEME], to[SCHEME]) && are_equal(from[HOST], to[HOST]) && are_equal(from[PORT], to[PORT]);
    bool carries_credentials = redirect->is_same_origin && !to[USER] && !to[PASSWORD];
    if (carries_credentials && (curl_url_set(redirect->url, CURLUPART_USER, from[USER], 0) ||
                                curl_url_set(redirect->url, CURLUPART_PASSWORD, from[PASSWORD], 0))) {
        return error_no_memory(error);
    }
    return MOONQ_OK;
}

static moonq_code check_target(CURLU *from, struct redirect *redirect, moonq_error *error) {
    char *from_parts[PART_COUNT] = {0};
    char *to_parts[PART_COUNT] = {0};
    moonq_code code = read_parts(from, from_parts) || read_parts(redirect->url, to_parts)
                          ? error_no_memory(error)
                          : compare(from_parts, to_parts, redirect, error);
    for (int i = 0; i < PART_COUNT; i++) {
        curl_free(from_parts[i]);
        curl_free(to_parts[i]);
    }
    return code;
}

moonq_code redirect_resolve(CURLU *from, const char *location, struct redirect *redirect, moonq_error *error) {
    const unsigned flags = CURLU_URLENCODE | CURLU_ALLOW_SPACE | CURLU_NON_SUPPORT_SCHEME;
    redirect->url = curl_url_dup(from);
    CURLUcode result =
        redirect->url ? curl_url_set(redirect->url, CURLUPART_URL, location, flags) : CURLUE_OUT_OF_MEMORY;
    moonq_code code =
        result ? error_set(error, MOONQ_INVALID, "the URL of a redirect is malformed: %s", curl_url_strerror(result))
               : check_target(from, redirect, error);
    if (code) {
        curl_url_cleanup(redirect->url);
    }
    return code;
}
