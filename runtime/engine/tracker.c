#include "engine/tracker.h"
#include "os/clock.h"

#include <errno.h>
#include <unistd.h>

/* A callback that is due, taken out from under the lock: a notice, a future's, or the observer's with its job. */
struct delivery {
    struct notice *notice;
    moonq_future *future;
    struct listener observer;
    const moonq_job *job;
};

moonq_code tracker_open(struct tracker *tracker, moonq_error *error) {
    *tracker = (struct tracker){.descriptor = -1};
    (void)error;
    return MOONQ_OK;
}

static void forget_observed(struct tracker *tracker) {
    while (tracker->observed.count > 0) {
        job_release(ring_pop(&tracker->observed));
    }
    ring_free(&tracker->observed);
}

void tracker_close(struct tracker *tracker) {
    forget_observed(tracker);
    id_table_close(&tracker->following);
}

static void update_listening(struct tracker *tracker) {
    bool listening = tracker->following.count > 0 || tracker->drains || tracker->observer.callback;
    if (atomic_load_explicit(&tracker->listening, memory_order_relaxed) != listening) {
        atomic_store(&tracker->listening, listening);
    }
}

static void raise_descriptor(struct tracker *tracker) {
    if (tracker->descriptor >= 0 && !tracker->raised) {
        platform_wakeup_signal(tracker->descriptor);
        tracker->raised = true;
    }
}

static void make_due(struct tracker *tracker, moonq_future *future) {
    future->next_due = NULL;
    *(tracker->first_due ? &tracker->last_due->next_due : &tracker->first_due) = future;
    tracker->last_due = future;
    tracker->due_count++;
    raise_descriptor(tracker);
}

void tracker_queue_callback(struct tracker *tracker, moonq_future *future) {
    lock_acquire(&tracker->lock);
    make_due(tracker, future);
    lock_release(&tracker->lock);
}

void tracker_follow_id(struct tracker *tracker, moonq_future *future) {
    lock_acquire(&tracker->lock);
    id_table_add(&tracker->following, &future->entry);
    update_listening(tracker);
    lock_release(&tracker->lock);
}

bool tracker_unfollow_id(struct tracker *tracker, moonq_future *future) {
    lock_acquire(&tracker->lock);
    bool follows = !future->job;
    if (follows) {
        id_table_remove(&tracker->following, &future->entry);
        update_listening(tracker);
    }
    lock_release(&tracker->lock);
    return follows;
}

void tracker_redirect(struct tracker *tracker, moonq_future *future, struct job_id id) {
    lock_acquire(&tracker->lock);
    if (!future->job) {
        id_table_remove(&tracker->following, &future->entry);
        future->entry.id = id;
        id_table_add(&tracker->following, &future->entry);
    }
    lock_release(&tracker->lock);
}

static void resolve_future(struct tracker *tracker, moonq_future *future, const moonq_job *job) {
    bool awaited;
    int wakeup = future->wakeup;
    if (future_resolve(future, job, &awaited)) {
        make_due(tracker, future);
    }
    if (wakeup >= 0) {
        platform_wakeup_signal(wakeup);
    }
    if (awaited) {
        condition_broadcast(&tracker->changed);
    }
}

static void resolve_by_id(struct tracker *tracker, const moonq_job *job) {
    moonq_future *future;
    while (tracker->following.count > 0 &&
           (future = (moonq_future *)id_table_find(&tracker->following, job->entry.id))) {
        id_table_remove(&tracker->following, &future->entry);
        update_listening(tracker);
        resolve_future(tracker, future, job);
    }
}

/* By now the future alone has the record that was sent, so that can become its outcome. */
static void resolve_without_store(struct tracker *tracker, moonq_future *future, moonq_state state,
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
    resolve_future(tracker, future, job);
}

void tracker_end_unheard(struct tracker *tracker, moonq_future *future, moonq_state state, const moonq_error *reason) {
    lock_acquire(&tracker->lock);
    if (!future->job) {
        id_table_remove(&tracker->following, &future->entry);
        update_listening(tracker);
        resolve_without_store(tracker, future, state, reason);
    }
    lock_release(&tracker->lock);
}

void tracker_end_dropped(struct tracker *tracker, moonq_future *future) {
    static const moonq_error DROPPED = {MOONQ_NOT_FOUND, "the job has ended, and its record is not kept"};
    tracker_end_unheard(tracker, future, MOONQ_STATE_CLOSED, &DROPPED);
}

void tracker_end_unfinished(struct tracker *tracker, const moonq_error *reason) {
    lock_acquire(&tracker->lock);
    for (struct id_entry *entry = id_table_next(&tracker->following, NULL), *next; entry; entry = next) {
        next = id_table_next(&tracker->following, entry);
        resolve_without_store(tracker, (moonq_future *)entry, MOONQ_STATE_CLOSED, reason);
    }
    id_table_close(&tracker->following);
    update_listening(tracker);
    lock_release(&tracker->lock);
}

void tracker_list_stored(struct tracker *tracker, struct buffer *ids) {
    lock_acquire(&tracker->lock);
    for (struct id_entry *entry = NULL; (entry = id_table_next(&tracker->following, entry));) {
        if (!future_is_sending((moonq_future *)entry)) {
            buffer_append(ids, &entry->id, sizeof entry->id);
        }
    }
    lock_release(&tracker->lock);
}

/* Entries with one id are in one chain. */
static moonq_future *find_stored(const struct tracker *tracker, struct job_id id) {
    struct id_entry *entry = id_table_find(&tracker->following, id);
    while (entry && (!id_equals(entry->id, id) || future_is_sending((moonq_future *)entry))) {
        entry = entry->next;
    }
    return (moonq_future *)entry;
}

void tracker_end_stored(struct tracker *tracker, struct job_id id, const moonq_error *reason) {
    lock_acquire(&tracker->lock);
    for (moonq_future *future; (future = find_stored(tracker, id));) {
        id_table_remove(&tracker->following, &future->entry);
        resolve_without_store(tracker, future, MOONQ_STATE_CLOSED, reason);
    }
    update_listening(tracker);
    lock_release(&tracker->lock);
}

void tracker_resolve_id(struct tracker *tracker, const moonq_job *job) {
    lock_acquire(&tracker->lock);
    resolve_by_id(tracker, job);
    lock_release(&tracker->lock);
}

static void tell_listeners(struct tracker *tracker, const moonq_job *job) {
    resolve_by_id(tracker, job);
    if (tracker->observer.callback && ring_reserve(&tracker->observed, 1)) {
        ring_push(&tracker->observed, job_retain(job));
        raise_descriptor(tracker);
    } else if (tracker->observer.callback) {
        tracker->unobserved++;
        raise_descriptor(tracker);
    }
    for (struct drain *drain = tracker->drains; drain; drain = drain->next) {
        if (filter_matches_in_any_state(drain->filter, job) && ++drain->finished == drain->awaited) {
            condition_broadcast(&tracker->changed);
        }
    }
}

/* The future is resolved under the lock if a callback may follow, so that whoever has seen it finish can poll for
 * that callback at once. */
void tracker_announce(struct tracker *tracker, const moonq_job *job) {
    moonq_future *future = job_future(job);
    bool listening = atomic_load(&tracker->listening);
    if (!listening && (!future || future_resolve_quietly(future, job))) {
        return;
    }
    lock_acquire(&tracker->lock);
    if (future) {
        resolve_future(tracker, future, job);
    }
    tell_listeners(tracker, job);
    lock_release(&tracker->lock);
}

bool tracker_follows(struct tracker *tracker, const moonq_job *job) {
    lock_acquire(&tracker->lock);
    bool follows = tracker->observer.callback || id_table_find(&tracker->following, job->entry.id);
    lock_release(&tracker->lock);
    return follows || (job_future(job) && future_is_wanted(job_future(job)));
}

void tracker_nudge(struct tracker *tracker, bool stalled) {
    lock_acquire(&tracker->lock);
    tracker->stalled = stalled;
    for (struct drain *drain = tracker->drains; drain; drain = drain->next) {
        drain->nudged = true;
    }
    raise_descriptor(tracker);
    condition_broadcast(&tracker->changed);
    lock_release(&tracker->lock);
}

void tracker_wake_host(struct tracker *tracker) {
    lock_acquire(&tracker->lock);
    raise_descriptor(tracker);
    lock_release(&tracker->lock);
}

void tracker_post(struct tracker *tracker, struct notices *notices, const moonq_error *outcome) {
    lock_acquire(&tracker->lock);
    for (struct notice *notice = notices->first; notice; notice = notice->next) {
        error_describe(&notice->outcome, outcome->code, "%s", outcome->code ? outcome->message : "");
        tracker->due_count++;
        raise_descriptor(tracker);
    }
    notices_move(notices, &tracker->notices);
    lock_release(&tracker->lock);
}

void tracker_observe(struct tracker *tracker, struct listener observer) {
    lock_acquire(&tracker->lock);
    tracker->observer = observer;
    if (!observer.callback) {
        forget_observed(tracker);
    }
    update_listening(tracker);
    lock_release(&tracker->lock);
}

/* Futures and the observer take turns, so that a small budget starves neither. */
static struct delivery take_delivery(struct tracker *tracker, size_t *left) {
    struct delivery delivery = {0};
    lock_acquire(&tracker->lock);
    if (tracker->notices.first) {
        delivery.notice = tracker->notices.first;
        tracker->notices.first = delivery.notice->next;
        tracker->due_count--;
    } else if (tracker->observed.count > 0 && (tracker->observer_is_next || !tracker->first_due)) {
        delivery = (struct delivery){.observer = tracker->observer, .job = ring_pop(&tracker->observed)};
        ring_shrink(&tracker->observed);
        tracker->observer_is_next = false;
    } else if (tracker->first_due) {
        delivery.future = tracker->first_due;
        tracker->first_due = delivery.future->next_due;
        tracker->due_count--;
        __builtin_prefetch(tracker->first_due, 1);
        tracker->observer_is_next = true;
    }
    *left = tracker->due_count + tracker->observed.count;
    if (*left == 0 && tracker->raised) {
        platform_wakeup_clear(tracker->descriptor);
        tracker->raised = false;
    }
    lock_release(&tracker->lock);
    return delivery;
}

static void deliver(struct delivery delivery) {
    if (delivery.future) {
        future_call_back(delivery.future);
    } else if (delivery.notice) {
        notice_deliver(delivery.notice);
    } else {
        delivery.observer.callback(delivery.observer.user, delivery.job);
        job_release(delivery.job);
    }
}

size_t tracker_poll(struct tracker *tracker, int64_t budget_ns) {
    bool timed = budget_ns > 0 && budget_ns != NEVER;
    int64_t until_ns = timed ? time_after(os_monotonic_ns(), budget_ns) : NEVER;
    size_t most = 1;
    size_t ran = 0;
    do {
        size_t left;
        struct delivery delivery = take_delivery(tracker, &left);
        if (!delivery.future && !delivery.job && !delivery.notice) {
            break;
        }
        if (ran++ == 0 && budget_ns > 0) {
            most += left;
        }
        deliver(delivery);
    } while (ran < most && (!timed || os_monotonic_ns() < until_ns));
    return ran;
}

moonq_code tracker_descriptor(struct tracker *tracker, int *descriptor, moonq_error *error) {
    lock_acquire(&tracker->lock);
    if (tracker->descriptor < 0) {
        tracker->descriptor = platform_wakeup_open();
    }
    int failure = errno;
    *descriptor = tracker->descriptor;
    if (tracker->due_count + tracker->observed.count > 0) {
        raise_descriptor(tracker);
    }
    lock_release(&tracker->lock);
    return *descriptor >= 0 ? MOONQ_OK : error_system(error, "open a descriptor", failure);
}

void tracker_close_descriptor(struct tracker *tracker) {
    lock_acquire(&tracker->lock);
    if (tracker->descriptor >= 0) {
        close(tracker->descriptor);
    }
    tracker->descriptor = -1;
    tracker->raised = false;
    lock_release(&tracker->lock);
}

void tracker_add_drain(struct tracker *tracker, struct drain *drain) {
    lock_acquire(&tracker->lock);
    drain->next = tracker->drains;
    tracker->drains = drain;
    update_listening(tracker);
    lock_release(&tracker->lock);
}

void tracker_remove_drain(struct tracker *tracker, struct drain *drain) {
    lock_acquire(&tracker->lock);
    struct drain **link = &tracker->drains;
    while (*link != drain) {
        link = &(*link)->next;
    }
    *link = drain->next;
    update_listening(tracker);
    lock_release(&tracker->lock);
}

static moonq_code wait_for_change(struct tracker *tracker, int64_t until_ns) {
    if (tracker->stalled && until_ns == NEVER) {
        return MOONQ_UNAVAILABLE;
    }
    return condition_wait(&tracker->changed, &tracker->lock, until_ns) ? MOONQ_OK : MOONQ_TIMEOUT;
}

moonq_code tracker_await(struct tracker *tracker, struct drain *drain, size_t count, int64_t until_ns) {
    moonq_code code = os_monotonic_ns() < until_ns ? MOONQ_OK : MOONQ_TIMEOUT;
    lock_acquire(&tracker->lock);
    drain->awaited = count > 0 ? count : SIZE_MAX;
    while (!code && !drain->nudged && drain->finished < drain->awaited) {
        code = wait_for_change(tracker, until_ns);
    }
    drain->finished = 0;
    drain->awaited = 0;
    drain->nudged = false;
    lock_release(&tracker->lock);
    return code;
}

moonq_code tracker_refuse_endless_wait(moonq_error *error) {
    return error_set(error, MOONQ_UNAVAILABLE, "no worker can run jobs, so a wait without a timeout might never end");
}

moonq_code tracker_wait_until(struct tracker *tracker, bool (*holds)(const void *subject), const void *subject,
                              int64_t until_ns) {
    moonq_code code = MOONQ_OK;
    lock_acquire(&tracker->lock);
    while (!code && !holds(subject)) {
        code = wait_for_change(tracker, until_ns);
    }
    lock_release(&tracker->lock);
    return code;
}
