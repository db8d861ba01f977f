#include "base/lifeline.h"

#include "base/sync.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <unistd.h>

/* A lifeline has two descriptors, so released ones hold at most a quarter of all that the process may have. */
enum { MOST_RELEASED = 1024, DESCRIPTORS_PER_RELEASED = 8 };

struct lifeline {
    LIST_ENTRY(lifeline) link;
    int ends[2];
    pid_t released_group; /* 0 until it is released */
};

static struct lock lock;
static LIST_HEAD(, lifeline) lifelines; /* under `lock` */

static void close_ends(struct lifeline *lifeline) {
    for (int i = 0; i < 2; i++) {
        if (lifeline->ends[i] >= 0) {
            close(lifeline->ends[i]);
        }
        lifeline->ends[i] = -1;
    }
}

static void before_fork(void) {
    lock_acquire(&lock);
}

static void after_fork(void) {
    lock_release(&lock);
}

/* The copies in a fork of the host would keep the pipes open, and so the groups alive, after the host's own end. */
static void after_fork_in_child(void) {
    struct lifeline *lifeline;
    LIST_FOREACH(lifeline, &lifelines, link) {
        close_ends(lifeline);
    }
    lock_release(&lock);
}

static void watch_for_forks(void) {
    /* If this finds no memory, groups live as long as the host's forks do. */
    (void)pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

struct lifeline *lifeline_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_forks);
    struct lifeline *lifeline = calloc(1, sizeof *lifeline);
    if (!lifeline) {
        return NULL;
    }
    lock_acquire(&lock);
    int failure = pipe2(lifeline->ends, O_CLOEXEC) == 0 ? 0 : errno;
    if (!failure) {
        LIST_INSERT_HEAD(&lifelines, lifeline, link);
    }
    lock_release(&lock);
    if (failure) {
        free(lifeline);
        errno = failure;
        return NULL;
    }
    return lifeline;
}

/* The end that closes first sets off the other, and a dying process closes its descriptors in no promised order. */
UNINSTRUMENTED bool lifeline_attach(const struct lifeline *lifeline, pid_t group) {
    for (int i = 0; i < 2; i++) {
        int end = lifeline->ends[i];
        if (fcntl(end, F_SETOWN, -group) != 0 || fcntl(end, F_SETSIG, SIGKILL) != 0 ||
            fcntl(end, F_SETFL, O_ASYNC) != 0) {
            return false;
        }
    }
    return true;
}

/* The kernel knows the group itself and not its number, so this can never kill a later group with the same id. */
static void discard(struct lifeline *lifeline) {
    LIST_REMOVE(lifeline, link);
    close_ends(lifeline);
    free(lifeline);
}

void lifeline_close(struct lifeline *lifeline) {
    lock_acquire(&lock);
    discard(lifeline);
    lock_release(&lock);
}

/* Returns how many released lifelines remain. */
static size_t discard_empty(void) {
    size_t remaining = 0;
    struct lifeline *next;
    for (struct lifeline *lifeline = LIST_FIRST(&lifelines); lifeline; lifeline = next) {
        next = LIST_NEXT(lifeline, link);
        if (lifeline->released_group != 0 && kill(-lifeline->released_group, 0) != 0) {
            discard(lifeline);
        } else {
            remaining += lifeline->released_group != 0;
        }
    }
    return remaining;
}

static bool may_keep(size_t count) {
    struct rlimit limit;
    return count <= MOST_RELEASED && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           count * DESCRIPTORS_PER_RELEASED <= limit.rlim_cur;
}

void lifeline_release(struct lifeline *lifeline, pid_t group) {
    lock_acquire(&lock);
    size_t kept = discard_empty();
    if (kill(-group, 0) != 0) {
        discard(lifeline);
    } else if (may_keep(kept + 1)) {
        lifeline->released_group = group;
    } else {
        (void)lifeline_attach(lifeline, 0);
        discard(lifeline);
    }
    lock_release(&lock);
}
