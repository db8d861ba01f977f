/* Splits a stream of JSON into its values, however they are laid out, and an array of jobs into those jobs.
 *
 * A value must end its last line. An invalid value is emitted like any other, so that the parser can say what is
 * wrong with it. The splitter then looks for the next value on an unindented line: one that is indented no deeper
 * than the invalid value, nor than the last valid one. */
#ifndef MOONQ_CLI_INPUT_SPLITTER_H
#define MOONQ_CLI_INPUT_SPLITTER_H

#include "cli/input/syntax.h"

struct line;
struct lines;

/* The first unindented line that seemed to continue a value. If the value turns out to have been cut short before
 * that line, reading restarts there. */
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

    /* Of the value or job that is being buffered: */
    size_t total_indentation;
    bool is_rejected; /* it has been emitted as bad, so the rest of it is not buffered */
    struct restart restart;
};

/* lines_next for JSON. */
bool splitter_next(struct lines *lines, struct line *value);

#endif
