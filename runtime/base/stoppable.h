/* Lets a signal handler end a long computation early. */
#ifndef MOONQ_BASE_STOPPABLE_H
#define MOONQ_BASE_STOPPABLE_H

#include "base/error.h"

#include <signal.h>

/* The computation reads this often, and gives up once it is not 0. */
typedef const volatile sig_atomic_t stop_flag;

/* For a computation that nothing stops. */
extern stop_flag NEVER_STOPPED;

/* The failure of a computation that has given up. */
moonq_code error_stopped(moonq_error *error);

/* Like qsort, but returns false if it was stopped. The items are then in any order. */
bool stoppable_sort(void *items, size_t count, size_t item_size, int (*compare)(const void *, const void *),
                    stop_flag *stop);

#endif
