/* Makes a call on a stdio stream interruptible, where EINTR is not enough. It depends on glibc's FILE. */
#ifndef MOONQ_OS_STREAM_H
#define MOONQ_OS_STREAM_H

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>

/* One thread's use of a stream, from stream_lock to stream_unlock. */
struct stream_use {
    FILE *stream;
    int hidden_flags;
    volatile sig_atomic_t is_cut;
    volatile int descriptor;  /* of a stream that is cut */
    struct stream_use *outer; /* for the caller: a finalizer may use a stream during the use of another */
};

/* Takes the stream's lock, which another thread may hold for as long as its own call blocks. Gives up and returns false
 * once `*must_stop` is set. The stream must stay open until stream_unlock. */
bool stream_lock(struct stream_use *use, FILE *stream, bool is_for_reading, const volatile sig_atomic_t *must_stop);
void stream_unlock(struct stream_use *use);

/* Makes the stream's reads and writes fail until stream_unlock. This ends a call that never blocks, such as a search
 * for a newline in /dev/zero. For a signal handler on the thread that holds the lock. */
void stream_cut(struct stream_use *use);

/* Calls `body`. On this thread, a write to a pipe without a reader meanwhile fails and raises no SIGPIPE. */
void stream_without_sigpipe(void (*body)(void *argument), void *argument);

#endif
