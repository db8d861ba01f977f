#include "cli/connection.h"

#include "cli/address.h"
#include "cli/cli.h"
#include "cli/signals.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

enum {
    CONNECT_SECONDS = 10,
    /* The server hangs up on a connection that has been idle for a minute, and could do so just as a job is sent. */
    LONGEST_IDLE_SECONDS = 30,
    /* An answer that is about to come tells which lines are stored, and so where to resume. */
    GRACE_MICROSECONDS = 3000000
};

struct connection {
    struct address address;
    CURL *transfer;
    struct curl_slist *headers;
    char problem[CURL_ERROR_SIZE];
};

/* An exchange in progress. */
struct trip {
    const struct exchange *exchange;
    CURL *transfer;
    FILE *reply;
    size_t reply_size;
    int sendings;
    curl_off_t give_up_microseconds; /* 0 until a signal has come */
};

static size_t keep_reply(char *bytes, size_t one, size_t size, void *context) {
    struct trip *trip = context;
    trip->reply_size += size;
    return trip->reply_size <= trip->exchange->largest_reply ? fwrite(bytes, one, size, trip->reply) : 0;
}

/* When a kept connection closes without an answer, libcurl sends the request again, though it may have been acted on.
 */
static int allow_sending(void *context, char *peer, char *own, int peer_port, int own_port) {
    (void)peer;
    (void)own;
    (void)peer_port;
    (void)own_port;
    struct trip *trip = context;
    return trip->sendings++ == 0 || !trip->exchange->body ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

static int should_give_up(void *context, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                          curl_off_t sent) {
    (void)to_receive;
    (void)received;
    (void)to_send;
    (void)sent;
    struct trip *trip = context;
    curl_off_t microseconds = 0;
    if (signals_count() == 0 || curl_easy_getinfo(trip->transfer, CURLINFO_TOTAL_TIME_T, &microseconds)) {
        return false;
    }
    if (trip->give_up_microseconds == 0) {
        trip->give_up_microseconds = microseconds + GRACE_MICROSECONDS;
    }
    return signals_count() > 1 || microseconds > trip->give_up_microseconds;
}

static bool configure(struct connection *connection, const char *token) {
    CURL *transfer = connection->transfer;
    connection->headers = curl_slist_append(NULL, "Expect:");
    return connection->headers && curl_slist_append(connection->headers, "Content-Type: application/json") &&
           !curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, connection->headers) &&
           !curl_easy_setopt(transfer, CURLOPT_USERAGENT, "moonq/" MOONQ_VERSION) &&
           !curl_easy_setopt(transfer, CURLOPT_ERRORBUFFER, connection->problem) &&
           !curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L) && !curl_easy_setopt(transfer, CURLOPT_QUICK_EXIT, 1L) &&
           !curl_easy_setopt(transfer, CURLOPT_PATH_AS_IS, 1L) &&
           !curl_easy_setopt(transfer, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS) &&
           !curl_easy_setopt(transfer, CURLOPT_MAXAGE_CONN, (long)LONGEST_IDLE_SECONDS) &&
           !curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, keep_reply) &&
           !curl_easy_setopt(transfer, CURLOPT_PREREQFUNCTION, allow_sending) &&
           !curl_easy_setopt(transfer, CURLOPT_XFERINFOFUNCTION, should_give_up) &&
           (!connection->address.is_loopback || !curl_easy_setopt(transfer, CURLOPT_PROXY, "")) &&
           (!token || (!curl_easy_setopt(transfer, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) &&
                       !curl_easy_setopt(transfer, CURLOPT_XOAUTH2_BEARER, token)));
}

moonq_code http_connection_open(const char *url, const char *token, struct connection **opened, moonq_error *error) {
    CURLcode result = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (result) {
        return fail(error, MOONQ_UNAVAILABLE, "libcurl cannot start: %s", curl_easy_strerror(result));
    }
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        return fail_for_memory(error);
    }
    moonq_code code = address_parse(url, &connection->address, error);
    if (!code && (!(connection->transfer = curl_easy_init()) || !configure(connection, token))) {
        code = fail(error, MOONQ_UNAVAILABLE, "libcurl lacks memory, or an option that --url needs");
    }
    if (code) {
        http_connection_close(connection);
        return code;
    }
    *opened = connection;
    return MOONQ_OK;
}

void http_connection_close(struct connection *connection) {
    if (connection) {
        curl_easy_cleanup(connection->transfer);
        curl_slist_free_all(connection->headers);
        free(connection->address.url);
        free(connection);
    }
}

const char *connection_url(const struct connection *connection) {
    return connection->address.url;
}

static CURLcode travel(struct trip *trip, const char *url) {
    CURL *transfer = trip->transfer;
    const struct exchange *exchange = trip->exchange;
    bool is_ready = !curl_easy_setopt(transfer, CURLOPT_URL, url) &&
                    !curl_easy_setopt(transfer, CURLOPT_TIMEOUT, (long)(exchange->patience_ns / MOONQ_SECOND)) &&
                    !curl_easy_setopt(transfer, CURLOPT_WRITEDATA, trip) &&
                    !curl_easy_setopt(transfer, CURLOPT_PREREQDATA, trip) &&
                    !curl_easy_setopt(transfer, CURLOPT_XFERINFODATA, trip) &&
                    !curl_easy_setopt(transfer, CURLOPT_NOPROGRESS, 0L) &&
                    !(exchange->body ? curl_easy_setopt(transfer, CURLOPT_POSTFIELDS, exchange->body)
                                     : curl_easy_setopt(transfer, CURLOPT_HTTPGET, 1L));
    CURLcode result = is_ready ? curl_easy_perform(transfer) : CURLE_OUT_OF_MEMORY;
    /* The callback must not outlive its trip. */
    curl_easy_setopt(transfer, CURLOPT_NOPROGRESS, 1L);
    return result;
}

static moonq_code explain(const struct connection *connection, const struct trip *trip, CURLcode result,
                          moonq_error *error) {
    const char *url = connection->address.url;
    const char *reason = connection->problem[0] ? connection->problem : curl_easy_strerror(result);
    if (result == CURLE_ABORTED_BY_CALLBACK) {
        reason = signals_count() > 0 ? "interrupted" : "the connection was closed";
    } else if (trip->reply_size > trip->exchange->largest_reply) {
        reason = "the answer is too large to be moonq's";
    }
    if (trip->sendings == 0) {
        return fail(error, MOONQ_UNAVAILABLE, "cannot reach %s: %s%s", url, reason,
                    result == CURLE_COULDNT_CONNECT ? "; is moonq run listening there?" : "");
    }
    return fail(error, trip->exchange->body ? MOONQ_UNKNOWN : MOONQ_UNAVAILABLE, "no answer from %s: %s", url, reason);
}

moonq_code http_connection_exchange(struct connection *connection, struct exchange *exchange, moonq_error *error) {
    char *url;
    if (asprintf(&url, "%s%s", connection->address.url, exchange->target) < 0) {
        return fail_for_memory(error);
    }
    struct trip trip = {exchange, connection->transfer, open_memstream(&exchange->reply, &exchange->reply_size)};
    connection->problem[0] = '\0';
    CURLcode result = trip.reply ? travel(&trip, url) : CURLE_OUT_OF_MEMORY;
    free(url);
    if (trip.reply && finish_text(trip.reply, error)) {
        result = CURLE_OUT_OF_MEMORY;
    }
    result = result ? result : curl_easy_getinfo(connection->transfer, CURLINFO_RESPONSE_CODE, &exchange->status);
    return result ? explain(connection, &trip, result, error) : MOONQ_OK;
}
