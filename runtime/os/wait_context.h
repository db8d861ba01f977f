/* A wait on descriptors that must end when someone else says so, or at a time. */
#ifndef MOONQ_OS_WAIT_CONTEXT_H
#define MOONQ_OS_WAIT_CONTEXT_H

#include "base/error.h"

struct wait_context {
    int wakeup; /* a flag descriptor, raised when `must_stop` may have changed its answer */
    bool (*must_stop)(void *context);
    void *context;
    int64_t timeout_ns; /* NEVER: none */
    int64_t until_ns;   /* set by wait_context_begin, in real steady time */
};

/* These give MOONQ_CLOSED if the wait must stop, and MOONQ_TIMEOUT if its time is up. Asking `must_stop` may be slow,
 * so it is left out unless the wait was `disturbed`: by the bell or by a signal. */
moonq_code wait_context_begin(struct wait_context *wait_context, moonq_error *error);
moonq_code wait_context_check(const struct wait_context *wait_context, bool disturbed, moonq_error *error);

/* The time until then as a timeout for poll: rounded up, and never negative. */
int milliseconds_until(int64_t os_ns);

#endif
