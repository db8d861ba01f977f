/* The courier's thread, which makes every call to the store. */
#include "base/platform.h"
#include "store/courier/state.h"

#include <stdarg.h>
#include <stdio.h>

/* A job that no worker has wanted for this long, or that is still not due, goes back. */
static const int64_t SHELF_LIFE_NS = MOONQ_SECOND;

void courier_log(const struct courier *courier, moonq_level level, const char *format, ...) {
    char message[2 * sizeof courier->trouble.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (courier->setup.listener.log) {
        courier->setup.listener.log(courier->setup.listener.context, level, message);
    }
}

moonq_code courier_check(struct courier *courier, moonq_code code) {
    moonq_error *trouble = &courier->trouble;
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

void courier_report(struct courier *courier, moonq_code code) {
    bool is_news = code && (!courier->told || (is_passing(courier->told) && !is_passing(code)));
    if (is_news) {
        courier_log(courier, MOONQ_LOG_ERROR, "%s; the workers will go on when %s", courier->trouble.message,
                    is_passing(code) ? "it is back" : "that is put right");
    } else if (!code && courier->told) {
        courier_log(courier, MOONQ_LOG_INFO, "the store is back");
    }
    courier->told = is_news || !code ? code : courier->told;
}

/* ---- Waiting ---- */

static void ring(struct tray *tray) {
    struct courier *courier = (struct courier *)((char *)tray - offsetof(struct courier, tray));
    if (!atomic_exchange(&courier->is_idle, false)) {
        return;
    }
    if (courier->methods->interrupt) {
        courier->methods->interrupt(courier->store);
    } else {
        event_set(&courier->bell);
    }
}

static void rest(struct courier *courier, int64_t until_ns) {
    if (courier->methods->wait) {
        courier->methods->wait(courier->store,
                               until_ns == NEVER ? MOONQ_FOREVER : time_later(until_ns - clock_real_ns(), 0));
    } else {
        event_wait(&courier->bell, until_ns);
    }
}

static bool is_trip(struct store_errand *errand) {
    return !errand->is_query && batch_of(errand)->put_count == 0;
}

static void time_out(struct courier *courier, struct store_errand *errand) {
    moonq_code code = errand->may_be_done ? MOONQ_UNKNOWN : MOONQ_UNAVAILABLE;
    errand_fail(errand, code, courier->put_trouble.message, false);
}

/* Returns when the next of the rest would time out. */
static int64_t time_out_failed_puts(struct courier *courier) {
    struct line all = {0};
    int64_t now_ns = clock_real_ns();
    int64_t next_ns = NEVER;
    line_join(&all, &courier->failed_puts);
    while (all.first) {
        struct store_errand *errand = line_pop(&all);
        int64_t due_ns = courier_timeout_ns(courier, errand);
        if (due_ns <= now_ns) {
            time_out(courier, errand);
        } else {
            line_push(&courier->failed_puts, errand);
            next_ns = time_earlier(next_ns, due_ns);
        }
    }
    return next_ns;
}

static bool is_count(struct store_errand *errand) {
    return errand->is_query && query_of(errand)->action == STORE_COUNT_UNFINISHED;
}

/* A count must see the jobs that were sent before it. */
static bool is_behind_failure(const struct courier *courier, struct store_errand *errand) {
    if (errand->is_query) {
        return is_count(errand) && courier->failed_puts.first;
    }
    return courier->waiting_pause.failures > 0 && !is_trip(errand);
}

/* Of the requests that a failure holds up, those whose time is up fail. The others go behind those that need not wait.
 * Returns when to look again, or 0 if the first can be served. */
static int64_t sweep(struct courier *courier) {
    if (!courier->tray.waiting.first || !is_behind_failure(courier, courier->tray.waiting.first)) {
        return courier->tray.waiting.first ? 0 : NEVER;
    }
    struct line all = {0};
    struct line held = {0};
    int64_t now_ns = clock_real_ns();
    bool is_paused = now_ns < courier->waiting_pause.until_ns;
    int64_t next_ns = is_paused ? courier->waiting_pause.until_ns : NEVER;
    line_join(&all, &courier->tray.waiting);
    while (all.first) {
        struct store_errand *errand = line_pop(&all);
        int64_t due_ns = courier_timeout_ns(courier, errand);
        bool is_held = is_behind_failure(courier, errand) || (held.first && is_count(errand));
        bool must_wait = is_held && (is_paused || errand->is_query);
        if (is_held && due_ns <= now_ns) {
            time_out(courier, errand);
        } else if (!must_wait) {
            line_push(&courier->tray.waiting, errand);
            next_ns = 0;
        } else {
            line_push(&held, errand);
            next_ns = time_earlier(next_ns, due_ns);
        }
    }
    line_join(&courier->tray.waiting, &held);
    return next_ns;
}

/* Returns when it is to be called again. */
static int64_t attend_to_failed_puts(struct courier *courier) {
    if (courier->failed_puts.first && clock_real_ns() >= courier->failed_puts_pause.until_ns) {
        courier_retry_put(courier);
    }
    bool is_paused = clock_real_ns() < courier->failed_puts_pause.until_ns;
    int64_t next_ns = is_paused ? time_out_failed_puts(courier) : NEVER;
    return courier->failed_puts.first ? time_earlier(next_ns, courier->failed_puts_pause.until_ns) : NEVER;
}

/* Returns when it is to be called again. */
static int64_t attend_to_outcomes(struct courier *courier) {
    if (!TAILQ_EMPTY(&courier->leaving)) {
        letters_flush(courier);
        /* The last trip may have taken no jobs because of them. */
        courier->has_new_arrival |= TAILQ_EMPTY(&courier->leaving);
    } else if (!TAILQ_EMPTY(&courier->retrying) && clock_real_ns() >= courier->retrying_pause.until_ns) {
        letters_retry(courier);
    }
    if (!TAILQ_EMPTY(&courier->leaving)) {
        return 0;
    }
    return TAILQ_EMPTY(&courier->retrying) ? NEVER : courier->retrying_pause.until_ns;
}

/* Returns when it is to be called again. */
static int64_t attend(struct courier *courier) {
    if (letters_release_unread(courier)) {
        courier_report(courier, MOONQ_NO_MEMORY);
    }
    int64_t now_ns = clock_real_ns();
    int64_t first_ns =
        letters_return_stale(courier, atomic_load(&courier->winding_down) ? NEVER : now_ns - SHELF_LIFE_NS);
    int64_t next_ns = attend_to_outcomes(courier);
    next_ns = time_earlier(next_ns, attend_to_failed_puts(courier));
    if (courier->has_new_arrival || now_ns >= courier->next_poll_ns) {
        courier->has_new_arrival = false;
        courier->next_poll_ns = NEVER;
        tell_listener(courier, STORE_WORK_ARRIVED);
    }
    return time_earlier(next_ns, time_earlier(courier->next_poll_ns, time_after(first_ns, SHELF_LIFE_NS)));
}

static void serve_first(struct courier *courier) {
    struct store_errand *first = courier->tray.waiting.first;
    if (first->is_query) {
        courier_serve_query(courier);
    } else if (is_trip(first)) {
        courier_serve_trip(courier, batch_of(line_pop(&courier->tray.waiting)));
    } else {
        courier_serve_puts(courier);
    }
}

static void work(struct courier *courier) {
    for (bool is_open = true; is_open;) {
        int64_t next_ns = attend(courier);
        atomic_store(&courier->is_idle, true);
        is_open = tray_collect(&courier->tray) || courier->failed_puts.first;
        int64_t ready_ns = sweep(courier);
        if (ready_ns == 0) {
            atomic_store(&courier->is_idle, false);
            serve_first(courier);
        } else if (is_open && !atomic_load(&courier->tray.closing)) {
            rest(courier, time_earlier(next_ns, ready_ns));
        }
        atomic_store(&courier->is_idle, false);
    }
}

/* ---- Opening and closing ---- */

static void flush_before_closing(struct courier *courier) {
    int64_t started_ns = clock_real_ns();
    for (int64_t next_ns = 0; next_ns != NEVER;) {
        int64_t progressed_ns = time_later(started_ns, atomic_load(&courier->interface.progressed_ns));
        if (time_later(next_ns, clock_real_ns()) >= time_after(progressed_ns, courier->host.timeout_ns)) {
            return;
        }
        if (next_ns > clock_real_ns()) {
            rest(courier, next_ns);
        }
        next_ns = attend_to_outcomes(courier);
    }
}

static void leave(struct courier *courier) {
    if (courier->methods->finish_claims) {
        courier->methods->finish_claims(courier->store);
    }
    letters_return_stale(courier, NEVER);
    flush_before_closing(courier);
    letters_release_unread(courier);
    TAILQ_CONCAT(&courier->leaving, &courier->retrying, link);
    TAILQ_CONCAT(&courier->leaving, &courier->dead, link);
    TAILQ_CONCAT(&courier->leaving, &courier->spared, link);
    for (struct letter *letter; (letter = TAILQ_FIRST(&courier->leaving));) {
        TAILQ_REMOVE(&courier->leaving, letter, link);
        letter_release(courier, letter);
    }
    while (courier->claims.first) {
        letter_release(courier, courier->claims.first->letter);
        job_release(claims_remove(&courier->claims, courier->claims.first));
    }
    /* Any call of `interrupt` is made under this lock, and no more can come. */
    lock_acquire(&courier->tray.lock);
    lock_release(&courier->tray.lock);
    courier->methods->close(courier->store);
}

static void *serve(void *argument) {
    struct courier *courier = argument;
    platform_name_thread("moonq-courier");
    moonq_code code = courier_check(
        courier, courier->methods->open(courier->user, &courier->host, &courier->store, &courier->trouble));
    courier->refusal = code ? courier->trouble : (moonq_error){MOONQ_OK};
    latch_open(&courier->has_opened);
    if (!code) {
        work(courier);
        leave(courier);
    }
    return NULL;
}

moonq_code courier_start(struct courier *courier, moonq_error *error) {
    courier->tray.ring = ring;
    courier->tray.sealed_ns = NEVER;
    int failure = platform_start_deaf_thread(&courier->thread, serve, courier);
    if (failure) {
        return error_system(error, "start the store's thread", failure);
    }
    courier->has_thread = true;
    latch_wait(&courier->has_opened);
    return courier->refusal.code ? error_set(error, courier->refusal.code, "%s", courier->refusal.message) : MOONQ_OK;
}

void courier_stop(struct courier *courier) {
    if (courier->has_thread) {
        tray_close(&courier->tray);
        pthread_join(courier->thread, NULL);
    }
}
