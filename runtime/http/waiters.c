#include "http/waiters.h"

#include "http/state.h"
#include "os/clock.h"

#include <stdlib.h>

/* Beyond this many waiters, a request is answered as if its time had run out. */
enum { MOST_WAITERS = 10000 };

/* Writes the job's record if the job has finished, and otherwise its id. The job is stored, so the reply must have the
 * id even if there is no memory for the record. */
static void write_result(struct server_request *request) {
    const moonq_job *job;
    char *record = NULL;
    moonq_code code = moonq_future_wait(request->future, 0, &job, NULL);
    if (code == MOONQ_OK && moonq_job_json(job, &record, NULL) == MOONQ_OK) {
        buffer_append_text(&request->output, record);
        free(record);
    }
    if (request->output.size > 0) {
        return;
    }
    buffer_clear(&request->output);
    char id[MOONQ_ID_SIZE];
    moonq_future_id(request->future, id);
    buffer_format(&request->output, "{\"id\":\"%s\"%s}", id, code == MOONQ_NOT_FOUND ? ",\"kept\":false" : "");
}

static void release(struct server_request *request) {
    TAILQ_REMOVE(&request->server->waiters, request, link);
    request->server->waiter_count--;
    request->wait_until_ns = 0;
    write_result(request);
    connection_resume(request->connection);
}

/* A waiter's connection is never evicted, so waiters must leave some connections to other clients. */
static bool has_capacity(const struct server *server) {
    size_t limit = server->connections.limit;
    return server->waiter_count < MOST_WAITERS && server->waiter_count < limit - limit / 4;
}

bool waiters_add(struct server_request *request) {
    struct server *server = request->server;
    if (!request->future || request->error.code) {
        return false;
    }
    if (!has_capacity(server) || atomic_load(&server->is_stopping) || request->connection->has_hung_up ||
        moonq_future_signal(request->future, server->wakeup, NULL) != MOONQ_OK) {
        write_result(request);
        return false;
    }
    request->wait_until_ns = os_monotonic_ns() + request->wait_ns;
    server->waiters_due_ns = min_i64(server->waiters_due_ns, request->wait_until_ns);
    TAILQ_INSERT_TAIL(&server->waiters, request, link);
    server->waiter_count++;
    return true;
}

void waiters_release(struct server *server, bool all) {
    server->waiters_due_ns = NEVER;
    for (struct server_request *request = TAILQ_FIRST(&server->waiters), *next; request; request = next) {
        const moonq_job *job;
        next = TAILQ_NEXT(request, link);
        if (all || request->wait_until_ns <= server->now_ns ||
            moonq_future_wait(request->future, 0, &job, NULL) != MOONQ_TIMEOUT) {
            release(request);
        } else {
            server->waiters_due_ns = min_i64(server->waiters_due_ns, request->wait_until_ns);
        }
    }
}

void waiters_handle_hang_up(struct server_request *request) {
    if (request->wait_until_ns != 0) {
        release(request);
    }
}
