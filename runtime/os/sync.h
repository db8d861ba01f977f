/* A lock, an event, a latch and a condition variable, all built on futexes. Each is ready for use when zeroed, and
 * needs no cleanup. Deadlines are in OS time (see os/clock.h). */
#ifndef MOONQ_OS_SYNC_H
#define MOONQ_OS_SYNC_H

#include "os/platform.h"

/* A mutex that is not recursive. Each job takes several locks, and a pthread mutex needs ten times as many instructions
 * when it is not contended. */
struct lock {
    _Atomic uint32_t state;
};

enum { LOCK_FREE, LOCK_HELD, LOCK_AWAITED };

/* The contended path of lock_acquire: spins briefly, then sleeps. */
void lock_acquire_slow(struct lock *lock);

static inline bool lock_try(struct lock *lock) {
    uint32_t expected = LOCK_FREE;
    return atomic_compare_exchange_strong(&lock->state, &expected, LOCK_HELD);
}

static inline void lock_acquire(struct lock *lock) {
    if (!lock_try(lock)) {
        lock_acquire_slow(lock);
    }
}

static inline void lock_release(struct lock *lock) {
    if (atomic_exchange(&lock->state, LOCK_FREE) == LOCK_AWAITED) {
        platform_wake(&lock->state, 1);
    }
}

/* An auto-reset event. Setting it stores one token, and one waiter takes that token. Setting it while the token is
 * there costs one read, so a busy producer makes no system call. A waiter must check for work after each wait: several
 * sets can leave a single token. */
struct event {
    _Atomic uint32_t word; /* the lowest bit is the token, and the other bits count the rounds */
    _Atomic uint32_t sleepers;
};

enum { EVENT_TOKEN = 1 };

/* The slow path of event_set. */
void event_set_slow(struct event *event);

static inline void event_set(struct event *event) {
    if (!(atomic_load(&event->word) & EVENT_TOKEN)) {
        event_set_slow(event);
    }
}

/* Waits for the token and takes it. Returns false if `until_ns` came first. */
bool event_wait(struct event *event, int64_t until_ns);

/* Rounds let one call wake every waiter. A waiter reads event_round, checks its condition, and then calls
 * event_wait_in_round, which returns once it has taken the token or event_end_round has ended that round. */
uint32_t event_round(const struct event *event);
void event_wait_in_round(struct event *event, uint32_t round);
void event_end_round(struct event *event);

/* A one-shot signal for one waiter, which may free the latch as soon as latch_wait returns. */
struct latch {
    _Atomic uint32_t state;
};

void latch_open(struct latch *latch);
void latch_wait(struct latch *latch);

/* A condition variable. */
struct condition {
    _Atomic uint32_t changes;
    uint32_t sleepers; /* under the lock */
};

/* The caller must hold the lock for both calls. A wait may end spuriously, and returns false if `until_ns` has passed.
 */
bool condition_wait(struct condition *condition, struct lock *lock, int64_t until_ns);
void condition_broadcast(struct condition *condition);

#endif
