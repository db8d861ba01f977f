/* Calls the host's code through the host's guard, which catches C++ exceptions. See moonq_guard in moonq.h. */
#ifndef MOONQ_BASE_GUARD_H
#define MOONQ_BASE_GUARD_H

#include "moonq.h"

/* For code that Lua has not called. `guard` may be NULL. */
static inline void guard_run(moonq_guard guard, moonq_guard_call call, moonq_guard_report report, void *data) {
    if (guard) {
        guard(call, report, data, false);
    } else {
        call(data);
    }
}

/* The text for a report's `message`, which may be NULL or empty. */
static inline const char *guard_message(const char *message) {
    return message && message[0] ? message : "a C++ exception without a message";
}

#endif
