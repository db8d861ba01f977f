/* Long work, such as a large batch, purge or cascade, lets go of the lock now and then, so that workers and plain
 * enqueues go on. Only one thread can be in the middle of such work. While it is on a break, others leave alone what it
 * relies on: the dependants of ended jobs wait for it, and so does whatever could tie, cancel or delete a job. */
#include "store/memory/state.h"

static const int64_t WORKING_NS = 10 * MOONQ_MILLISECOND;
/* The lock is not fair, so the others need time to wake up. */
static const int64_t BREAK_NS = MOONQ_MILLISECOND / 2;

static void rest(void *unused) {
    (void)unused;
    platform_sleep(BREAK_NS);
}

static void without_lock(struct memory_store *store, void (*work)(void *data), void *data) {
    lock_release(&store->lock);
    work(data);
    lock_acquire(&store->lock);
    store->now = clock_now(store->clock);
}

void break_for(struct memory_store *store, void (*work)(void *data), void *data) {
    size_t work_done = store->work_done;
    store->is_on_break = true;
    without_lock(store, work, data);
    store->is_on_break = false;
    store->work_done = work_done;
    store->next_break_ns = os_monotonic_ns() + WORKING_NS;
}

void break_if_due(struct memory_store *store) {
    if (++store->work_done % MOST_WITHOUT_BREAK != 0) {
        return;
    }
    if (store->work_done == MOST_WITHOUT_BREAK) {
        store->next_break_ns = os_monotonic_ns() + WORKING_NS;
    } else if (os_monotonic_ns() >= store->next_break_ns) {
        break_for(store, rest, NULL);
    }
}

void await_long_work(struct memory_store *store) {
    while (store->is_on_break) {
        without_lock(store, rest, NULL);
    }
    store->work_done = 0;
}
