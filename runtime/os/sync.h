/* Locks, and ways for one thread to wake another. Each is ready for use when zeroed. Times are real steady time. */
#ifndef MOONQ_OS_SYNC_H
#define MOONQ_OS_SYNC_H

#include "os/platform.h"

/* Each job takes several locks, and a pthread mutex spends ten times the instructions on one that is free. */
struct lock {
    _Atomic uint32_t state;
};

enum { LOCK_FREE, LOCK_HELD, LOCK_AWAITED };

void lock_await(struct lock *lock);

static inline bool lock_try(struct lock *lock) {
    uint32_t expected = LOCK_FREE;
    return atomic_compare_exchange_strong(&lock->state, &expected, LOCK_HELD);
}

static inline void lock_acquire(struct lock *lock) {
    if (!lock_try(lock)) {
        lock_await(lock);
    }
}

static inline void lock_release(struct lock *lock) {
    if (atomic_exchange(&lock->state, LOCK_FREE) == LOCK_AWAITED) {
        platform_wake(&lock->state, 1);
    }
}

/* A token that one waiter takes. Setting it while it is set costs one read, so a busy producer makes no system
 * call. A waiter must look for its work after the wait, never before it alone. */
struct event {
    _Atomic uint32_t word; /* the token in its lowest bit, and above that the round */
    _Atomic uint32_t sleepers;
};

enum { EVENT_TOKEN = 1 };

void event_raise(struct event *event);

static inline void event_set(struct event *event) {
    if (!(atomic_load(&event->word) & EVENT_TOKEN)) {
        event_raise(event);
    }
}

/* Takes the token. Returns false if `until_ns` came first. */
bool event_wait(struct event *event, int64_t until_ns);

/* For news that concerns every waiter. Each reads the round, looks for such news, and then waits until it has taken
 * the token or that round has ended. */
uint32_t event_round(const struct event *event);
void event_wait_in_round(struct event *event, uint32_t round);
void event_end_round(struct event *event);

/* Opens once, for one waiter, who may free it as soon as the wait returns. */
struct latch {
    _Atomic uint32_t state;
};

void latch_open(struct latch *latch);
void latch_wait(struct latch *latch);

struct condition {
    _Atomic uint32_t changes;
    uint32_t sleepers; /* under the lock */
};

/* The caller holds the lock for both. A wait may end for no reason, and returns false if `until_ns` has passed. */
bool condition_wait(struct condition *condition, struct lock *lock, int64_t until_ns);
void condition_broadcast(struct condition *condition);

#endif
