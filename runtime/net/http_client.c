#include "net/http_client.h"

#include "base/c_locale.h"
#include "base/text.h"
#include "base/units.h"
#include "net/decompress.h"
#include "net/http_redirect.h"
#include "os/clock.h"
#include "os/file_stamp.h"

#include <curl/curl.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

enum { KEPT_CONNECTIONS = 16, KEPT_AUTHORITIES = 16 };

/* A ca_file, or the system's certificates, that a fetcher has trusted. */
struct authority {
    uint64_t path_hash;
    uint64_t stamp;
};

struct fetcher {
    CURLM *connections;
    CURL *transfer;
    struct authority authorities[KEPT_AUTHORITIES];
    size_t authority_count;
    char problem[CURL_ERROR_SIZE];
};

/* One request of a chain of redirects. libcurl's own following keeps a method such as PUT and drops its body. */
struct hop {
    struct fetch *fetch;
    CURLU *url;
    const char *method;
    struct slice body;
    bool is_secure;
    bool has_dropped_body;
    bool has_left_origin;
    int sendings;
    size_t received;
    long accepted_status; /* with which a server has accepted a POST or PATCH of this chain, or 0 */
};

static CURLcode library_status;

static void start_library(void) {
    library_status = curl_global_init(CURL_GLOBAL_DEFAULT);
}

void fetcher_close(struct fetcher *fetcher) {
    if (fetcher) {
        curl_easy_cleanup(fetcher->transfer);
        curl_multi_cleanup(fetcher->connections);
        free(fetcher);
    }
}

static moonq_code open_fetcher(struct fetcher **opened, moonq_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    if (library_status) {
        return error_set(error, MOONQ_UNAVAILABLE, "libcurl cannot start: %s", curl_easy_strerror(library_status));
    }
    struct fetcher *fetcher = calloc(1, sizeof *fetcher);
    if (!fetcher || !(fetcher->connections = curl_multi_init()) || !(fetcher->transfer = curl_easy_init()) ||
        curl_multi_setopt(fetcher->connections, CURLMOPT_MAXCONNECTS, (long)KEPT_CONNECTIONS)) {
        fetcher_close(fetcher);
        return error_no_memory(error);
    }
    *opened = fetcher;
    return MOONQ_OK;
}

/* ---- Trust ---- */

static struct authority current_authority(const struct fetcher *fetcher, const char *ca_file) {
    if (ca_file) {
        return (struct authority){text_hash(slice_of(ca_file)), file_stamp(ca_file)};
    }
    char *file = NULL;
    char *folder = NULL;
    curl_easy_getinfo(fetcher->transfer, CURLINFO_CAINFO, &file);
    curl_easy_getinfo(fetcher->transfer, CURLINFO_CAPATH, &folder);
    return (struct authority){0, file_stamp(file) + file_stamp(folder)};
}

/* Returns false if the fetcher has trusted other contents under that path, or has no room to remember one more. */
static bool remember_authority(struct fetcher *fetcher, struct authority authority) {
    for (size_t i = 0; i < fetcher->authority_count; i++) {
        if (fetcher->authorities[i].path_hash == authority.path_hash) {
            return fetcher->authorities[i].stamp == authority.stamp;
        }
    }
    if (fetcher->authority_count == KEPT_AUTHORITIES) {
        return false;
    }
    fetcher->authorities[fetcher->authority_count++] = authority;
    return true;
}

/* libcurl knows certificates by their path alone. Its parsed copy, its TLS sessions and its open connections would all
 * go on trusting a file that has been replaced, and only new handles are rid of all three. */
static moonq_code refresh_trust(struct fetcher **fetcher, const char *ca_file, moonq_error *error) {
    struct authority authority = current_authority(*fetcher, ca_file);
    if (remember_authority(*fetcher, authority)) {
        return MOONQ_OK;
    }
    struct fetcher *stale = *fetcher;
    moonq_code code = open_fetcher(fetcher, error);
    if (!code) {
        fetcher_close(stale);
        remember_authority(*fetcher, authority);
    }
    return code;
}

/* ---- The response ---- */

static size_t keep(struct hop *hop, struct buffer *buffer, const char *bytes, size_t size) {
    hop->received += size;
    if (hop->received > hop->fetch->limit) {
        return CURL_WRITEFUNC_ERROR;
    }
    buffer_append(buffer, bytes, size);
    return buffer->failed ? CURL_WRITEFUNC_ERROR : size;
}

static size_t keep_body(char *bytes, size_t one, size_t size, void *context) {
    struct hop *hop = context;
    return keep(hop, hop->fetch->response_body, bytes, one * size);
}

/* A status line begins another response, after one such as 100 Continue. */
static size_t keep_header(char *line, size_t one, size_t size, void *context) {
    struct hop *hop = context;
    size_t kept = keep(hop, hop->fetch->response_headers, line, one * size);
    if (size >= 5 && memcmp(line, "HTTP/", 5) == 0) {
        hop->fetch->response_headers->size = 0;
    }
    return kept;
}

/* Gives the value of the header that has this name and index, or NULL. */
static const char *find_header(const struct fetcher *fetcher, const char *name, size_t index) {
    struct curl_header *header;
    return curl_easy_header(fetcher->transfer, name, index, CURLH_HEADER, -1, &header) ? NULL : header->value;
}

static moonq_code refuse_size(const struct fetch *fetch, moonq_error *error) {
    return error_set(error, MOONQ_INVALID, "the response is larger than limits.output (%s)",
                     size_format(fetch->limit).text);
}

/* A response may repeat a header without end, and libcurl searches all of them for each index. */
static void append_encodings(struct buffer *list, const struct fetcher *fetcher, const char *name) {
    enum { MOST_REPEATS = 16 };
    const char *value;
    for (size_t index = 0; index < MOST_REPEATS && (value = find_header(fetcher, name, index)); index++) {
        buffer_format(list, "%s,", value);
    }
}

/* A body whose encoding is unknown or untrue stays as it came. If libcurl decoded it, the whole request would fail,
 * though the server has acted on it. */
static moonq_code decode_body(const struct fetcher *fetcher, const struct hop *hop, moonq_error *error) {
    const struct fetch *fetch = hop->fetch;
    struct buffer encodings = {0};
    append_encodings(&encodings, fetcher, "Content-Encoding");
    append_encodings(&encodings, fetcher, "Transfer-Encoding");
    size_t room = fetch->limit - (hop->received - fetch->response_body->size);
    enum decompression result =
        buffer_text(&encodings) ? decompress_body(fetch->response_body, encodings.data, room) : DECOMPRESSION_NO_MEMORY;
    buffer_free(&encodings);
    if (result == DECOMPRESSION_TOO_LARGE) {
        return refuse_size(fetch, error);
    }
    return result == DECOMPRESSION_NO_MEMORY ? error_no_memory(error) : MOONQ_OK;
}

/* ---- The request ---- */

static bool is_named(const char *line, const char *name) {
    return strcspn(line, ":;") == strlen(name) && strncasecmp(line, name, strlen(name)) == 0;
}

static bool still_applies(const struct hop *hop, const char *line) {
    bool is_for_body = strncasecmp(line, "content-", 8) == 0;
    bool is_no_secret =
        is_for_body || strncasecmp(line, "accept", 6) == 0 || is_named(line, "user-agent") || is_named(line, "range");
    return (is_no_secret || !hop->has_left_origin) && !(is_for_body && hop->has_dropped_body);
}

/* Frees the list and returns NULL without memory. */
static struct curl_slist *append_header(struct curl_slist *list, const char *line) {
    if (list && !curl_slist_append(list, line)) {
        curl_slist_free_all(list);
        return NULL;
    }
    return list;
}

/* NULL without memory. The first line keeps libcurl from waiting for leave to send a large body. */
static struct curl_slist *list_headers(const struct hop *hop) {
    struct curl_slist *list = curl_slist_append(NULL, "Expect:");
    bool names_encodings = false;
    for (char *const *line = hop->fetch->headers; *line; line++) {
        list = still_applies(hop, *line) ? append_header(list, *line) : list;
        names_encodings |= is_named(*line, "accept-encoding");
    }
    return names_encodings ? list : append_header(list, "Accept-Encoding: " ACCEPTED_ENCODINGS);
}

static bool may_repeat(const struct hop *hop) {
    return strcmp(hop->method, "POST") != 0 && strcmp(hop->method, "PATCH") != 0;
}

static bool set_method(CURL *transfer, const struct hop *hop) {
    if (strcmp(hop->method, "HEAD") == 0) {
        return !curl_easy_setopt(transfer, CURLOPT_NOBODY, 1L);
    }
    if (hop->body.data && (curl_easy_setopt(transfer, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)hop->body.size) ||
                           curl_easy_setopt(transfer, CURLOPT_POSTFIELDS, hop->body.data))) {
        return false;
    }
    return !curl_easy_setopt(transfer, CURLOPT_CUSTOMREQUEST, hop->method);
}

/* When a kept connection closes without an answer, libcurl sends the request again, though it may have been acted on.
 */
static int allow_sending(void *context, char *peer, char *own, int peer_port, int own_port) {
    (void)peer;
    (void)own;
    (void)peer_port;
    (void)own_port;
    struct hop *hop = context;
    return hop->sendings++ == 0 || may_repeat(hop) ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

static bool set_trust(CURL *transfer, const char *ca_file) {
    return !ca_file ||
           (!curl_easy_setopt(transfer, CURLOPT_CAINFO, ca_file) && !curl_easy_setopt(transfer, CURLOPT_CAPATH, NULL));
}

/* Without CURLOPT_QUICK_EXIT, ending a transfer would wait for a name that is being resolved. */
static bool prepare(struct fetcher *fetcher, struct hop *hop, struct curl_slist *headers) {
    CURL *transfer = fetcher->transfer;
    curl_easy_reset(transfer);
    fetcher->problem[0] = '\0';
    return !curl_easy_setopt(transfer, CURLOPT_CURLU, hop->url) && !curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L) &&
           !curl_easy_setopt(transfer, CURLOPT_QUICK_EXIT, 1L) &&
           !curl_easy_setopt(transfer, CURLOPT_ERRORBUFFER, fetcher->problem) &&
           !curl_easy_setopt(transfer, CURLOPT_USERAGENT, "moonq/" MOONQ_VERSION) &&
           !curl_easy_setopt(transfer, CURLOPT_HTTP_CONTENT_DECODING, 0L) &&
           !curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, headers) &&
           !curl_easy_setopt(transfer, CURLOPT_HEADERFUNCTION, keep_header) &&
           !curl_easy_setopt(transfer, CURLOPT_HEADERDATA, hop) &&
           !curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, keep_body) &&
           !curl_easy_setopt(transfer, CURLOPT_WRITEDATA, hop) &&
           !curl_easy_setopt(transfer, CURLOPT_PREREQFUNCTION, allow_sending) &&
           !curl_easy_setopt(transfer, CURLOPT_PREREQDATA, hop) && set_method(transfer, hop) &&
           set_trust(transfer, hop->fetch->ca_file);
}

/* ---- The transfer ---- */

/* The last three mean that an answer has come, which is not well-formed HTTP. */
static bool is_lasting(CURLcode result) {
    return result == CURLE_URL_MALFORMAT || result == CURLE_SSL_CACERT_BADFILE ||
           result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_WEIRD_SERVER_REPLY ||
           result == CURLE_UNSUPPORTED_PROTOCOL || result == CURLE_BAD_CONTENT_ENCODING;
}

static moonq_code explain(const struct fetcher *fetcher, const struct hop *hop, CURLcode result, moonq_error *error) {
    const struct fetch *fetch = hop->fetch;
    if (hop->received > fetch->limit) {
        return refuse_size(fetch, error);
    }
    if (result == CURLE_OUT_OF_MEMORY || fetch->response_body->failed || fetch->response_headers->failed) {
        return error_no_memory(error);
    }
    if (result == CURLE_ABORTED_BY_CALLBACK) {
        return error_set(error, MOONQ_UNAVAILABLE, "the server closed the connection without an answer");
    }
    /* libcurl quotes a proxy's URL whole. */
    bool is_telling = fetcher->problem[0] && !strchr(fetcher->problem, '@');
    return error_set(error, is_lasting(result) ? MOONQ_INVALID : MOONQ_UNAVAILABLE, "%s",
                     is_telling ? fetcher->problem : curl_easy_strerror(result));
}

/* libcurl makes its messages with strerror, which a task's os.setlocale would translate. */
static CURLMcode perform(struct fetcher *fetcher, int *running) {
    locale_t original = uselocale(c_locale());
    CURLMcode status = curl_multi_perform(fetcher->connections, running);
    uselocale(original);
    return status;
}

static moonq_code drive(struct fetcher *fetcher, const struct hop *hop, const struct wait_context *wait_context,
                        moonq_error *error) {
    int running = 1;
    CURLMcode status;
    while (!(status = perform(fetcher, &running)) && running > 0) {
        struct curl_waitfd wakeup = {wait_context->wakeup, CURL_WAIT_POLLIN};
        int events = 0;
        status = curl_multi_poll(fetcher->connections, &wakeup, 1, milliseconds_until(wait_context->until_ns), &events);
        moonq_code code = wait_context_check(wait_context, wakeup.revents || events == 0, error);
        if (code) {
            return code;
        }
        if (status) {
            break;
        }
    }
    const CURLMsg *message = status ? NULL : curl_multi_info_read(fetcher->connections, &running);
    if (!message) {
        return error_set(error, MOONQ_UNAVAILABLE, "%s", curl_multi_strerror(status));
    }
    return message->data.result ? explain(fetcher, hop, message->data.result, error) : MOONQ_OK;
}

/* A redirect that is followed by a GET is the usual answer to a POST that has been acted on. */
static bool is_acceptance(long status) {
    return status / 100 == 2 || (status >= 301 && status <= 303);
}

static moonq_code exchange(struct fetcher *fetcher, struct hop *hop, const struct wait_context *wait_context,
                           moonq_error *error) {
    hop->sendings = 0;
    hop->received = 0;
    buffer_clear(hop->fetch->response_body);
    struct curl_slist *headers = list_headers(hop);
    bool added =
        headers && prepare(fetcher, hop, headers) && !curl_multi_add_handle(fetcher->connections, fetcher->transfer);
    moonq_code code = added ? drive(fetcher, hop, wait_context, error) : error_no_memory(error);
    curl_easy_getinfo(fetcher->transfer, CURLINFO_RESPONSE_CODE, &hop->fetch->status);
    if (!may_repeat(hop) && is_acceptance(hop->fetch->status)) {
        hop->accepted_status = hop->fetch->status;
    }
    curl_multi_remove_handle(fetcher->connections, fetcher->transfer);
    curl_slist_free_all(headers);
    return code;
}

/* ---- URLs and redirects ---- */

static bool is_secure(const char *url) {
    return strncasecmp(url, "https://", 8) == 0;
}

/* `*url` is the caller's to clean up in every case. */
static moonq_code parse_url(const char *text, CURLU **url, moonq_error *error) {
    if (strncasecmp(text, "http://", 7) != 0 && !is_secure(text)) {
        return error_set(error, MOONQ_INVALID, "the URL must begin with http:// or https://");
    }
    *url = curl_url();
    CURLUcode result = *url ? curl_url_set(*url, CURLUPART_URL, text, 0) : CURLUE_OUT_OF_MEMORY;
    return result ? error_set(error, MOONQ_INVALID, "the URL is malformed: %s", curl_url_strerror(result)) : MOONQ_OK;
}

/* NULL unless the response is a redirect to follow. A 304 only says that the caller's copy is still good. */
static const char *find_location(const struct fetcher *fetcher, const struct fetch *fetch) {
    bool is_redirect = fetch->redirects > 0 && fetch->status / 100 == 3 && fetch->status != 304;
    const char *location = is_redirect ? find_header(fetcher, "Location", 0) : NULL;
    return location && location[strspn(location, " \t\r\n")] != '\0' ? location : NULL;
}

static moonq_code follow(struct hop *hop, const char *location, moonq_error *error) {
    struct redirect redirect;
    moonq_code code = redirect_resolve(hop->url, location, &redirect, error);
    if (code) {
        return code;
    }
    long status = hop->fetch->status;
    bool is_moved_post = (status == 301 || status == 302) && strcmp(hop->method, "POST") == 0;
    if (is_moved_post || (status == 303 && strcmp(hop->method, "HEAD") != 0)) {
        hop->method = "GET";
        hop->body = slice_of(NULL);
        hop->has_dropped_body = true;
    }
    curl_url_cleanup(hop->url);
    hop->url = redirect.url;
    hop->is_secure = redirect.is_secure;
    hop->has_left_origin |= !redirect.is_same_origin;
    return MOONQ_OK;
}

static moonq_code pursue(struct fetcher **fetcher, struct hop *hop, const struct wait_context *wait_context,
                         moonq_error *error) {
    for (int followed = 0;; followed++) {
        moonq_code code = hop->is_secure ? refresh_trust(fetcher, hop->fetch->ca_file, error) : MOONQ_OK;
        code = code ? code : exchange(*fetcher, hop, wait_context, error);
        if (code) {
            return code;
        }
        const char *location = find_location(*fetcher, hop->fetch);
        if (!location) {
            return decode_body(*fetcher, hop, error);
        }
        if (followed == hop->fetch->redirects) {
            return error_set(error, MOONQ_INVALID, "too many redirects; the limit is %d", followed);
        }
        if ((code = follow(hop, location, error))) {
            return code;
        }
    }
}

/* A code that invites a retry would repeat a POST that the server has accepted. libcurl also reports a header line that
 * is too long as a lack of memory. */
static moonq_code describe_failure(const struct hop *hop, moonq_code code, moonq_error *error) {
    if (hop->accepted_status == 0) {
        error_prefix(error, "the HTTP request failed: ");
        return code;
    }
    error_prefix(error,
                 "the HTTP request was delivered and answered with status %ld, but then: ", hop->accepted_status);
    error->code = code == MOONQ_UNAVAILABLE || code == MOONQ_NO_MEMORY ? MOONQ_INVALID : code;
    return error->code;
}

moonq_code fetcher_fetch(struct fetcher **fetcher, struct fetch *fetch, const struct wait_context *wait_context,
                         moonq_error *error) {
    struct hop hop = {fetch, .method = fetch->method, .body = fetch->body, .is_secure = is_secure(fetch->url)};
    moonq_code code = *fetcher ? MOONQ_OK : open_fetcher(fetcher, error);
    code = code ? code : parse_url(fetch->url, &hop.url, error);
    if (!code && (code = pursue(fetcher, &hop, wait_context, error))) {
        code = describe_failure(&hop, code, error);
    }
    curl_url_cleanup(hop.url);
    return code;
}
