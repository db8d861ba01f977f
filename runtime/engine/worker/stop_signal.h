/* The signal by which the watchdog interrupts a worker's code. All runtimes in the process share its handler. */
#ifndef MOONQ_ENGINE_WORKER_STOP_SIGNAL_H
#define MOONQ_ENGINE_WORKER_STOP_SIGNAL_H

#include "engine/executor/executor.h"

/* Installs the handler, unless it is in place. It stays for good, and passes on every signal that is not moonq's. */
moonq_code stop_signal_install(int signal_number, moonq_error *error);
/* Installs another handler with the same flags, for a process without a watchdog. Returns 0 or an errno. */
int stop_signal_set_handler(int signal_number, void (*handler)(int, siginfo_t *, void *));

/* Says which attempt the signal acts on when it reaches the calling thread. NULL means none. */
void stop_signal_set_attempt(struct attempt *attempt);
/* Lets the calling thread receive the signal, and takes delivery of any that is on its way. */
void stop_signal_unblock(int signal_number);
void stop_signal_send(pthread_t thread, int signal_number);

/* Makes a timer for the calling thread. When it fires, that thread's attempt has timed out, and its code is stopped by
 * force at once. Returns 0 or an errno. */
int stop_signal_open_timer(timer_t *timer, int signal_number);

#endif
