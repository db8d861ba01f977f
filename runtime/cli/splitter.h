/* Splits JSON text into its values, however they are laid out, and an array of jobs into those jobs.
 *
 * A value must end its last line. One that is bad is given out like any other, for the parser to say why, and the next
 * is looked for on an unindented line. Unindented means no deeper than it, nor than the last good value. */
#ifndef MOONQ_CLI_SPLITTER_H
#define MOONQ_CLI_SPLITTER_H

#include "cli/syntax.h"

struct line;
struct lines;

/* The first unindented line that went on with a value. If the value turns out to have been cut short before that line,
 * reading goes back there. */
struct restart {
    size_t offset; /* from the start of the value; 0 while there is no such line */
    uint64_t newlines;
    size_t indentation;
    size_t depth;
};

/* Zeroed, it is at the start of the input. */
struct splitter {
    enum {
        BETWEEN_VALUES,
        IN_VALUE,
        BETWEEN_JOBS, /* of an array */
        IN_JOB,
        SKIPPING /* the lines that belong to a bad value */
    } phase;
    struct syntax syntax;
    uint64_t newlines;  /* that have been read */
    size_t indentation; /* of the current line */
    bool is_past_indentation;
    size_t margin; /* the least indentation of the last good value and of those begun since */

    /* Of the outermost value: */
    uint64_t newlines_before;
    size_t first_indentation;

    /* Of the value or job that is being gathered: */
    size_t total_indentation;
    bool is_rejected; /* already, so the rest of it is not kept */
    struct restart restart;
};

/* lines_next for JSON. */
bool splitter_next(struct lines *lines, struct line *value);

/* Whether it has something to give out at the end of the input, even with no byte left. */
static inline bool splitter_is_in_array(const struct splitter *splitter) {
    return splitter->phase == BETWEEN_JOBS;
}

#endif
