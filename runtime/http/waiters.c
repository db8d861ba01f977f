/* Requests whose job is stored, and which wait for its end. They hold no thread. */
#include "http/state.h"

#include <stdlib.h>

/* Beyond this many, a request is answered as if its time had run out. */
enum { MOST_WAITERS = 10000 };

static void release(struct call *call) {
    TAILQ_REMOVE(&call->server->waiters, call, link);
    call->server->waiter_count--;
    call->wait_until_ns = 0;
    waiter_write_answer(call);
    request_resume(call);
}

/* A waiter's connection is never closed to make room, so they must not take them all. */
static bool has_room(const struct server *server) {
    size_t limit = server->connections.limit;
    return server->waiter_count < MOST_WAITERS && server->waiter_count < limit - limit / 4;
}

bool waiters_add(struct call *call) {
    struct server *server = call->server;
    bool waits = has_room(server) && !atomic_load(&server->is_stopping) && !call->connection->has_hung_up &&
                 moonq_future_signal(call->future, server->wakeup, NULL) == MOONQ_OK;
    if (waits) {
        call->wait_until_ns = server_monotonic_ns() + call->wait_ns;
        server->waiters_due_ns = earlier_of(server->waiters_due_ns, call->wait_until_ns);
        TAILQ_INSERT_TAIL(&server->waiters, call, link);
        server->waiter_count++;
    }
    return waits;
}

void waiters_release(struct server *server, bool all) {
    server->waiters_due_ns = INT64_MAX;
    for (struct call *call = TAILQ_FIRST(&server->waiters), *next; call; call = next) {
        const moonq_job *job;
        next = TAILQ_NEXT(call, link);
        if (all || call->wait_until_ns <= server->now_ns ||
            moonq_future_wait(call->future, 0, &job, NULL) != MOONQ_TIMEOUT) {
            release(call);
        } else {
            server->waiters_due_ns = earlier_of(server->waiters_due_ns, call->wait_until_ns);
        }
    }
}

void waiters_hear_hang_up(struct call *call) {
    if (call->wait_until_ns != 0) {
        release(call);
    }
}

/* The job is stored, so without memory for its record the reply must still have its id. */
void waiter_write_answer(struct call *call) {
    const moonq_job *job;
    char *record = NULL;
    moonq_code code = moonq_future_wait(call->future, 0, &job, NULL);
    if (code == MOONQ_OK && moonq_job_json(job, &record, NULL) == MOONQ_OK) {
        bytes_format(&call->output, "%s", record);
        free(record);
    }
    if (call->output.size > 0) {
        return;
    }
    bytes_clear(&call->output);
    char id[MOONQ_ID_SIZE];
    moonq_future_id(call->future, id);
    bytes_format(&call->output, "{\"id\":\"%s\"%s}", id, code == MOONQ_NOT_FOUND ? ",\"kept\":false" : "");
}
