#include "os/wait_context.h"

#include "base/units.h"
#include "os/clock.h"
#include "os/platform.h"

#include <limits.h>

moonq_code wait_context_begin(struct wait_context *wait_context, moonq_error *error) {
    wait_context->until_ns = time_after(os_monotonic_ns(), wait_context->timeout_ns);
    return wait_context->must_stop(wait_context->context) ? error_set(error, MOONQ_CLOSED, "the attempt must stop")
                                                          : MOONQ_OK;
}

moonq_code wait_context_check(const struct wait_context *wait_context, bool was_woken, moonq_error *error) {
    if (was_woken) {
        platform_wakeup_clear(wait_context->wakeup);
    }
    if (was_woken && wait_context->must_stop(wait_context->context)) {
        return error_set(error, MOONQ_CLOSED, "the attempt must stop");
    }
    if (wait_context->until_ns != NEVER && os_monotonic_ns() >= wait_context->until_ns) {
        return error_set(error, MOONQ_TIMEOUT, "it did not end within its timeout of %s",
                         duration_format(wait_context->timeout_ns).text);
    }
    return MOONQ_OK;
}

int milliseconds_until(int64_t os_ns) {
    int64_t milliseconds = (os_ns - os_monotonic_ns() - 1) / MOONQ_MILLISECOND + 1;
    return (int)max_i64(0, min_i64(milliseconds, INT_MAX));
}
