#include "os/kill_pipe.h"

#include "os/sync.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <unistd.h>

/* A kill pipe has two descriptors, so released pipes hold at most a quarter of the process's descriptor limit. */
enum { MOST_RELEASED = 1024, DESCRIPTORS_PER_RELEASED = 8 };

struct kill_pipe {
    LIST_ENTRY(kill_pipe) link;
    int ends[2];
    pid_t released_group; /* 0 until it is released */
};

static struct lock lock;
static LIST_HEAD(, kill_pipe) kill_pipes; /* under `lock` */

static void close_ends(struct kill_pipe *kill_pipe) {
    for (int i = 0; i < 2; i++) {
        if (kill_pipe->ends[i] >= 0) {
            close(kill_pipe->ends[i]);
        }
        kill_pipe->ends[i] = -1;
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
    struct kill_pipe *kill_pipe;
    LIST_FOREACH(kill_pipe, &kill_pipes, link) {
        close_ends(kill_pipe);
    }
    lock_release(&lock);
}

static void watch_for_forks(void) {
    /* If this finds no memory, groups live as long as the host's forks do. */
    (void)pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

struct kill_pipe *kill_pipe_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_forks);
    struct kill_pipe *kill_pipe = calloc(1, sizeof *kill_pipe);
    if (!kill_pipe) {
        return NULL;
    }
    lock_acquire(&lock);
    int failure = pipe2(kill_pipe->ends, O_CLOEXEC) == 0 ? 0 : errno;
    if (!failure) {
        LIST_INSERT_HEAD(&kill_pipes, kill_pipe, link);
    }
    lock_release(&lock);
    if (failure) {
        free(kill_pipe);
        errno = failure;
        return NULL;
    }
    return kill_pipe;
}

/* Both ends are armed: closing one end signals through the other, and a dying process closes them in no fixed order. */
UNINSTRUMENTED bool kill_pipe_attach(const struct kill_pipe *kill_pipe, pid_t group) {
    for (int i = 0; i < 2; i++) {
        int end = kill_pipe->ends[i];
        if (fcntl(end, F_SETOWN, -group) != 0 || fcntl(end, F_SETSIG, SIGKILL) != 0 ||
            fcntl(end, F_SETFL, O_ASYNC) != 0) {
            return false;
        }
    }
    return true;
}

/* The kernel knows the group itself and not its number, so this can never kill a later group with the same id. */
static void discard(struct kill_pipe *kill_pipe) {
    LIST_REMOVE(kill_pipe, link);
    close_ends(kill_pipe);
    free(kill_pipe);
}

void kill_pipe_close(struct kill_pipe *kill_pipe) {
    lock_acquire(&lock);
    discard(kill_pipe);
    lock_release(&lock);
}

/* Returns how many released kill pipes remain. */
static size_t discard_empty(void) {
    size_t remaining = 0;
    struct kill_pipe *next;
    for (struct kill_pipe *kill_pipe = LIST_FIRST(&kill_pipes); kill_pipe; kill_pipe = next) {
        next = LIST_NEXT(kill_pipe, link);
        if (kill_pipe->released_group != 0 && kill(-kill_pipe->released_group, 0) != 0) {
            discard(kill_pipe);
        } else {
            remaining += kill_pipe->released_group != 0;
        }
    }
    return remaining;
}

static bool may_keep(size_t count) {
    struct rlimit limit;
    return count <= MOST_RELEASED && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           count * DESCRIPTORS_PER_RELEASED <= limit.rlim_cur;
}

void kill_pipe_release(struct kill_pipe *kill_pipe, pid_t group) {
    lock_acquire(&lock);
    size_t kept = discard_empty();
    if (kill(-group, 0) != 0) {
        discard(kill_pipe);
    } else if (may_keep(kept + 1)) {
        kill_pipe->released_group = group;
    } else {
        (void)kill_pipe_attach(kill_pipe, 0);
        discard(kill_pipe);
    }
    lock_release(&lock);
}
