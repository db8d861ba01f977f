/* Where a job begins in the input: its line, and its place among the jobs that begin on that line, as those of an
 * array can. Both are packed into one number that sorts in the order of the input. 0 stands for the command line. */
#ifndef MOONQ_CLI_OPTIONS_POSITION_H
#define MOONQ_CLI_OPTIONS_POSITION_H

#include <inttypes.h>
#include <stdio.h>

enum { POSITION_PLACE_BITS = 28 };

/* The position of the line's first job. Each further job of the line adds 1. */
static inline uint64_t position_of_line(uint64_t line) {
    return line << POSITION_PLACE_BITS;
}

static inline uint64_t position_line(uint64_t position) {
    return position >> POSITION_PLACE_BITS;
}

/* Counted from 1. */
static inline uint64_t position_place(uint64_t position) {
    return position - position_of_line(position_line(position)) + 1;
}

struct position_text {
    char text[48];
};

/* "12" for the first job of line 12, and "12:3" for its third. */
static inline struct position_text position_format(uint64_t position) {
    struct position_text result;
    if (position_place(position) == 1) {
        snprintf(result.text, sizeof result.text, "%" PRIu64, position_line(position));
    } else {
        snprintf(result.text, sizeof result.text, "%" PRIu64 ":%" PRIu64, position_line(position),
                 position_place(position));
    }
    return result;
}

#endif
