#include "cli/terminal/time_format.h"

#include "base/calendar.h"
#include "moonq.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

int64_t wall_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * MOONQ_SECOND + now.tv_nsec;
}

struct time_text time_format_relative(int64_t time_ns, int64_t now_ns) {
    static const struct {
        int64_t seconds;
        char letter;
    } UNITS[] = {{SECONDS_PER_DAY, 'd'}, {SECONDS_PER_HOUR, 'h'}, {SECONDS_PER_MINUTE, 'm'}, {1, 's'}};
    int64_t seconds = imaxabs(time_ns - now_ns) / MOONQ_SECOND;
    size_t unit = 0;
    while (UNITS[unit].seconds > 1 && seconds < 2 * UNITS[unit].seconds) {
        unit++;
    }
    struct time_text result;
    snprintf(result.text, sizeof result.text, time_ns > now_ns ? "in %" PRId64 "%c" : "%" PRId64 "%c ago",
             (seconds + UNITS[unit].seconds / 2) / UNITS[unit].seconds, UNITS[unit].letter);
    return result;
}

struct time_text time_format_local(int64_t time_ns) {
    struct tm parts;
    struct time_text result = {""};
    strftime(result.text, sizeof result.text, "%Y-%m-%d %H:%M:%S %Z",
             localtime_r(&(time_t){time_ns / MOONQ_SECOND}, &parts));
    return result;
}
