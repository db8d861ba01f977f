/* The work of the I/O thread, which makes every call to the store. */
#include "store/broker/state.h"

/* A job that no worker has wanted for this long, or that is still not due, goes back. */
static const int64_t SHELF_LIFE_NS = MOONQ_SECOND;

moonq_code broker_check(struct broker *broker, moonq_code code) {
    moonq_error *trouble = &broker->trouble;
    if (!code) {
        return code;
    }
    trouble->code = (unsigned)code < CODE_COUNT ? code : MOONQ_INVALID;
    trouble->message[sizeof trouble->message - 1] = '\0';
    if (!trouble->message[0]) {
        error_describe(trouble, trouble->code, "the store has failed, and gives no reason");
    }
    return trouble->code;
}

void broker_report(struct broker *broker, moonq_code code) {
    bool is_news = code && (!broker->told || (is_passing(broker->told) && !is_passing(code)));
    if (is_news) {
        io_thread_log(&broker->io, MOONQ_LOG_ERROR, "%s; the workers will go on when %s", broker->trouble.message,
                      is_passing(code) ? "it is back" : "that is put right");
    } else if (!code && broker->told) {
        io_thread_log(&broker->io, MOONQ_LOG_INFO, "the store is back");
    }
    broker->told = is_news || !code ? code : broker->told;
}

/* ---- Waiting ---- */

void broker_wake(struct io_thread *io) {
    struct broker *broker = (struct broker *)io;
    if (broker->methods->interrupt) {
        broker->methods->interrupt(broker->store);
    } else {
        event_set(&broker->wakeup);
    }
}

void broker_wait(struct io_thread *io, int64_t until_ns) {
    struct broker *broker = (struct broker *)io;
    if (broker->methods->wait) {
        broker->methods->wait(broker->store,
                              until_ns == NEVER ? MOONQ_FOREVER : max_i64(until_ns - os_monotonic_ns(), 0));
    } else {
        event_wait(&broker->wakeup, until_ns);
    }
}

static void time_out(struct broker *broker, struct store_request *request) {
    moonq_code code = request->may_be_done ? MOONQ_UNKNOWN : MOONQ_UNAVAILABLE;
    io_thread_fail(&broker->io, request, code, broker->put_trouble.message);
}

/* Returns when the next of the rest would time out. */
static int64_t time_out_failed_puts(struct broker *broker) {
    struct request_queue all = {0};
    int64_t now_ns = os_monotonic_ns();
    int64_t next_ns = NEVER;
    request_queue_append(&all, &broker->failed_puts);
    while (all.first) {
        struct store_request *request = request_queue_pop(&all);
        int64_t due_ns = broker_timeout_ns(broker, request);
        if (due_ns <= now_ns) {
            time_out(broker, request);
        } else {
            request_queue_push(&broker->failed_puts, request);
            next_ns = min_i64(next_ns, due_ns);
        }
    }
    return next_ns;
}

/* A count must see the jobs that were sent before it. */
static bool is_behind_failure(const struct broker *broker, struct store_request *request) {
    if (is_read_or_command(request)) {
        return is_read(request, STORE_COUNT_UNFINISHED) && broker->failed_puts.first;
    }
    return broker->waiting_pause.failures > 0 && request->type == STORE_ENQUEUE;
}

/* Of the requests that a failure holds up, those whose time is up fail. The others go behind those that need not wait.
 * Returns when to look again, or 0 if the first can be served. */
static int64_t sweep(struct broker *broker) {
    if (!broker->io.waiting.first || !is_behind_failure(broker, broker->io.waiting.first)) {
        return broker->io.waiting.first ? 0 : NEVER;
    }
    struct request_queue all = {0};
    struct request_queue held = {0};
    int64_t now_ns = os_monotonic_ns();
    bool is_paused = now_ns < broker->waiting_pause.until_ns;
    int64_t next_ns = is_paused ? broker->waiting_pause.until_ns : NEVER;
    request_queue_append(&all, &broker->io.waiting);
    while (all.first) {
        struct store_request *request = request_queue_pop(&all);
        int64_t due_ns = broker_timeout_ns(broker, request);
        bool is_held = is_behind_failure(broker, request) || (held.first && is_read(request, STORE_COUNT_UNFINISHED));
        bool must_wait = is_held && (is_paused || is_read_or_command(request));
        if (is_held && due_ns <= now_ns) {
            time_out(broker, request);
        } else if (!must_wait) {
            request_queue_push(&broker->io.waiting, request);
            next_ns = 0;
        } else {
            request_queue_push(&held, request);
            next_ns = min_i64(next_ns, due_ns);
        }
    }
    request_queue_append(&broker->io.waiting, &held);
    return next_ns;
}

/* Returns when it is to be called again. */
static int64_t attend_to_failed_puts(struct broker *broker) {
    if (broker->failed_puts.first && os_monotonic_ns() >= broker->failed_puts_pause.until_ns) {
        broker_retry_put(broker);
    }
    bool is_paused = os_monotonic_ns() < broker->failed_puts_pause.until_ns;
    int64_t next_ns = is_paused ? time_out_failed_puts(broker) : NEVER;
    return broker->failed_puts.first ? min_i64(next_ns, broker->failed_puts_pause.until_ns) : NEVER;
}

/* Returns when it is to be called again. */
static int64_t attend_to_outcomes(struct broker *broker) {
    if (!TAILQ_EMPTY(&broker->leaving)) {
        letters_flush(broker);
        /* The last trip may have taken no jobs because of them. */
        broker->has_new_arrival |= TAILQ_EMPTY(&broker->leaving);
    } else if (!TAILQ_EMPTY(&broker->retrying) && os_monotonic_ns() >= broker->retrying_pause.until_ns) {
        letters_retry(broker);
    }
    if (!TAILQ_EMPTY(&broker->leaving)) {
        return 0;
    }
    return TAILQ_EMPTY(&broker->retrying) ? NEVER : broker->retrying_pause.until_ns;
}

/* Returns when it is to be called again. */
static int64_t attend(struct broker *broker) {
    if (letters_release_unread(broker)) {
        broker_report(broker, MOONQ_NO_MEMORY);
    }
    int64_t now_ns = os_monotonic_ns();
    int64_t first_ns =
        letters_return_stale(broker, atomic_load(&broker->io.is_shutting_down) ? NEVER : now_ns - SHELF_LIFE_NS);
    int64_t next_ns = attend_to_outcomes(broker);
    next_ns = min_i64(next_ns, attend_to_failed_puts(broker));
    if (broker->has_new_arrival || now_ns >= broker->next_poll_ns) {
        broker->has_new_arrival = false;
        broker->next_poll_ns = NEVER;
        io_thread_signal(&broker->io, STORE_WORK_ARRIVED);
    }
    return min_i64(next_ns, min_i64(broker->next_poll_ns, time_after(first_ns, SHELF_LIFE_NS)));
}

static void serve_first(struct broker *broker) {
    struct store_request *first = broker->io.waiting.first;
    if (is_read_or_command(first)) {
        broker_serve_query(broker);
    } else if (first->type == STORE_SYNC) {
        broker_serve_trip(broker, sync_of(request_queue_pop(&broker->io.waiting)));
    } else {
        broker_serve_puts(broker);
    }
}

int64_t broker_serve(struct io_thread *io) {
    struct broker *broker = (struct broker *)io;
    int64_t next_ns = attend(broker);
    io_thread_collect(io);
    int64_t ready_ns = sweep(broker);
    if (ready_ns != 0) {
        return min_i64(next_ns, ready_ns);
    }
    serve_first(broker);
    return SERVE_AGAIN;
}

/* ---- Opening and closing ---- */

moonq_code broker_connect(struct io_thread *io, moonq_error *error) {
    struct broker *broker = (struct broker *)io;
    moonq_code code =
        broker_check(broker, broker->methods->open(broker->user, &broker->host, &broker->store, &broker->trouble));
    *error = broker->trouble;
    return code;
}

static void flush_before_closing(struct broker *broker) {
    int64_t started_ns = os_monotonic_ns();
    for (int64_t next_ns = 0; next_ns != NEVER;) {
        int64_t progressed_ns = max_i64(started_ns, atomic_load(&broker->io.interface.progressed_ns));
        if (max_i64(next_ns, os_monotonic_ns()) >= time_after(progressed_ns, broker->host.timeout_ns)) {
            return;
        }
        if (next_ns > os_monotonic_ns()) {
            broker_wait(&broker->io, next_ns);
        }
        next_ns = attend_to_outcomes(broker);
    }
}

void broker_disconnect(struct io_thread *io) {
    struct broker *broker = (struct broker *)io;
    if (broker->methods->finish_claims) {
        broker->methods->finish_claims(broker->store);
    }
    letters_return_stale(broker, NEVER);
    flush_before_closing(broker);
    letters_release_unread(broker);
    TAILQ_CONCAT(&broker->leaving, &broker->retrying, link);
    TAILQ_CONCAT(&broker->leaving, &broker->dead, link);
    TAILQ_CONCAT(&broker->leaving, &broker->spared, link);
    for (struct letter *letter; (letter = TAILQ_FIRST(&broker->leaving));) {
        TAILQ_REMOVE(&broker->leaving, letter, link);
        letter_release(broker, letter);
    }
    for (const struct store_claim *claim = io->claims.first; claim; claim = claim->next) {
        letter_release(broker, broker_claim_of(claim)->letter);
    }
    broker->methods->close(broker->store);
}
