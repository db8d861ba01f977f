/* The courier's thread, which makes every call to the store. */
#include "os/platform.h"
#include "store/broker/state.h"

#include <stdarg.h>
#include <stdio.h>

/* A job that no worker has wanted for this long, or that is still not due, goes back. */
static const int64_t SHELF_LIFE_NS = MOONQ_SECOND;

void broker_log(const struct broker *broker, moonq_level level, const char *format, ...) {
    char message[2 * sizeof broker->trouble.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (broker->setup.listener.log) {
        broker->setup.listener.log(broker->setup.listener.context, level, message);
    }
}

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
        broker_log(broker, MOONQ_LOG_ERROR, "%s; the workers will go on when %s", broker->trouble.message,
                   is_passing(code) ? "it is back" : "that is put right");
    } else if (!code && broker->told) {
        broker_log(broker, MOONQ_LOG_INFO, "the store is back");
    }
    broker->told = is_news || !code ? code : broker->told;
}

/* ---- Waiting ---- */

static void ring(struct tray *tray) {
    struct broker *broker = (struct broker *)((char *)tray - offsetof(struct broker, tray));
    if (!atomic_exchange(&broker->is_idle, false)) {
        return;
    }
    if (broker->methods->interrupt) {
        broker->methods->interrupt(broker->store);
    } else {
        event_set(&broker->wakeup);
    }
}

static void rest(struct broker *broker, int64_t until_ns) {
    if (broker->methods->wait) {
        broker->methods->wait(broker->store,
                              until_ns == NEVER ? MOONQ_FOREVER : max_i64(until_ns - os_monotonic_ns(), 0));
    } else {
        event_wait(&broker->wakeup, until_ns);
    }
}

static bool is_trip(struct store_errand *errand) {
    return !errand->is_query && batch_of(errand)->put_count == 0;
}

static void time_out(struct broker *broker, struct store_errand *errand) {
    moonq_code code = errand->may_be_done ? MOONQ_UNKNOWN : MOONQ_UNAVAILABLE;
    errand_fail(errand, code, broker->put_trouble.message, false);
}

/* Returns when the next of the rest would time out. */
static int64_t time_out_failed_puts(struct broker *broker) {
    struct line all = {0};
    int64_t now_ns = os_monotonic_ns();
    int64_t next_ns = NEVER;
    line_join(&all, &broker->failed_puts);
    while (all.first) {
        struct store_errand *errand = line_pop(&all);
        int64_t due_ns = broker_timeout_ns(broker, errand);
        if (due_ns <= now_ns) {
            time_out(broker, errand);
        } else {
            line_push(&broker->failed_puts, errand);
            next_ns = min_i64(next_ns, due_ns);
        }
    }
    return next_ns;
}

static bool is_count(struct store_errand *errand) {
    return errand->is_query && query_of(errand)->action == STORE_COUNT_UNFINISHED;
}

/* A count must see the jobs that were sent before it. */
static bool is_behind_failure(const struct broker *broker, struct store_errand *errand) {
    if (errand->is_query) {
        return is_count(errand) && broker->failed_puts.first;
    }
    return broker->waiting_pause.failures > 0 && !is_trip(errand);
}

/* Of the requests that a failure holds up, those whose time is up fail. The others go behind those that need not wait.
 * Returns when to look again, or 0 if the first can be served. */
static int64_t sweep(struct broker *broker) {
    if (!broker->tray.waiting.first || !is_behind_failure(broker, broker->tray.waiting.first)) {
        return broker->tray.waiting.first ? 0 : NEVER;
    }
    struct line all = {0};
    struct line held = {0};
    int64_t now_ns = os_monotonic_ns();
    bool is_paused = now_ns < broker->waiting_pause.until_ns;
    int64_t next_ns = is_paused ? broker->waiting_pause.until_ns : NEVER;
    line_join(&all, &broker->tray.waiting);
    while (all.first) {
        struct store_errand *errand = line_pop(&all);
        int64_t due_ns = broker_timeout_ns(broker, errand);
        bool is_held = is_behind_failure(broker, errand) || (held.first && is_count(errand));
        bool must_wait = is_held && (is_paused || errand->is_query);
        if (is_held && due_ns <= now_ns) {
            time_out(broker, errand);
        } else if (!must_wait) {
            line_push(&broker->tray.waiting, errand);
            next_ns = 0;
        } else {
            line_push(&held, errand);
            next_ns = min_i64(next_ns, due_ns);
        }
    }
    line_join(&broker->tray.waiting, &held);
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
        letters_return_stale(broker, atomic_load(&broker->winding_down) ? NEVER : now_ns - SHELF_LIFE_NS);
    int64_t next_ns = attend_to_outcomes(broker);
    next_ns = min_i64(next_ns, attend_to_failed_puts(broker));
    if (broker->has_new_arrival || now_ns >= broker->next_poll_ns) {
        broker->has_new_arrival = false;
        broker->next_poll_ns = NEVER;
        tell_listener(broker, STORE_WORK_ARRIVED);
    }
    return min_i64(next_ns, min_i64(broker->next_poll_ns, time_after(first_ns, SHELF_LIFE_NS)));
}

static void serve_first(struct broker *broker) {
    struct store_errand *first = broker->tray.waiting.first;
    if (first->is_query) {
        broker_serve_query(broker);
    } else if (is_trip(first)) {
        broker_serve_trip(broker, batch_of(line_pop(&broker->tray.waiting)));
    } else {
        broker_serve_puts(broker);
    }
}

static void work(struct broker *broker) {
    for (bool is_open = true; is_open;) {
        int64_t next_ns = attend(broker);
        atomic_store(&broker->is_idle, true);
        is_open = tray_collect(&broker->tray) || broker->failed_puts.first;
        int64_t ready_ns = sweep(broker);
        if (ready_ns == 0) {
            atomic_store(&broker->is_idle, false);
            serve_first(broker);
        } else if (is_open && !atomic_load(&broker->tray.closing)) {
            rest(broker, min_i64(next_ns, ready_ns));
        }
        atomic_store(&broker->is_idle, false);
    }
}

/* ---- Opening and closing ---- */

static void flush_before_closing(struct broker *broker) {
    int64_t started_ns = os_monotonic_ns();
    for (int64_t next_ns = 0; next_ns != NEVER;) {
        int64_t progressed_ns = max_i64(started_ns, atomic_load(&broker->interface.progressed_ns));
        if (max_i64(next_ns, os_monotonic_ns()) >= time_after(progressed_ns, broker->host.timeout_ns)) {
            return;
        }
        if (next_ns > os_monotonic_ns()) {
            rest(broker, next_ns);
        }
        next_ns = attend_to_outcomes(broker);
    }
}

static void leave(struct broker *broker) {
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
    while (broker->claims.first) {
        letter_release(broker, broker->claims.first->letter);
        job_release(claims_remove(&broker->claims, broker->claims.first));
    }
    /* Any call of `interrupt` is made under this lock, and no more can come. */
    lock_acquire(&broker->tray.lock);
    lock_release(&broker->tray.lock);
    broker->methods->close(broker->store);
}

static void *serve(void *argument) {
    struct broker *broker = argument;
    platform_name_thread("moonq-courier");
    moonq_code code =
        broker_check(broker, broker->methods->open(broker->user, &broker->host, &broker->store, &broker->trouble));
    broker->refusal = code ? broker->trouble : (moonq_error){MOONQ_OK};
    latch_open(&broker->has_opened);
    if (!code) {
        work(broker);
        leave(broker);
    }
    return NULL;
}

moonq_code broker_start(struct broker *broker, moonq_error *error) {
    broker->tray.ring = ring;
    broker->tray.sealed_ns = NEVER;
    int failure = platform_start_masked_thread(&broker->thread, serve, broker);
    if (failure) {
        return error_system(error, "start the store's thread", failure);
    }
    broker->has_thread = true;
    latch_wait(&broker->has_opened);
    return broker->refusal.code ? error_set(error, broker->refusal.code, "%s", broker->refusal.message) : MOONQ_OK;
}

void broker_stop(struct broker *broker) {
    if (broker->has_thread) {
        tray_close(&broker->tray);
        pthread_join(broker->thread, NULL);
    }
}
