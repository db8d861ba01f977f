#include "engine/future/completions.h"

#include "os/clock.h"

#include <errno.h>
#include <unistd.h>

/* A callback that is due: a status callback, a future's, or the observer's with its job. It runs without the lock. */
struct due_callback {
    struct status_callback *status;
    moonq_future *future;
    struct job_callback observer;
    const moonq_job *job;
};

struct status_callback *status_callback_new(moonq_status_callback function, void *user) {
    struct status_callback *callback = malloc(sizeof *callback);
    if (callback) {
        *callback = (struct status_callback){.function = function, .user = user};
    }
    return callback;
}

void callback_list_move(struct callback_list *from, struct callback_list *to) {
    if (from->first) {
        *(to->first ? &to->last->next : &to->first) = from->first;
        to->last = from->last;
    }
    *from = (struct callback_list){0};
}

static void forget_observed(struct completions *completions) {
    while (completions->observed.count > 0) {
        job_release(ring_pop(&completions->observed));
    }
    ring_free(&completions->observed);
}

void completions_close(struct completions *completions) {
    forget_observed(completions);
    id_table_close(&completions->subscribed);
}

static void update_listening(struct completions *completions) {
    bool listening = completions->subscribed.count > 0 || completions->drains || completions->observer.function;
    if (atomic_load_explicit(&completions->listening, memory_order_relaxed) != listening) {
        atomic_store(&completions->listening, listening);
    }
}

static void raise_descriptor(struct completions *completions) {
    if (completions->descriptor >= 0 && !completions->raised) {
        platform_wakeup_signal(completions->descriptor);
        completions->raised = true;
    }
}

static void make_due(struct completions *completions, moonq_future *future) {
    future->next_due = NULL;
    *(completions->first_due ? &completions->last_due->next_due : &completions->first_due) = future;
    completions->last_due = future;
    completions->due_count++;
    raise_descriptor(completions);
}

void completions_queue_callback(struct completions *completions, moonq_future *future) {
    lock_acquire(&completions->lock);
    make_due(completions, future);
    lock_release(&completions->lock);
}

/* ---- Subscribing to ids, and resolving futures ---- */

void completions_subscribe(struct completions *completions, moonq_future *future) {
    lock_acquire(&completions->lock);
    id_table_add(&completions->subscribed, &future->entry);
    update_listening(completions);
    lock_release(&completions->lock);
}

static void remove_subscriber(struct completions *completions, moonq_future *future) {
    id_table_remove(&completions->subscribed, &future->entry);
    update_listening(completions);
}

bool completions_unsubscribe(struct completions *completions, moonq_future *future) {
    lock_acquire(&completions->lock);
    bool is_subscribed = !future->job;
    if (is_subscribed) {
        remove_subscriber(completions, future);
    }
    lock_release(&completions->lock);
    return is_subscribed;
}

void completions_redirect(struct completions *completions, moonq_future *future, struct job_id id) {
    lock_acquire(&completions->lock);
    if (!future->job) {
        id_table_remove(&completions->subscribed, &future->entry);
        future->entry.id = id;
        id_table_add(&completions->subscribed, &future->entry);
    }
    lock_release(&completions->lock);
}

/* Gives the future its outcome, once. The caller holds the lock. */
static void resolve_future(struct completions *completions, moonq_future *future, const moonq_job *job) {
    int wakeup = future->wakeup;
    future->job = job_retain(job);
    unsigned flags = atomic_fetch_add(&future->flags, FUTURE_FINISHED) + FUTURE_FINISHED;
    if (flags & FUTURE_CALLBACK_SET) {
        make_due(completions, future);
    } else {
        future_free_if_unused(future, flags);
    }
    if (wakeup >= 0) {
        platform_wakeup_signal(wakeup);
    }
    if (flags & FUTURE_AWAITED) {
        condition_broadcast(&completions->changed);
    }
}

/* Resolves the future if nobody waits and no callback is set. Otherwise it returns false, having done nothing. */
static bool resolve_without_lock(moonq_future *future, const moonq_job *job) {
    future->job = job_retain(job);
    unsigned flags = atomic_load(&future->flags);
    while ((flags & ~(unsigned)FUTURE_HELD) == 0) {
        if (atomic_compare_exchange_weak(&future->flags, &flags, flags | FUTURE_FINISHED)) {
            future_free_if_unused(future, flags | FUTURE_FINISHED);
            return true;
        }
    }
    job_release(job);
    return false;
}

static void resolve_by_id(struct completions *completions, const moonq_job *job) {
    moonq_future *future;
    while (completions->subscribed.count > 0 &&
           (future = (moonq_future *)id_table_find(&completions->subscribed, job->entry.id))) {
        remove_subscriber(completions, future);
        resolve_future(completions, future, job);
    }
}

/* By now only the future refers to the record that was sent, so that record can become its outcome. */
static void resolve_without_store(struct completions *completions, moonq_future *future, moonq_state state,
                                  const moonq_error *reason) {
    moonq_job *job = future->sent;
    job->entry.id = future->entry.id;
    job->state = (uint8_t)state;
    job->finished_ns = 0;
    job->result = job_result_format(MOONQ_KIND_ERROR, NULL, "%s", reason->message);
    if (job->result) {
        job->result->refusal = reason->code;
    } else {
        job->result = job_result_fallback_refusal(reason->code);
    }
    resolve_future(completions, future, job);
}

void completions_end(struct completions *completions, moonq_future *future, moonq_state state,
                     const moonq_error *reason) {
    lock_acquire(&completions->lock);
    if (!future->job) {
        remove_subscriber(completions, future);
        resolve_without_store(completions, future, state, reason);
    }
    lock_release(&completions->lock);
}

void completions_end_dropped(struct completions *completions, moonq_future *future) {
    static const moonq_error DROPPED = {MOONQ_NOT_FOUND, "the job has ended, and its record is not kept"};
    completions_end(completions, future, MOONQ_STATE_CLOSED, &DROPPED);
}

void completions_end_all(struct completions *completions, const moonq_error *reason) {
    lock_acquire(&completions->lock);
    for (struct id_entry *entry = id_table_next(&completions->subscribed, NULL), *next; entry; entry = next) {
        next = id_table_next(&completions->subscribed, entry);
        resolve_without_store(completions, (moonq_future *)entry, MOONQ_STATE_CLOSED, reason);
    }
    id_table_close(&completions->subscribed);
    update_listening(completions);
    lock_release(&completions->lock);
}

static bool is_sending(const struct id_entry *entry) {
    return atomic_load(&((const moonq_future *)entry)->flags) & FUTURE_SENDING;
}

void completions_list_stored(struct completions *completions, struct buffer *ids) {
    lock_acquire(&completions->lock);
    for (struct id_entry *entry = NULL; (entry = id_table_next(&completions->subscribed, entry));) {
        if (!is_sending(entry)) {
            buffer_append(ids, &entry->id, sizeof entry->id);
        }
    }
    lock_release(&completions->lock);
}

/* Entries with one id are in one chain. */
static moonq_future *find_stored(const struct completions *completions, struct job_id id) {
    struct id_entry *entry = id_table_find(&completions->subscribed, id);
    while (entry && (!id_equals(entry->id, id) || is_sending(entry))) {
        entry = entry->next;
    }
    return (moonq_future *)entry;
}

void completions_end_stored(struct completions *completions, struct job_id id, const moonq_error *reason) {
    lock_acquire(&completions->lock);
    for (moonq_future *future; (future = find_stored(completions, id));) {
        remove_subscriber(completions, future);
        resolve_without_store(completions, future, MOONQ_STATE_CLOSED, reason);
    }
    lock_release(&completions->lock);
}

void completions_resolve_id(struct completions *completions, const moonq_job *job) {
    lock_acquire(&completions->lock);
    resolve_by_id(completions, job);
    lock_release(&completions->lock);
}

/* ---- From the store and the workers ---- */

static void tell_listeners(struct completions *completions, const moonq_job *job) {
    resolve_by_id(completions, job);
    if (completions->observer.function && ring_reserve(&completions->observed, 1)) {
        ring_push(&completions->observed, job_retain(job));
        raise_descriptor(completions);
    } else if (completions->observer.function) {
        completions->unobserved++;
        raise_descriptor(completions);
    }
    for (struct drain *drain = completions->drains; drain; drain = drain->next) {
        if (filter_matches_in_any_state(drain->filter, job) && ++drain->finished == drain->awaited) {
            condition_broadcast(&completions->changed);
        }
    }
}

/* The future is resolved under the lock if a callback may follow, so that whoever has seen it finish can poll for
 * that callback at once. */
void completions_job_finished(struct completions *completions, const moonq_job *job) {
    moonq_future *future = job_future(job);
    bool listening = atomic_load(&completions->listening);
    if (!listening && (!future || resolve_without_lock(future, job))) {
        return;
    }
    lock_acquire(&completions->lock);
    if (future) {
        resolve_future(completions, future, job);
    }
    tell_listeners(completions, job);
    lock_release(&completions->lock);
}

bool completions_is_watched(struct completions *completions, const moonq_job *job) {
    lock_acquire(&completions->lock);
    bool is_subscribed = completions->observer.function || id_table_find(&completions->subscribed, job->entry.id);
    lock_release(&completions->lock);
    return is_subscribed || (job_future(job) && future_is_wanted(job_future(job)));
}

void completions_workers_changed(struct completions *completions, bool ends_waits) {
    lock_acquire(&completions->lock);
    completions->ends_waits = ends_waits;
    for (struct drain *drain = completions->drains; drain; drain = drain->next) {
        drain->workers_changed = true;
    }
    raise_descriptor(completions);
    condition_broadcast(&completions->changed);
    lock_release(&completions->lock);
}

void completions_wake_host(struct completions *completions) {
    lock_acquire(&completions->lock);
    raise_descriptor(completions);
    lock_release(&completions->lock);
}

void completions_post(struct completions *completions, struct callback_list *callbacks, const moonq_error *status) {
    lock_acquire(&completions->lock);
    for (struct status_callback *callback = callbacks->first; callback; callback = callback->next) {
        error_describe(&callback->status, status->code, "%s", status->code ? status->message : "");
        completions->due_count++;
        raise_descriptor(completions);
    }
    callback_list_move(callbacks, &completions->statuses);
    lock_release(&completions->lock);
}

/* ---- Polling ---- */

void completions_observe(struct completions *completions, struct job_callback observer) {
    lock_acquire(&completions->lock);
    completions->observer = observer;
    if (!observer.function) {
        forget_observed(completions);
    }
    update_listening(completions);
    lock_release(&completions->lock);
}

/* Futures and the observer take turns, so that a small budget starves neither. */
static struct due_callback take_due_callback(struct completions *completions, size_t *left) {
    struct due_callback due = {0};
    lock_acquire(&completions->lock);
    if (completions->statuses.first) {
        due.status = completions->statuses.first;
        completions->statuses.first = due.status->next;
        completions->due_count--;
    } else if (completions->observed.count > 0 && (completions->observer_is_next || !completions->first_due)) {
        due = (struct due_callback){.observer = completions->observer, .job = ring_pop(&completions->observed)};
        ring_shrink(&completions->observed);
        completions->observer_is_next = false;
    } else if (completions->first_due) {
        due.future = completions->first_due;
        completions->first_due = due.future->next_due;
        completions->due_count--;
        __builtin_prefetch(completions->first_due, 1);
        completions->observer_is_next = true;
    }
    *left = completions->due_count + completions->observed.count;
    if (*left == 0 && completions->raised) {
        platform_wakeup_clear(completions->descriptor);
        completions->raised = false;
    }
    lock_release(&completions->lock);
    return due;
}

/* A callback may throw a C++ exception or raise a Lua error, so these two run as cleanups. */
static void release_job(const moonq_job **job) {
    job_release(*job);
}

static void free_status(struct status_callback **callback) {
    free(*callback);
}

/* Takes the caller's reference to the job. */
static void call_with_job(struct job_callback callback, const moonq_job *job) {
    __attribute__((cleanup(release_job))) const moonq_job *held = job;
    callback.function(callback.user, held);
}

/* The flags are cleared first, so that the callback can give the future another callback. */
static void call_future_back(moonq_future *future) {
    struct job_callback callback = future->callback;
    const moonq_job *job = job_retain(future->job);
    future_clear_flags(future, FUTURE_CALLBACK_CLAIMED | FUTURE_CALLBACK_SET);
    call_with_job(callback, job);
}

static void call_status_back(struct status_callback *due) {
    __attribute__((cleanup(free_status))) struct status_callback *callback = due;
    const char *message = callback->status.code ? callback->status.message : NULL;
    if (callback->function_with_id) {
        callback->function_with_id(callback->user, callback->id, callback->status.code, message);
    } else {
        callback->function(callback->user, callback->status.code, message);
    }
}

static void run_callback(struct due_callback due) {
    if (due.future) {
        call_future_back(due.future);
    } else if (due.status) {
        call_status_back(due.status);
    } else {
        call_with_job(due.observer, due.job);
    }
}

size_t completions_poll(struct completions *completions, int64_t budget_ns) {
    bool timed = budget_ns > 0 && budget_ns != NEVER;
    int64_t until_ns = timed ? time_after(os_monotonic_ns(), budget_ns) : NEVER;
    size_t most = 1;
    size_t ran = 0;
    do {
        size_t left;
        struct due_callback due = take_due_callback(completions, &left);
        if (!due.future && !due.job && !due.status) {
            break;
        }
        if (ran++ == 0 && budget_ns > 0) {
            most += left;
        }
        run_callback(due);
    } while (ran < most && (!timed || os_monotonic_ns() < until_ns));
    return ran;
}

moonq_code completions_descriptor(struct completions *completions, int *descriptor, moonq_error *error) {
    lock_acquire(&completions->lock);
    if (completions->descriptor < 0) {
        completions->descriptor = platform_wakeup_open();
    }
    int failure = errno;
    *descriptor = completions->descriptor;
    if (completions->due_count + completions->observed.count > 0) {
        raise_descriptor(completions);
    }
    lock_release(&completions->lock);
    return *descriptor >= 0 ? MOONQ_OK : error_system(error, "open a descriptor", failure);
}

void completions_close_descriptor(struct completions *completions) {
    lock_acquire(&completions->lock);
    if (completions->descriptor >= 0) {
        close(completions->descriptor);
    }
    completions->descriptor = -1;
    completions->raised = false;
    lock_release(&completions->lock);
}

/* ---- Waiting ---- */

void completions_add_drain(struct completions *completions, struct drain *drain) {
    lock_acquire(&completions->lock);
    drain->next = completions->drains;
    completions->drains = drain;
    update_listening(completions);
    lock_release(&completions->lock);
}

void completions_remove_drain(struct completions *completions, struct drain *drain) {
    lock_acquire(&completions->lock);
    struct drain **link = &completions->drains;
    while (*link != drain) {
        link = &(*link)->next;
    }
    *link = drain->next;
    update_listening(completions);
    lock_release(&completions->lock);
}

static moonq_code wait_for_change(struct completions *completions, int64_t until_ns) {
    if (completions->ends_waits && until_ns == NEVER) {
        return MOONQ_UNAVAILABLE;
    }
    return condition_wait(&completions->changed, &completions->lock, until_ns) ? MOONQ_OK : MOONQ_TIMEOUT;
}

moonq_code completions_wait_for_drain(struct completions *completions, struct drain *drain, size_t count,
                                      int64_t until_ns) {
    moonq_code code = os_monotonic_ns() < until_ns ? MOONQ_OK : MOONQ_TIMEOUT;
    lock_acquire(&completions->lock);
    drain->awaited = count > 0 ? count : SIZE_MAX;
    while (!code && !drain->workers_changed && drain->finished < drain->awaited) {
        code = wait_for_change(completions, until_ns);
    }
    drain->finished = 0;
    drain->awaited = 0;
    drain->workers_changed = false;
    lock_release(&completions->lock);
    return code;
}

moonq_code completions_wait_for_future(struct completions *completions, moonq_future *future, int64_t until_ns) {
    moonq_code code = MOONQ_OK;
    atomic_fetch_or(&future->flags, FUTURE_AWAITED);
    lock_acquire(&completions->lock);
    while (!code && !future_is_finished(future)) {
        code = wait_for_change(completions, until_ns);
    }
    lock_release(&completions->lock);
    return code;
}
