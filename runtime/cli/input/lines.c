#include "cli/input/lines.h"

#include "base/text.h"
#include "cli/options/position.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { READ_SIZE = 1 << 16 };

static void discard_consumed(struct lines *lines) {
    if (lines->start > 0) {
        memmove(lines->buffer.data, lines->buffer.data + lines->start, lines->buffer.size - lines->start);
        lines->scanned -= lines->start;
        lines->buffer.size -= lines->start;
        lines->start = 0;
    }
}

static bool starts_as_utf16(const struct lines *lines) {
    bool at_start = lines->bytes_consumed == 0 && lines->buffer.size >= 2;
    return at_start &&
           (memcmp(lines->buffer.data, "\xFF\xFE", 2) == 0 || memcmp(lines->buffer.data, "\xFE\xFF", 2) == 0);
}

enum status lines_fill(struct lines *lines) {
    discard_consumed(lines);
    if (!buffer_reserve(&lines->buffer, READ_SIZE)) {
        return terminal_fail(STATUS_FAILED, "cannot read the input: %s", strerror(ENOMEM));
    }
    ssize_t size = read(lines->descriptor, lines->buffer.data + lines->buffer.size, READ_SIZE);
    if (size < 0) {
        bool may_retry = errno == EINTR || errno == EAGAIN;
        return may_retry ? STATUS_OK : terminal_fail(STATUS_FAILED, "cannot read the input: %s", strerror(errno));
    }
    lines->buffer.size += (size_t)size;
    lines->bytes_read += (size_t)size;
    lines->at_end = size == 0;
    return starts_as_utf16(lines) ? terminal_fail(STATUS_USAGE, "the input is UTF-16; save it as UTF-8") : STATUS_OK;
}

static bool cut_line(struct lines *lines, struct line *line) {
    size_t unscanned = lines->buffer.size - lines->scanned;
    const char *newline = unscanned > 0 ? memchr(lines->buffer.data + lines->scanned, '\n', unscanned) : NULL;
    if (!newline && (!lines->at_end || lines_are_exhausted(lines))) {
        lines->scanned = lines->buffer.size;
        lines->overlong |= lines->buffer.size - lines->start > lines->limit + sizeof BYTE_ORDER_MARK;
        lines->start = lines->overlong ? lines->buffer.size : lines->start;
        return false;
    }
    size_t stop = newline ? (size_t)(newline - lines->buffer.data) : lines->buffer.size;
    lines->position += position_of_line(1);
    *line = (struct line){lines->position, lines->buffer.data + lines->start, stop - lines->start, lines->overlong};
    if (!newline && lines->position == position_of_line(1) && line->size > 1 &&
        memchr(line->text, '\r', line->size - 1)) {
        line->problem = "the input has no LF";
    }
    lines->start = stop + (newline != NULL);
    lines->scanned = lines->start;
    lines->overlong = false;
    return true;
}

/* Removes a CR, and a byte order mark, which files that were joined with cat have on later lines too. */
static void trim(struct line *line) {
    struct slice text = text_without_byte_order_mark((struct slice){line->text, line->size});
    line->text = text.data;
    line->size = text.size - (text.size > 0 && text.data[text.size - 1] == '\r');
}

static bool is_blank(const struct line *line) {
    for (size_t i = 0; i < line->size; i++) {
        if (!syntax_is_space(line->text[i])) {
            return false;
        }
    }
    return true;
}

static bool next_plain_line(struct lines *lines, struct line *line) {
    while (cut_line(lines, line)) {
        trim(line);
        line->too_long |= line->size > lines->limit;
        if (line->too_long || !is_blank(line)) {
            return true;
        }
    }
    return false;
}

static bool next_line_or_value(struct lines *lines, struct line *line) {
    bool has_next = (lines->format == LINES_OF_TEXT ? next_plain_line : splitter_next)(lines, line);
    lines->bytes_consumed = lines->bytes_read - (lines->buffer.size - lines->start);
    if (has_next) {
        lines->count++;
        /* Only a job of an array can share its line with the next. */
        bool is_alone = !line->is_in_array && !line->problem;
        lines->next_position = is_alone ? position_of_line(position_line(line->position) + 1) : line->position + 1;
    }
    return has_next;
}

bool lines_next(struct lines *lines, struct line *line) {
    while (next_line_or_value(lines, line)) {
        if (line->position >= lines->first_position) {
            return true;
        }
    }
    return false;
}

uint64_t lines_unread_position(const struct lines *lines) {
    if (lines_are_exhausted(lines)) {
        return 0;
    }
    return lines->count > 0 ? lines->next_position : position_of_line(1);
}

void lines_close(struct lines *lines) {
    buffer_free(&lines->buffer);
}
