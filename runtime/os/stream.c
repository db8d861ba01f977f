#include "os/stream.h"

#include "os/clock.h"
#include "os/platform.h"

#include <stdio_ext.h>
#include <unistd.h>

/* Bits of a FILE's flags. Programs have them compiled in, so glibc cannot change them. */
enum { UNBUFFERED = 0x2, LINE_BUFFERED = 0x200 };

/* ThreadSanitizer does not know the lock of a stream, so the functions that touch a FILE are hidden from it. */

/* flockfile goes on waiting through signals. */
static bool take_lock(FILE *stream, const volatile sig_atomic_t *must_stop) {
    enum { SPINS = 100, SHORTEST_PAUSE_NS = 10000, LONGEST_PAUSE_NS = 5000000 };
    struct timespec pause = {.tv_nsec = SHORTEST_PAUSE_NS};
    for (int spins = 0; ftrylockfile(stream) != 0;) {
        if (*must_stop) {
            return false;
        }
        if (spins < SPINS) {
            spins++;
            platform_relax();
        } else {
            nanosleep(&pause, NULL);
            pause.tv_nsec *= pause.tv_nsec < LONGEST_PAUSE_NS ? 2 : 1;
        }
    }
    return true;
}

/* Before glibc reads a stream that is not fully buffered, it takes the lock of stdout to flush a prompt. This flushes
 * the prompt only if that lock is free, and hides the two flags, which have no other effect on reading. */
static UNINSTRUMENTED int avoid_lock_of_stdout(FILE *stream) {
    /* A terminal would otherwise become line buffered during its first read. */
    if (stream == stdin && __fbufsize(stream) == 0 && isatty(fileno(stream))) {
        setvbuf(stream, NULL, _IOFBF, BUFSIZ);
        setvbuf(stream, NULL, _IOLBF, BUFSIZ);
    }
    int flags = stream->_flags & (UNBUFFERED | LINE_BUFFERED);
    if (flags != 0 && ftrylockfile(stdout) == 0) {
        if (__flbf(stdout)) {
            fflush(stdout);
        }
        funlockfile(stdout);
    }
    stream->_flags &= ~flags;
    return flags;
}

bool stream_lock(struct stream_use *use, FILE *stream, bool is_for_reading, const volatile sig_atomic_t *must_stop) {
    if (!take_lock(stream, must_stop)) {
        return false;
    }
    *use = (struct stream_use){stream, is_for_reading ? avoid_lock_of_stdout(stream) : 0};
    return true;
}

UNINSTRUMENTED void stream_unlock(struct stream_use *use) {
    if (use->is_cut) {
        use->stream->_fileno = use->descriptor;
    }
    if (use->hidden_flags != 0) {
        use->stream->_flags |= use->hidden_flags;
    }
    funlockfile(use->stream);
}

IN_SIGNAL_HANDLER void stream_cut(struct stream_use *use) {
    if (!use->is_cut) {
        use->is_cut = true;
        use->descriptor = use->stream->_fileno;
        use->stream->_fileno = -1;
    }
}

void stream_without_sigpipe(void (*body)(void *argument), void *argument) {
    sigset_t signals;
    sigset_t earlier;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, &earlier);
    body(argument);
    if (!sigismember(&earlier, SIGPIPE)) {
        while (sigtimedwait(&signals, NULL, &(struct timespec){0}) == SIGPIPE) {
        }
        pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    }
}
