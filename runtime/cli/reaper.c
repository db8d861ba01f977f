/* The kernel hands an orphan to the main thread, whereas any other child belongs to the thread that started it. A main
 * thread that starts nothing and waits only for its own children therefore takes no status that a task is waiting for.
 */
#include "cli/reaper.h"

#include "cli/cli.h"
#include "cli/terminal.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

struct invocation {
    int (*command)(int count, char **words);
    int count;
    char **words;
};

static void *run_and_exit(void *argument) {
    const struct invocation *invocation = argument;
    exit(invocation->command(invocation->count, invocation->words));
}

static _Noreturn void reap_orphans(const sigset_t *child_signal) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (;;) {
        while (waitpid(-1, NULL, WNOHANG | __WNOTHREAD) > 0) {
        }
        sigwaitinfo(child_signal, NULL);
    }
}

int reaper_run(int (*command)(int count, char **words), int count, char **words) {
    /* Every thread inherits this mask. One that did not block the signal could take it and drop it. */
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    pthread_sigmask(SIG_BLOCK, &child_signal, NULL);
    struct invocation invocation = {command, count, words};
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, run_and_exit, &invocation);
    if (failure) {
        terminal_say("cannot start a thread: %s", strerror(failure));
        return STATUS_FAILED;
    }
    reap_orphans(&child_signal);
}
