/* Formats times for people to read. */
#ifndef MOONQ_CLI_TERMINAL_TIME_FORMAT_H
#define MOONQ_CLI_TERMINAL_TIME_FORMAT_H

#include <stdint.h>

struct time_text {
    char text[96];
};

int64_t wall_time_ns(void);

/* "3m ago" or "in 2h", in the largest unit of which there are at least two. */
struct time_text time_format_relative(int64_t time_ns, int64_t now_ns);
/* In the user's time zone. */
struct time_text time_format_local(int64_t time_ns);

#endif
