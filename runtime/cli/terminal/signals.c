#include "cli/terminal/signals.h"

#include "cli/terminal/terminal.h"
#include "os/platform.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum { EXIT_AT_SIGNAL_COUNT = 3 };

static int wakeup;
static atomic_int count;
static atomic_int first;
static atomic_bool hangup;

static void do_nothing(int signal_number) {
    (void)signal_number;
}

static void wake_poller(void) {
    int saved = errno;
    platform_wakeup_signal(wakeup);
    errno = saved;
}

static void note_hangup(int signal_number) {
    (void)signal_number;
    atomic_store(&hangup, true);
    wake_poller();
}

static void note_stop_signal(int signal_number) {
    int none = 0;
    atomic_compare_exchange_strong(&first, &none, signal_number);
    if (atomic_fetch_add(&count, 1) + 1 >= EXIT_AT_SIGNAL_COUNT) {
        _exit(STATUS_SIGNAL + signal_number);
    }
    wake_poller();
}

static bool handle(int signal_number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    return sigaction(signal_number, &action, NULL) == 0;
}

/* Programs that tasks start would inherit SIG_IGN, but not a handler. */
void signals_survive_broken_pipes(void) {
    handle(SIGPIPE, do_nothing);
}

int signals_watch(void) {
    wakeup = platform_wakeup_open();
    return wakeup >= 0 && handle(SIGINT, note_stop_signal) && handle(SIGTERM, note_stop_signal) ? wakeup : -1;
}

void signals_watch_hangups(void) {
    handle(SIGHUP, note_hangup);
}

/* Under nohup, SIGHUP is ignored, and must stay so. */
void signals_stop_at_hangup(void) {
    struct sigaction current;
    if (sigaction(SIGHUP, NULL, &current) == 0 && current.sa_handler != SIG_IGN) {
        handle(SIGHUP, note_stop_signal);
    }
}

bool signals_take_hangup(void) {
    return atomic_exchange(&hangup, false);
}

void signals_acknowledge(void) {
    platform_wakeup_clear(wakeup);
}

int signals_count(void) {
    return atomic_load(&count);
}

int signals_first(void) {
    return atomic_load(&first);
}
