/* Threads for the calls that may block. They are started as they are needed, and stay. */
#include "http/state.h"

enum { MOST_INQUIRERS = 16 };

/* While the store is away each call keeps a clerk for store.timeout, and the line behind must not grow without end. */
static const int64_t LONGEST_LINE_NS = 5 * MOONQ_SECOND;

void clerks_open(struct server *server) {
    server->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    TAILQ_INIT(&server->handled);
    for (int desk = 0; desk < DESK_COUNT; desk++) {
        struct clerks *clerks = &server->clerks[desk];
        *clerks = (struct clerks){server, PTHREAD_COND_INITIALIZER,
                                  .most = desk == DESK_INTAKE ? MOST_CLERKS : MOST_INQUIRERS};
        TAILQ_INIT(&clerks->waiting);
    }
}

/* The caller holds the lock. Gives NULL once there will be no more. */
static struct call *await_call(struct clerks *clerks) {
    while (TAILQ_EMPTY(&clerks->waiting) && !atomic_load(&clerks->server->is_stopping)) {
        clerks->idle_count++;
        pthread_cond_wait(&clerks->has_work, &clerks->server->lock);
        clerks->idle_count--;
    }
    struct call *call = TAILQ_FIRST(&clerks->waiting);
    if (call) {
        TAILQ_REMOVE(&clerks->waiting, call, link);
        clerks->waiting_count--;
    }
    return call;
}

static void *work(void *argument) {
    struct clerks *clerks = argument;
    struct server *server = clerks->server;
    pthread_mutex_lock(&server->lock);
    for (struct call *call; (call = await_call(clerks));) {
        pthread_mutex_unlock(&server->lock);
        if (server_monotonic_ns() - call->queued_ns > LONGEST_LINE_NS) {
            call_refuse(call, 0, MOONQ_UNAVAILABLE, "too many requests are waiting for the store; nothing was done");
        } else {
            call_handle(call);
        }
        pthread_mutex_lock(&server->lock);
        if (TAILQ_EMPTY(&server->handled)) {
            server_ring(server);
        }
        TAILQ_INSERT_TAIL(&server->handled, call, link);
    }
    pthread_mutex_unlock(&server->lock);
    return NULL;
}

/* The caller holds the lock. Returns whether there is any clerk. */
static bool hire_if_needed(struct clerks *clerks) {
    if (clerks->waiting_count >= clerks->idle_count && clerks->count < clerks->most) {
        clerks->count += pthread_create(&clerks->threads[clerks->count], NULL, work, clerks) == 0;
    }
    return clerks->count > 0;
}

moonq_code clerks_hand_over(struct call *call) {
    struct server *server = call->server;
    struct clerks *clerks = &server->clerks[call->route->desk];
    call->queued_ns = server_monotonic_ns();
    pthread_mutex_lock(&server->lock);
    bool is_stopping = atomic_load(&server->is_stopping);
    bool is_taken = !is_stopping && hire_if_needed(clerks);
    if (is_taken) {
        TAILQ_INSERT_TAIL(&clerks->waiting, call, link);
        clerks->waiting_count++;
        pthread_cond_signal(&clerks->has_work);
    }
    pthread_mutex_unlock(&server->lock);
    if (is_taken) {
        return MOONQ_OK;
    }
    return call_refuse(call, 0, is_stopping ? MOONQ_CLOSED : MOONQ_UNAVAILABLE, "%s",
                       is_stopping ? "the runtime is closed" : "cannot start a thread");
}

void clerks_collect(struct server *server) {
    struct calls handled = TAILQ_HEAD_INITIALIZER(handled);
    pthread_mutex_lock(&server->lock);
    TAILQ_CONCAT(&handled, &server->handled, link);
    pthread_mutex_unlock(&server->lock);
    for (struct call *call = TAILQ_FIRST(&handled), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        call_conclude(call);
    }
}

void clerks_dismiss(struct server *server) {
    for (struct clerks *clerks = server->clerks; clerks < server->clerks + DESK_COUNT; clerks++) {
        pthread_mutex_lock(&server->lock);
        pthread_cond_broadcast(&clerks->has_work);
        pthread_mutex_unlock(&server->lock);
        while (clerks->count > 0) {
            pthread_join(clerks->threads[--clerks->count], NULL);
        }
    }
}
