/* Each function here that takes `value` returns whether it has filled it. */
#include "cli/input/splitter.h"

#include "cli/input/lines.h"
#include "cli/options/position.h"

#include <string.h>

/* Indentation does not count against the limit on a value, but it too must fit in memory. */
enum { INDENTED_TO_LIMIT_RATIO = 8 };

static bool is_buffering(const struct splitter *splitter) {
    return (splitter->phase == IN_VALUE || splitter->phase == IN_JOB) && !splitter->is_rejected;
}

static bool is_inside_value(const struct splitter *splitter) {
    return splitter->phase != BETWEEN_VALUES && splitter->phase != SKIPPING;
}

/* ---- Emitting ---- */

static void begin_buffering(struct lines *lines) {
    struct splitter *splitter = &lines->splitter;
    uint64_t position = position_of_line(splitter->newlines + 1);
    lines->position = position > lines->next_position ? position : lines->next_position;
    lines->start = lines->scanned;
    splitter->total_indentation = 0;
    splitter->is_rejected = false;
    splitter->restart = (struct restart){0};
}

static bool is_too_long(const struct lines *lines) {
    size_t size = lines->scanned - lines->start;
    return size > lines->limit + lines->splitter.total_indentation || size / INDENTED_TO_LIMIT_RATIO > lines->limit;
}

static bool emit_value(const struct lines *lines, struct line *value) {
    *value = (struct line){lines->position, lines->buffer.data + lines->start, lines->scanned - lines->start,
                           .too_long = is_too_long(lines), .is_in_array = lines->splitter.phase == IN_JOB};
    return true;
}

/* A mistake between the jobs of an array gets the position after the last of them. */
static bool emit_problem(const struct lines *lines, const char *problem, struct line *value) {
    uint64_t position = position_of_line(lines->splitter.newlines_before + 1);
    *value = (struct line){position > lines->next_position ? position : lines->next_position, "", .problem = problem};
    return true;
}

static bool reject_if_too_long(struct lines *lines, struct line *value) {
    if (!is_buffering(&lines->splitter) || !is_too_long(lines)) {
        return false;
    }
    lines->splitter.is_rejected = true;
    return emit_value(lines, value);
}

/* ---- The end of a value ---- */

/* Whether the restart line began a new value. A comma, colon or bracket that joins that line to the current value
 * shows that it did not, and that the value is merely not indented. */
static bool has_swallowed_next_value(const struct splitter *splitter) {
    return is_buffering(splitter) && splitter->restart.offset > 0 &&
           splitter->syntax.punctuation_depth > splitter->restart.depth;
}

static void go_back(struct lines *lines) {
    struct splitter *splitter = &lines->splitter;
    lines->scanned = lines->start + splitter->restart.offset;
    splitter->newlines = splitter->restart.newlines;
    splitter->indentation = splitter->restart.indentation;
    splitter->is_past_indentation = false;
}

/* Ends the outermost value, whether or not it is complete. */
static bool end_value(struct lines *lines, struct line *value) {
    struct splitter *splitter = &lines->splitter;
    bool is_good = syntax_has_ended(&splitter->syntax, 0) && !syntax_is_wrong(&splitter->syntax);
    if (has_swallowed_next_value(splitter)) {
        go_back(lines);
    }
    bool has_emitted = splitter->phase == BETWEEN_JOBS
                           ? emit_problem(lines, "the array of jobs has no closing ]", value)
                           : is_buffering(splitter) && emit_value(lines, value);
    splitter->margin = is_good ? splitter->first_indentation : splitter->margin;
    splitter->phase = is_good ? BETWEEN_VALUES : SKIPPING;
    return has_emitted;
}

/* After a mistake in the structure, what looks like a job could be a part of a payload. */
static bool abandon_array(struct splitter *splitter, struct line *value) {
    splitter->phase = IN_VALUE;
    splitter->is_rejected = true;
    splitter->syntax.is_broken = true;
    value->ends_array = true;
    return true;
}

static bool end_job(struct lines *lines, struct line *value) {
    struct splitter *splitter = &lines->splitter;
    bool has_emitted = is_buffering(splitter) && emit_value(lines, value);
    if (!splitter->syntax.is_broken) {
        splitter->syntax.has_bad_word = false;
        splitter->phase = BETWEEN_JOBS;
        return has_emitted;
    }
    if (!has_emitted) {
        emit_problem(lines, "the job before this is malformed", value);
    }
    return abandon_array(splitter, value);
}

/* ---- Within a line ---- */

static void read_syntax(struct lines *lines, size_t size, size_t depth) {
    lines->scanned += syntax_read(&lines->splitter.syntax, lines->buffer.data + lines->scanned, size, depth);
}

static void begin_value(struct lines *lines, char first) {
    struct splitter *splitter = &lines->splitter;
    splitter->syntax = (struct syntax){0};
    splitter->newlines_before = splitter->newlines;
    splitter->first_indentation = splitter->indentation;
    /* Lines that are indented deeper than a value's first belong to it, however deep the last good value was. */
    splitter->margin = splitter->indentation < splitter->margin ? splitter->indentation : splitter->margin;
    if (first == '[' && lines->format == LINES_OF_JOBS) {
        splitter->phase = BETWEEN_JOBS;
        read_syntax(lines, 1, 0);
    } else {
        splitter->phase = IN_VALUE;
        begin_buffering(lines);
    }
}

static bool read_between_jobs(struct lines *lines, char byte, struct line *value) {
    struct splitter *splitter = &lines->splitter;
    if (byte == ']') {
        lines->scanned++;
        splitter->margin = splitter->first_indentation;
        splitter->phase = BETWEEN_VALUES;
    } else if (byte == ',' && splitter->syntax.expects == EXPECTS_SEPARATOR) {
        read_syntax(lines, 1, 0);
    } else if (syntax_allows(&splitter->syntax, byte)) {
        splitter->phase = IN_JOB;
        begin_buffering(lines);
    } else {
        begin_buffering(lines);
        *value = (struct line){lines->position, "", .problem = "the jobs of an array need one comma between them"};
        return abandon_array(splitter, value);
    }
    return false;
}

static bool read_within_line(struct lines *lines, char byte, struct line *value) {
    struct splitter *splitter = &lines->splitter;
    size_t size = lines->buffer.size - lines->scanned;
    if (splitter->phase == IN_VALUE) {
        read_syntax(lines, size, 0);
    } else if (splitter->phase == IN_JOB) {
        read_syntax(lines, size, 1);
        return syntax_has_ended(&splitter->syntax, 1) && end_job(lines, value);
    } else if (splitter->phase == SKIPPING) {
        const char *newline = memchr(lines->buffer.data + lines->scanned, '\n', size);
        lines->scanned = newline ? (size_t)(newline - lines->buffer.data) : lines->buffer.size;
    } else if (syntax_is_space(byte)) {
        lines->scanned++;
    } else if (splitter->phase == BETWEEN_JOBS) {
        return read_between_jobs(lines, byte, value);
    } else {
        begin_value(lines, byte);
    }
    return false;
}

/* ---- The ends of a line ---- */

static void note_restart(struct lines *lines) {
    struct splitter *splitter = &lines->splitter;
    if (is_buffering(splitter) && splitter->restart.offset == 0) {
        splitter->restart = (struct restart){lines->scanned - lines->start, splitter->newlines, splitter->indentation,
                                             splitter->syntax.depth};
        splitter->syntax.punctuation_depth = SIZE_MAX;
    }
}

/* `first` is the line's first byte after its indentation. */
static bool begin_line(struct lines *lines, char first, struct line *value) {
    struct splitter *splitter = &lines->splitter;
    bool may_begin_value = splitter->indentation <= splitter->margin && !syntax_is_punctuation(first);
    if (may_begin_value && is_inside_value(splitter)) {
        if (!syntax_allows(&splitter->syntax, first)) {
            return end_value(lines, value);
        }
        note_restart(lines);
    } else if (may_begin_value) {
        splitter->phase = BETWEEN_VALUES;
    }
    splitter->is_past_indentation = true;
    return false;
}

/* It leaves the newline unread, and is called again if it has emitted something. */
static bool end_line(struct lines *lines, struct line *value) {
    struct splitter *splitter = &lines->splitter;
    if (!is_inside_value(splitter)) {
        return false;
    }
    syntax_end_line(&splitter->syntax);
    if (splitter->phase == IN_JOB && syntax_has_ended(&splitter->syntax, 1) && end_job(lines, value)) {
        return true;
    }
    /* A first line that is wrong in itself is rejected at once, since its writer may be waiting for the answer. */
    bool is_wrong_at_once = syntax_is_wrong(&splitter->syntax) && splitter->newlines == splitter->newlines_before;
    return (splitter->syntax.depth == 0 || is_wrong_at_once) && end_value(lines, value);
}

static bool read_newline(struct lines *lines, struct line *value) {
    if (end_line(lines, value)) {
        return true;
    }
    lines->scanned++;
    lines->splitter.newlines++;
    lines->splitter.indentation = 0;
    lines->splitter.is_past_indentation = false;
    return false;
}

/* How many of the next bytes are those of a byte order mark. Files that were joined with cat have one on later lines.
 */
static size_t count_mark_bytes(const struct lines *lines) {
    size_t count = 0;
    while (count < BYTE_ORDER_MARK_SIZE && lines->scanned + count < lines->buffer.size &&
           lines->buffer.data[lines->scanned + count] == BYTE_ORDER_MARK[count]) {
        count++;
    }
    return count;
}

static bool read_before_line(struct lines *lines, char byte, struct line *value) {
    struct splitter *splitter = &lines->splitter;
    if (syntax_is_space(byte)) {
        lines->scanned++;
        splitter->indentation++;
        splitter->total_indentation++;
        return false;
    }
    if (!is_buffering(splitter) && count_mark_bytes(lines) == BYTE_ORDER_MARK_SIZE) {
        lines->scanned += BYTE_ORDER_MARK_SIZE;
        return false;
    }
    return begin_line(lines, byte, value);
}

/* ---- The input ---- */

static bool needs_more_input(const struct lines *lines) {
    bool may_be_mark = !lines->at_end && !lines->splitter.is_past_indentation;
    size_t size = lines->buffer.size - lines->scanned;
    return size == 0 || (may_be_mark && size < BYTE_ORDER_MARK_SIZE && count_mark_bytes(lines) == size);
}

static bool read_some(struct lines *lines, struct line *value) {
    char byte = lines->buffer.data[lines->scanned];
    if (byte == '\n') {
        return read_newline(lines, value);
    }
    return (lines->splitter.is_past_indentation ? read_within_line : read_before_line)(lines, byte, value);
}

bool splitter_next(struct lines *lines, struct line *value) {
    struct splitter *splitter = &lines->splitter;
    bool has_emitted = false;
    while (!has_emitted && !needs_more_input(lines)) {
        has_emitted = read_some(lines, value) || reject_if_too_long(lines, value);
    }
    if (!has_emitted && lines->at_end) {
        has_emitted = end_line(lines, value) || (is_inside_value(splitter) && end_value(lines, value));
    }
    lines->start = is_buffering(splitter) ? lines->start : lines->scanned;
    return has_emitted;
}
