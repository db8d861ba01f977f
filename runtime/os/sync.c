#include "os/sync.h"

#include "os/clock.h"

#include <limits.h>

enum { LATCH_CLOSED, LATCH_AWAITED, LATCH_OPEN };

/* Most locks are held for far less time than it takes to sleep and wake. */
enum { SPINS_BEFORE_SLEEP = 50 };

void lock_acquire_slow(struct lock *lock) {
    for (int spins = 0; spins < SPINS_BEFORE_SLEEP; spins++) {
        platform_relax();
        if (atomic_load_explicit(&lock->state, memory_order_relaxed) == LOCK_FREE && lock_try(lock)) {
            return;
        }
    }
    while (atomic_exchange(&lock->state, LOCK_AWAITED) != LOCK_FREE) {
        platform_wait(&lock->state, LOCK_AWAITED, NEVER);
    }
}

void event_set_slow(struct event *event) {
    if (!(atomic_fetch_or(&event->word, EVENT_TOKEN) & EVENT_TOKEN) && atomic_load(&event->sleepers) > 0) {
        platform_wake(&event->word, 1);
    }
}

uint32_t event_round(const struct event *event) {
    return atomic_load(&event->word) & ~(uint32_t)EVENT_TOKEN;
}

static bool await_token_or_round(struct event *event, uint32_t round, int64_t until_ns) {
    while (atomic_fetch_and(&event->word, ~(uint32_t)EVENT_TOKEN) == round) {
        if (until_ns != NEVER && os_monotonic_ns() >= until_ns) {
            return false;
        }
        atomic_fetch_add(&event->sleepers, 1);
        platform_wait(&event->word, round, until_ns);
        atomic_fetch_sub(&event->sleepers, 1);
    }
    return true;
}

bool event_wait(struct event *event, int64_t until_ns) {
    return await_token_or_round(event, event_round(event), until_ns);
}

void event_wait_in_round(struct event *event, uint32_t round) {
    await_token_or_round(event, round, NEVER);
}

void event_end_round(struct event *event) {
    atomic_fetch_add(&event->word, 2 * EVENT_TOKEN);
    platform_wake(&event->word, INT_MAX);
}

void latch_open(struct latch *latch) {
    if (atomic_exchange(&latch->state, LATCH_OPEN) == LATCH_AWAITED) {
        platform_wake(&latch->state, 1);
    }
}

void latch_wait(struct latch *latch) {
    while (atomic_load(&latch->state) != LATCH_OPEN) {
        uint32_t closed = LATCH_CLOSED;
        atomic_compare_exchange_strong(&latch->state, &closed, LATCH_AWAITED);
        platform_wait(&latch->state, LATCH_AWAITED, NEVER);
    }
}

bool condition_wait(struct condition *condition, struct lock *lock, int64_t until_ns) {
    uint32_t changes = atomic_load(&condition->changes);
    condition->sleepers++;
    lock_release(lock);
    platform_wait(&condition->changes, changes, until_ns);
    lock_acquire(lock);
    condition->sleepers--;
    return until_ns == NEVER || os_monotonic_ns() < until_ns;
}

void condition_broadcast(struct condition *condition) {
    if (condition->sleepers > 0) {
        atomic_fetch_add(&condition->changes, 1);
        platform_wake(&condition->changes, INT_MAX);
    }
}
