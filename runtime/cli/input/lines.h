/* Reads plain lines or JSON values from a descriptor in bounded memory, without ever blocking on its own. */
#ifndef MOONQ_CLI_INPUT_LINES_H
#define MOONQ_CLI_INPUT_LINES_H

#include "base/buffer.h"
#include "cli/input/splitter.h"
#include "cli/terminal/terminal.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { BYTE_ORDER_MARK_SIZE = sizeof BYTE_ORDER_MARK - 1 };

enum lines_format {
    LINES_OF_TEXT,
    LINES_OF_PAYLOADS, /* JSON values, each on as many lines as it likes */
    LINES_OF_JOBS      /* JSON values too, but an array stands for its items */
};

/* Set the first four, and leave the rest zero. */
struct lines {
    int descriptor;
    enum lines_format format;
    size_t limit;            /* on the length of a line or value */
    uint64_t first_position; /* earlier lines are read and skipped */
    struct buffer buffer;
    size_t start;   /* offset of the current line or value, which is still being read */
    size_t scanned; /* the current one does not end before this offset */
    bool overlong;  /* the start of the plain line has been thrown away */
    bool at_end;
    struct splitter splitter;
    uint64_t position;      /* of the current one, or else of the last one returned */
    uint64_t next_position; /* after all that have been returned, and no later than the rest */
    uint64_t count;         /* of the lines or values returned */
    uint64_t bytes_read;
    uint64_t bytes_consumed; /* by those returned or skipped */
};

/* A plain line without its line ending, or a JSON value. The text lasts until the next lines_fill. */
struct line {
    uint64_t position;
    const char *text;
    size_t size;
    bool too_long;
    bool is_in_array;
    bool ends_array;     /* it is malformed, so the rest of its array is passed over */
    const char *problem; /* a mistake in the layout of the input, or NULL */
};

/* Reads once; call it when the descriptor is readable. On failure, prints a message and returns the exit status. */
enum status lines_fill(struct lines *lines);

/* Gives the next value, or the next line that is not blank. Returns false if the buffer holds no whole one. */
bool lines_next(struct lines *lines, struct line *line);

/* An array of jobs that is still open has a problem to report, even with no byte left. */
static inline bool lines_are_exhausted(const struct lines *lines) {
    return lines->at_end && lines->start == lines->buffer.size && !lines->overlong &&
           lines->splitter.phase != BETWEEN_JOBS;
}

/* Where reading would go on, or 0 if the input is exhausted. */
uint64_t lines_unread_position(const struct lines *lines);

void lines_close(struct lines *lines);

#endif
