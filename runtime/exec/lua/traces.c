#include "exec/lua/traces.h"

#include "os/platform.h"

#include <stdlib.h>
#include <string.h>

static void set_changing(struct traces *traces, bool changing) {
    atomic_signal_fence(memory_order_seq_cst);
    traces->changing = changing;
    atomic_signal_fence(memory_order_seq_cst);
}

static bool reserve(struct traces *traces, size_t number) {
    if (number < traces->count) {
        return true;
    }
    size_t count = number * 2 + 1;
    struct code_range *ranges = reallocarray(traces->ranges, count, sizeof *ranges);
    if (!ranges) {
        return false;
    }
    memset(ranges + traces->count, 0, (count - traces->count) * sizeof *ranges);
    traces->ranges = ranges;
    traces->count = count;
    return true;
}

void traces_add(struct traces *traces, size_t number, struct code_range range) {
    set_changing(traces, true);
    if (reserve(traces, number)) {
        traces->ranges[number] = range;
    }
    set_changing(traces, false);
}

void traces_clear(struct traces *traces) {
    set_changing(traces, true);
    free(traces->ranges);
    traces->ranges = NULL;
    traces->count = 0;
    set_changing(traces, false);
}

IN_SIGNAL_HANDLER size_t traces_find(const struct traces *traces, uintptr_t address) {
    for (size_t number = 1; !traces->changing && number < traces->count; number++) {
        if (address - traces->ranges[number].start < traces->ranges[number].size) {
            return number;
        }
    }
    return 0;
}
