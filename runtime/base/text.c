#include "base/text.h"

#include <stdio.h>

enum { LONGEST_QUOTE = 64, LONGEST_COMPARED = 64, SHORTEST_FORM = 3 };

static size_t smaller(size_t one, size_t other) {
    return one < other ? one : other;
}

static bool same_letter(const char *one, const char *other) {
    return text_lower(*one) == text_lower(*other);
}

static size_t common_start(struct slice one, struct slice other) {
    size_t length = 0;
    while (length < smaller(one.size, other.size) && same_letter(one.data + length, other.data + length)) {
        length++;
    }
    return length;
}

bool text_starts_ignoring_case(struct slice text, struct slice start) {
    return common_start(text, start) == start.size;
}

bool text_equals_ignoring_case(struct slice text, const char *other) {
    return text.size == strlen(other) && text_starts_ignoring_case(text, slice_of(other));
}

void text_skip_blanks(const char **cursor) {
    *cursor += strspn(*cursor, BLANKS);
}

bool text_take(const char **cursor, const char *expected) {
    size_t length = strlen(expected);
    bool is_there = text_equals_ignoring_case((struct slice){*cursor, strnlen(*cursor, length)}, expected);
    *cursor += is_there ? length : 0;
    return is_there;
}

struct slice text_take_letters(const char **cursor) {
    const char *start = *cursor;
    while (text_is_letter(**cursor)) {
        (*cursor)++;
    }
    return (struct slice){start, (size_t)(*cursor - start)};
}

int text_take_number(const char **cursor, int most_digits) {
    int number = text_is_digit(**cursor) ? 0 : -1;
    for (int digits = 0; digits < most_digits && text_is_digit(**cursor); digits++) {
        number = number * 10 + (**cursor - '0');
        (*cursor)++;
    }
    return number;
}

static bool is_continuation(unsigned char byte) {
    return (byte & 0xC0) == 0x80;
}

/* The length of the well-formed character at `bytes`, or 0. */
static size_t character_length(const unsigned char *bytes, size_t available) {
    unsigned char lead = bytes[0];
    if (lead < 0x80) {
        return 1;
    }
    size_t length = lead < 0xE0 ? 2 : 3 + (lead >= 0xF0);
    if (lead < 0xC2 || lead > 0xF4 || available < length) {
        return 0;
    }
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(bytes[i])) {
            return 0;
        }
    }
    bool overlong = (lead == 0xE0 && bytes[1] < 0xA0) || (lead == 0xF0 && bytes[1] < 0x90);
    bool surrogate = lead == 0xED && bytes[1] >= 0xA0;
    bool past_unicode = lead == 0xF4 && bytes[1] >= 0x90;
    return overlong || surrogate || past_unicode ? 0 : length;
}

static bool next_word_is_ascii(const unsigned char *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return (word & UINT64_C(0x8080808080808080)) == 0;
}

bool text_is_utf8(struct slice text) {
    const unsigned char *bytes = (const unsigned char *)text.data;
    size_t position = 0;
    while (position < text.size) {
        size_t left = text.size - position;
        size_t length =
            left >= 8 && next_word_is_ascii(bytes + position) ? 8 : character_length(bytes + position, left);
        if (length == 0) {
            return false;
        }
        position += length;
    }
    return true;
}

static bool is_control(const unsigned char *character) {
    return character[0] < 0x20 || character[0] == 0x7F || (character[0] == 0xC2 && character[1] < 0xA0);
}

static void append_escape(struct buffer *buffer, unsigned char byte) {
    if (byte == '\n') {
        buffer_append_text(buffer, "\\n");
    } else if (byte == '\t') {
        buffer_append_text(buffer, "\\t");
    } else {
        const char escape[] = {'\\', 'x', text_hex_digit(byte / 16), text_hex_digit(byte % 16)};
        buffer_append(buffer, escape, sizeof escape);
    }
}

void text_append_printable(struct buffer *buffer, struct slice text) {
    const unsigned char *bytes = (const unsigned char *)text.data;
    size_t position = 0;
    while (position < text.size) {
        size_t length = character_length(bytes + position, text.size - position);
        if (length == 0 || is_control(bytes + position)) {
            append_escape(buffer, bytes[position]);
            position++;
        } else {
            buffer_append(buffer, bytes + position, length);
            position += length;
        }
    }
}

struct slice text_truncate(struct slice text, size_t limit) {
    if (text.size <= limit) {
        return text;
    }
    size_t size = limit;
    while (size > 0 && limit - size < 3 && is_continuation((unsigned char)text.data[size])) {
        size--;
    }
    return (struct slice){text.data, size};
}

struct quoted text_quote(struct slice text) {
    struct slice shown = text_truncate(text, LONGEST_QUOTE);
    struct buffer printable = {0};
    text_append_printable(&printable, shown);
    const char *inner = buffer_text(&printable);
    struct quoted quoted;
    snprintf(quoted.text, sizeof quoted.text, "\"%s%s\"", inner ? inner : "", shown.size < text.size ? "..." : "");
    buffer_free(&printable);
    return quoted;
}

/* Counts the insertions, deletions, substitutions and swaps of neighbours that turn one into the other. */
static size_t edit_distance(struct slice one, struct slice other) {
    size_t height = smaller(one.size, LONGEST_COMPARED);
    size_t width = smaller(other.size, LONGEST_COMPARED);
    unsigned char cost[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1];
    for (size_t row = 0; row <= height; row++) {
        for (size_t column = 0; column <= width; column++) {
            size_t best = row + column;
            if (row > 0 && column > 0) {
                const char *left = one.data + row - 1;
                const char *right = other.data + column - 1;
                best = smaller(cost[row - 1][column], cost[row][column - 1]) + 1;
                best = smaller(best, cost[row - 1][column - 1] + (same_letter(left, right) ? 0U : 1U));
                if (row > 1 && column > 1 && same_letter(left, right - 1) && same_letter(left - 1, right)) {
                    best = smaller(best, cost[row - 2][column - 2] + 1U);
                }
            }
            cost[row][column] = (unsigned char)best;
        }
    }
    return cost[height][width];
}

/* As "warn" is of "warning", and "mail" of "send_mail". */
static bool is_short_form(struct slice shorter, struct slice longer) {
    if (shorter.size < SHORTEST_FORM || shorter.size == longer.size) {
        return false;
    }
    struct slice end = {longer.data + longer.size - shorter.size, shorter.size};
    bool is_last_word = !text_is_letter(end.data[-1]) && text_starts_ignoring_case(end, shorter);
    return is_last_word || text_starts_ignoring_case(longer, shorter);
}

/* People seldom mistype the start of a word, so names that begin alike may differ by more. */
static bool is_near(struct slice shorter, struct slice longer, size_t distance) {
    size_t start = common_start(shorter, longer);
    switch (distance) {
    case 0:
        return true;
    case 1:
        return longer.size >= 2;
    case 2:
        return longer.size >= 7 || (longer.size >= 4 && start >= 2);
    case 3:
        return longer.size >= 12 || (longer.size >= 7 && start >= 3);
    default:
        return false;
    }
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate) {
    bool is_longer = strlen(candidate) > suggestion->wanted.size;
    struct slice shorter = is_longer ? suggestion->wanted : slice_of(candidate);
    struct slice longer = is_longer ? slice_of(candidate) : suggestion->wanted;
    size_t distance = edit_distance(shorter, longer);
    bool is_likely = is_near(shorter, longer, distance) || is_short_form(shorter, longer);
    if (is_likely && (!suggestion->nearest || distance < suggestion->distance)) {
        suggestion->nearest = candidate;
        suggestion->distance = distance;
    }
}

struct quoted suggestion_phrase(const struct suggestion *suggestion) {
    struct quoted phrase = {""};
    if (suggestion->nearest) {
        snprintf(phrase.text, sizeof phrase.text, "; did you mean %.240s?", quote(suggestion->nearest).text);
    }
    return phrase;
}

struct quoted text_advise(struct slice wanted, const char *const *names, size_t count) {
    struct suggestion suggestion = {.wanted = wanted};
    for (size_t i = 0; i < count; i++) {
        suggestion_offer(&suggestion, names[i]);
    }
    struct quoted advice = suggestion_phrase(&suggestion);
    for (size_t i = 0; i < count && !suggestion.nearest; i++) {
        size_t length = strlen(advice.text);
        const char *separator = i + 1 == count ? " or " : ", ";
        snprintf(advice.text + length, sizeof advice.text - length, "%s%s", i == 0 ? "; give " : separator, names[i]);
    }
    return advice;
}

int text_choose(struct slice wanted, const char *const *names, size_t count, const char *what, moonq_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (text_equals_ignoring_case(wanted, names[i])) {
            return (int)i;
        }
    }
    error_describe(error, MOONQ_INVALID, "unknown %s %s%s", what, text_quote(wanted).text,
                   text_advise(wanted, names, count).text);
    return -1;
}
