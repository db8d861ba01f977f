#include "base/stoppable.h"

#include <stdlib.h>
#include <string.h>

enum { QUICK_TO_SORT = 1 << 16 };

stop_flag NEVER_STOPPED = 0;

moonq_code error_stopped(moonq_error *error) {
    return error_set(error, MOONQ_CLOSED, "the task was stopped");
}

bool stoppable_sort(void *items, size_t count, size_t item_size, int (*compare)(const void *, const void *),
                    stop_flag *stop) {
    size_t half = count / 2;
    char *copy = count > QUICK_TO_SORT ? malloc(half * item_size) : NULL;
    if (!copy) {
        qsort(items, count, item_size, compare);
        return !*stop;
    }
    char *target = items;
    char *right = target + half * item_size;
    const char *end = target + count * item_size;
    if (stoppable_sort(items, half, item_size, compare, stop) &&
        stoppable_sort(right, count - half, item_size, compare, stop)) {
        /* Merges the halves. Once the first has run out, the rest of the second is in place. */
        for (char *left = memcpy(copy, items, half * item_size); target < right; target += item_size) {
            char **source = right < end && !*stop && compare(right, left) < 0 ? &right : &left;
            memcpy(target, *source, item_size);
            *source += item_size;
        }
    }
    free(copy);
    return !*stop;
}
