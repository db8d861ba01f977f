#include "net/http_client.h"

#include "base/c_locale.h"
#include "base/text.h"
#include "base/units.h"
#include "net/decompress.h"
#include "os/file_stamp.h"

#include <curl/curl.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

enum { KEPT_CONNECTIONS = 16, KEPT_CAS = 16 };

/* A ca_file, or the system's certificates, that a client has used. */
struct ca_stamp {
    uint64_t path_hash;
    uint64_t stamp;
};

struct http_client {
    CURLM *connections;
    CURL *transfer;
    struct ca_stamp cas[KEPT_CAS];
    size_t ca_count;
    char error_buffer[CURL_ERROR_SIZE];
};

/* The current request in a chain of redirects. moonq follows redirects itself, because libcurl would keep a method such
 * as PUT and drop its body. */
struct outgoing_request {
    struct http_exchange *exchange;
    CURLU *url;
    const char *method;
    struct slice body;
    bool is_secure;
    bool has_dropped_body;
    bool has_left_origin;
    int send_count;
    size_t received;
    long accepted_status; /* the status with which a server accepted a POST or PATCH in this chain, or 0 */
};

static CURLcode library_status;

static void start_library(void) {
    library_status = curl_global_init(CURL_GLOBAL_DEFAULT);
}

void http_client_close(struct http_client *client) {
    if (client) {
        curl_easy_cleanup(client->transfer);
        curl_multi_cleanup(client->connections);
        free(client);
    }
}

static moonq_code open_client(struct http_client **opened, moonq_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    if (library_status) {
        return error_set(error, MOONQ_UNAVAILABLE, "libcurl cannot start: %s", curl_easy_strerror(library_status));
    }
    struct http_client *client = calloc(1, sizeof *client);
    if (!client || !(client->connections = curl_multi_init()) || !(client->transfer = curl_easy_init()) ||
        curl_multi_setopt(client->connections, CURLMOPT_MAXCONNECTS, (long)KEPT_CONNECTIONS)) {
        http_client_close(client);
        return error_no_memory(error);
    }
    *opened = client;
    return MOONQ_OK;
}

/* ---- CA certificates ---- */

static struct ca_stamp current_ca(const struct http_client *client, const char *ca_file) {
    if (ca_file) {
        return (struct ca_stamp){text_hash(slice_of(ca_file)), file_stamp(ca_file)};
    }
    char *file = NULL;
    char *folder = NULL;
    curl_easy_getinfo(client->transfer, CURLINFO_CAINFO, &file);
    curl_easy_getinfo(client->transfer, CURLINFO_CAPATH, &folder);
    return (struct ca_stamp){0, file_stamp(file) + file_stamp(folder)};
}

/* Returns false if the client has used other contents under that path, or its list is full. */
static bool remember_ca(struct http_client *client, struct ca_stamp ca) {
    for (size_t i = 0; i < client->ca_count; i++) {
        if (client->cas[i].path_hash == ca.path_hash) {
            return client->cas[i].stamp == ca.stamp;
        }
    }
    if (client->ca_count == KEPT_CAS) {
        return false;
    }
    client->cas[client->ca_count++] = ca;
    return true;
}

/* libcurl identifies certificates by their path alone. Its parsed copy, its TLS sessions and its open connections would
 * all keep trusting a file that has been replaced. Only new handles discard all three. */
static moonq_code refresh_trust(struct http_client **client, const char *ca_file, moonq_error *error) {
    struct ca_stamp ca = current_ca(*client, ca_file);
    if (remember_ca(*client, ca)) {
        return MOONQ_OK;
    }
    struct http_client *stale = *client;
    moonq_code code = open_client(client, error);
    if (!code) {
        http_client_close(stale);
        remember_ca(*client, ca);
    }
    return code;
}

/* ---- The response ---- */

static size_t append_response(struct outgoing_request *request, struct buffer *buffer, const char *bytes, size_t size) {
    request->received += size;
    if (request->received > request->exchange->limit) {
        return CURL_WRITEFUNC_ERROR;
    }
    buffer_append(buffer, bytes, size);
    return buffer->failed ? CURL_WRITEFUNC_ERROR : size;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context) {
    struct outgoing_request *request = context;
    return append_response(request, request->exchange->response_body, bytes, one * size);
}

/* A status line begins another response, after one such as 100 Continue. */
static size_t on_header(char *line, size_t one, size_t size, void *context) {
    struct outgoing_request *request = context;
    size_t kept = append_response(request, request->exchange->response_headers, line, one * size);
    if (size >= 5 && memcmp(line, "HTTP/", 5) == 0) {
        request->exchange->response_headers->size = 0;
    }
    return kept;
}

/* Returns the value of the header that has this name and index, or NULL. */
static const char *find_header(const struct http_client *client, const char *name, size_t index) {
    struct curl_header *header;
    return curl_easy_header(client->transfer, name, index, CURLH_HEADER, -1, &header) ? NULL : header->value;
}

static moonq_code refuse_size(const struct http_exchange *exchange, moonq_error *error) {
    return error_set(error, MOONQ_INVALID, "the response is larger than limits.output (%s)",
                     size_format(exchange->limit).text);
}

/* A response may repeat a header without end, and libcurl searches all of them for each index. */
static void append_encodings(struct buffer *list, const struct http_client *client, const char *name) {
    enum { MOST_REPEATS = 16 };
    const char *value;
    for (size_t index = 0; index < MOST_REPEATS && (value = find_header(client, name, index)); index++) {
        buffer_format(list, "%s,", value);
    }
}

/* A body whose encoding is unknown or wrong is left as it came. If libcurl did the decoding, the whole request would
 * fail, though the server has acted on it. */
static moonq_code decode_body(const struct http_client *client, const struct outgoing_request *request,
                              moonq_error *error) {
    const struct http_exchange *exchange = request->exchange;
    struct buffer encodings = {0};
    append_encodings(&encodings, client, "Content-Encoding");
    append_encodings(&encodings, client, "Transfer-Encoding");
    size_t capacity = exchange->limit - (request->received - exchange->response_body->size);
    enum decompression result = buffer_text(&encodings)
                                    ? decompress_body(exchange->response_body, encodings.data, capacity)
                                    : DECOMPRESSION_NO_MEMORY;
    buffer_free(&encodings);
    if (result == DECOMPRESSION_TOO_LARGE) {
        return refuse_size(exchange, error);
    }
    return result == DECOMPRESSION_NO_MEMORY ? error_no_memory(error) : MOONQ_OK;
}

/* ---- The request ---- */

static bool is_named(const char *line, const char *name) {
    return strcspn(line, ":;") == strlen(name) && strncasecmp(line, name, strlen(name)) == 0;
}

static bool still_applies(const struct outgoing_request *request, const char *line) {
    bool is_for_body = strncasecmp(line, "content-", 8) == 0;
    bool is_public =
        is_for_body || strncasecmp(line, "accept", 6) == 0 || is_named(line, "user-agent") || is_named(line, "range");
    return (is_public || !request->has_left_origin) && !(is_for_body && request->has_dropped_body);
}

/* Frees the list and returns NULL without memory. */
static struct curl_slist *append_header(struct curl_slist *list, const char *line) {
    if (list && !curl_slist_append(list, line)) {
        curl_slist_free_all(list);
        return NULL;
    }
    return list;
}

/* Returns NULL if out of memory. The empty Expect keeps libcurl from waiting for 100 Continue before a large body. */
static struct curl_slist *list_headers(const struct outgoing_request *request) {
    struct curl_slist *list = curl_slist_append(NULL, "Expect:");
    bool names_encodings = false;
    for (char *const *line = request->exchange->headers; *line; line++) {
        list = still_applies(request, *line) ? append_header(list, *line) : list;
        names_encodings |= is_named(*line, "accept-encoding");
    }
    return names_encodings ? list : append_header(list, "Accept-Encoding: " ACCEPTED_ENCODINGS);
}

static bool is_idempotent(const struct outgoing_request *request) {
    return strcmp(request->method, "POST") != 0 && strcmp(request->method, "PATCH") != 0;
}

static bool set_method(CURL *transfer, const struct outgoing_request *request) {
    if (strcmp(request->method, "HEAD") == 0) {
        return !curl_easy_setopt(transfer, CURLOPT_NOBODY, 1L);
    }
    if (request->body.data &&
        (curl_easy_setopt(transfer, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size) ||
         curl_easy_setopt(transfer, CURLOPT_POSTFIELDS, request->body.data))) {
        return false;
    }
    return !curl_easy_setopt(transfer, CURLOPT_CUSTOMREQUEST, request->method);
}

/* When a reused connection closes without an answer, libcurl sends the request again, though the server may have acted
 * on it. This callback forbids that for POST and PATCH. */
static int allow_sending(void *context, char *peer, char *own, int peer_port, int own_port) {
    (void)peer;
    (void)own;
    (void)peer_port;
    (void)own_port;
    struct outgoing_request *request = context;
    return request->send_count++ == 0 || is_idempotent(request) ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

static bool set_trust(CURL *transfer, const char *ca_file) {
    return !ca_file ||
           (!curl_easy_setopt(transfer, CURLOPT_CAINFO, ca_file) && !curl_easy_setopt(transfer, CURLOPT_CAPATH, NULL));
}

/* Without CURLOPT_QUICK_EXIT, ending a transfer would wait for a name that is being resolved. */
static bool prepare(struct http_client *client, struct outgoing_request *request, struct curl_slist *headers) {
    CURL *transfer = client->transfer;
    curl_easy_reset(transfer);
    client->error_buffer[0] = '\0';
    return !curl_easy_setopt(transfer, CURLOPT_CURLU, request->url) &&
           !curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L) && !curl_easy_setopt(transfer, CURLOPT_QUICK_EXIT, 1L) &&
           !curl_easy_setopt(transfer, CURLOPT_ERRORBUFFER, client->error_buffer) &&
           !curl_easy_setopt(transfer, CURLOPT_USERAGENT, "moonq/" MOONQ_VERSION) &&
           !curl_easy_setopt(transfer, CURLOPT_HTTP_CONTENT_DECODING, 0L) &&
           !curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, headers) &&
           !curl_easy_setopt(transfer, CURLOPT_HEADERFUNCTION, on_header) &&
           !curl_easy_setopt(transfer, CURLOPT_HEADERDATA, request) &&
           !curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, on_body) &&
           !curl_easy_setopt(transfer, CURLOPT_WRITEDATA, request) &&
           !curl_easy_setopt(transfer, CURLOPT_PREREQFUNCTION, allow_sending) &&
           !curl_easy_setopt(transfer, CURLOPT_PREREQDATA, request) && set_method(transfer, request) &&
           set_trust(transfer, request->exchange->ca_file);
}

/* ---- The transfer ---- */

/* Whether a retry would fail in the same way. The last three codes mean that the answer was not well-formed HTTP. */
static bool is_permanent(CURLcode result) {
    return result == CURLE_URL_MALFORMAT || result == CURLE_SSL_CACERT_BADFILE ||
           result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_WEIRD_SERVER_REPLY ||
           result == CURLE_UNSUPPORTED_PROTOCOL || result == CURLE_BAD_CONTENT_ENCODING;
}

static moonq_code explain(const struct http_client *client, const struct outgoing_request *request, CURLcode result,
                          moonq_error *error) {
    const struct http_exchange *exchange = request->exchange;
    if (request->received > exchange->limit) {
        return refuse_size(exchange, error);
    }
    if (result == CURLE_OUT_OF_MEMORY || exchange->response_body->failed || exchange->response_headers->failed) {
        return error_no_memory(error);
    }
    if (result == CURLE_ABORTED_BY_CALLBACK) {
        return error_set(error, MOONQ_UNAVAILABLE, "the server closed the connection without an answer");
    }
    /* libcurl's detailed message may quote a proxy's URL with its password. */
    bool has_detail = client->error_buffer[0] && !strchr(client->error_buffer, '@');
    return error_set(error, is_permanent(result) ? MOONQ_INVALID : MOONQ_UNAVAILABLE, "%s",
                     has_detail ? client->error_buffer : curl_easy_strerror(result));
}

/* libcurl makes its messages with strerror, which a task's os.setlocale would translate. */
static CURLMcode perform(struct http_client *client, int *running) {
    locale_t original = uselocale(c_locale());
    CURLMcode status = curl_multi_perform(client->connections, running);
    uselocale(original);
    return status;
}

static moonq_code run_transfer(struct http_client *client, const struct outgoing_request *request,
                               const struct wait_context *wait_context, moonq_error *error) {
    int running = 1;
    CURLMcode status;
    while (!(status = perform(client, &running)) && running > 0) {
        struct curl_waitfd wakeup = {wait_context->wakeup, CURL_WAIT_POLLIN};
        int events = 0;
        status = curl_multi_poll(client->connections, &wakeup, 1, milliseconds_until(wait_context->until_ns), &events);
        moonq_code code = wait_context_check(wait_context, wakeup.revents || events == 0, error);
        if (code) {
            return code;
        }
        if (status) {
            break;
        }
    }
    const CURLMsg *message = status ? NULL : curl_multi_info_read(client->connections, &running);
    if (!message) {
        return error_set(error, MOONQ_UNAVAILABLE, "%s", curl_multi_strerror(status));
    }
    return message->data.result ? explain(client, request, message->data.result, error) : MOONQ_OK;
}

/* A redirect that is followed by a GET is the usual answer to a POST that has been acted on. */
static bool is_acceptance(long status) {
    return status / 100 == 2 || (status >= 301 && status <= 303);
}

static moonq_code send_request(struct http_client *client, struct outgoing_request *request,
                               const struct wait_context *wait_context, moonq_error *error) {
    request->send_count = 0;
    request->received = 0;
    buffer_clear(request->exchange->response_body);
    struct curl_slist *headers = list_headers(request);
    bool added =
        headers && prepare(client, request, headers) && !curl_multi_add_handle(client->connections, client->transfer);
    moonq_code code = added ? run_transfer(client, request, wait_context, error) : error_no_memory(error);
    curl_easy_getinfo(client->transfer, CURLINFO_RESPONSE_CODE, &request->exchange->status);
    if (!is_idempotent(request) && is_acceptance(request->exchange->status)) {
        request->accepted_status = request->exchange->status;
    }
    curl_multi_remove_handle(client->connections, client->transfer);
    curl_slist_free_all(headers);
    return code;
}

/* ---- URLs and redirects ---- */

static bool is_secure(const char *url) {
    return strncasecmp(url, "https://", 8) == 0;
}

/* The caller cleans up `*url` in every case. */
static moonq_code parse_url(const char *text, CURLU **url, moonq_error *error) {
    if (strncasecmp(text, "http://", 7) != 0 && !is_secure(text)) {
        return error_set(error, MOONQ_INVALID, "the URL must begin with http:// or https://");
    }
    *url = curl_url();
    CURLUcode result = *url ? curl_url_set(*url, CURLUPART_URL, text, 0) : CURLUE_OUT_OF_MEMORY;
    return result ? error_set(error, MOONQ_INVALID, "the URL is malformed: %s", curl_url_strerror(result)) : MOONQ_OK;
}

/* NULL unless the response is a redirect to follow. A 304 only says that the caller's copy is still good. */
static const char *find_location(const struct http_client *client, const struct http_exchange *exchange) {
    bool is_redirect = exchange->redirects > 0 && exchange->status / 100 == 3 && exchange->status != 304;
    const char *location = is_redirect ? find_header(client, "Location", 0) : NULL;
    return location && location[strspn(location, " \t\r\n")] != '\0' ? location : NULL;
}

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

/* Checks the request's new URL against the previous one. The user and password carry over within an origin. */
static moonq_code check_target(struct outgoing_request *request, char *const *from, char *const *to,
                               moonq_error *error) {
    request->is_secure = are_equal(to[SCHEME], "https");
    if (!request->is_secure && are_equal(from[SCHEME], "https")) {
        return error_set(error, MOONQ_INVALID, "a redirect from https must begin with https://");
    }
    if (!request->is_secure && !are_equal(to[SCHEME], "http")) {
        return error_set(error, MOONQ_INVALID, "the URL of a redirect must begin with http:// or https://");
    }
    bool is_same_origin =
        are_equal(from[SCHEME], to[SCHEME]) && are_equal(from[HOST], to[HOST]) && are_equal(from[PORT], to[PORT]);
    request->has_left_origin |= !is_same_origin;
    bool carries_credentials = is_same_origin && !to[USER] && !to[PASSWORD];
    if (carries_credentials && (curl_url_set(request->url, CURLUPART_USER, from[USER], 0) ||
                                curl_url_set(request->url, CURLUPART_PASSWORD, from[PASSWORD], 0))) {
        return error_no_memory(error);
    }
    return MOONQ_OK;
}

static moonq_code check_redirect(struct outgoing_request *request, CURLU *previous, moonq_error *error) {
    char *from[PART_COUNT] = {0};
    char *to[PART_COUNT] = {0};
    bool was_read = !read_parts(previous, from) && !read_parts(request->url, to);
    moonq_code code = was_read ? check_target(request, from, to, error) : error_no_memory(error);
    for (int i = 0; i < PART_COUNT; i++) {
        curl_free(from[i]);
        curl_free(to[i]);
    }
    return code;
}

/* Resolves a Location header as `curl -L` does: spaces and bytes outside ASCII are escaped. */
static moonq_code apply_redirect(struct outgoing_request *request, const char *location, moonq_error *error) {
    long status = request->exchange->status;
    bool is_moved_post = (status == 301 || status == 302) && strcmp(request->method, "POST") == 0;
    if (is_moved_post || (status == 303 && strcmp(request->method, "HEAD") != 0)) {
        request->method = "GET";
        request->body = slice_of(NULL);
        request->has_dropped_body = true;
    }
    const unsigned flags = CURLU_URLENCODE | CURLU_ALLOW_SPACE | CURLU_NON_SUPPORT_SCHEME;
    CURLU *previous = request->url;
    request->url = curl_url_dup(previous);
    CURLUcode result = request->url ? curl_url_set(request->url, CURLUPART_URL, location, flags) : CURLUE_OUT_OF_MEMORY;
    moonq_code code =
        result ? error_set(error, MOONQ_INVALID, "the URL of a redirect is malformed: %s", curl_url_strerror(result))
               : check_redirect(request, previous, error);
    curl_url_cleanup(previous);
    return code;
}

static moonq_code send_and_follow_redirects(struct http_client **client, struct outgoing_request *request,
                                            const struct wait_context *wait_context, moonq_error *error) {
    for (int followed = 0;; followed++) {
        moonq_code code = request->is_secure ? refresh_trust(client, request->exchange->ca_file, error) : MOONQ_OK;
        code = code ? code : send_request(*client, request, wait_context, error);
        if (code) {
            return code;
        }
        const char *location = find_location(*client, request->exchange);
        if (!location) {
            return decode_body(*client, request, error);
        }
        if (followed == request->exchange->redirects) {
            return error_set(error, MOONQ_INVALID, "too many redirects; the limit is %d", followed);
        }
        if ((code = apply_redirect(request, location, error))) {
            return code;
        }
    }
}

/* Once a server has accepted a POST, the code must not invite a retry, which would repeat the POST. That includes
 * MOONQ_NO_MEMORY, which libcurl also reports for a header line that is too long. */
static moonq_code describe_failure(const struct outgoing_request *request, moonq_code code, moonq_error *error) {
    if (request->accepted_status == 0) {
        error_prefix(error, "the HTTP request failed: ");
        return code;
    }
    error_prefix(error,
                 "the HTTP request was delivered and answered with status %ld, but then: ", request->accepted_status);
    error->code = code == MOONQ_UNAVAILABLE || code == MOONQ_NO_MEMORY ? MOONQ_INVALID : code;
    return error->code;
}

moonq_code http_client_send(struct http_client **client, struct http_exchange *exchange,
                            const struct wait_context *wait_context, moonq_error *error) {
    struct outgoing_request request = {exchange, .method = exchange->method, .body = exchange->body,
                                       .is_secure = is_secure(exchange->url)};
    moonq_code code = *client ? MOONQ_OK : open_client(client, error);
    code = code ? code : parse_url(exchange->url, &request.url, error);
    if (!code && (code = send_and_follow_redirects(client, &request, wait_context, error))) {
        code = describe_failure(&request, code, error);
    }
    curl_url_cleanup(request.url);
    return code;
}
