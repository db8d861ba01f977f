/* The cancellation and the timeout of a blocking call that a task makes, such as an HTTP request or a subprocess. The
 * blocking code polls `wakeup` along with its own descriptors, and calls wait_context_check after each poll. */
#ifndef MOONQ_OS_WAIT_CONTEXT_H
#define MOONQ_OS_WAIT_CONTEXT_H

#include "base/error.h"

struct wait_context {
    int wakeup; /* see platform_wakeup_open; signalled when the answer of `must_stop` may have changed */
    bool (*must_stop)(void *context);
    void *context;
    int64_t timeout_ns; /* NEVER: none */
    int64_t until_ns;   /* set by wait_context_begin, in OS time */
};

/* Both return MOONQ_CLOSED if the wait must stop, and the check returns MOONQ_TIMEOUT once the timeout has passed.
 * `must_stop` may be slow, so the check calls it only if `was_woken`: the poll ended because of `wakeup` or a signal.
 */
moonq_code wait_context_begin(struct wait_context *wait_context, moonq_error *error);
moonq_code wait_context_check(const struct wait_context *wait_context, bool was_woken, moonq_error *error);

/* The time until the OS time `os_ns`, as a timeout for poll: rounded up, and never negative. */
int milliseconds_until(int64_t os_ns);

#endif
