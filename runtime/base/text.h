/* Text helpers: ASCII scanning, UTF-8 checks, safe quoting for messages, and "did you mean" suggestions. */
#ifndef MOONQ_BASE_TEXT_H
#define MOONQ_BASE_TEXT_H

#include "base/buffer.h"

/* These handle only ASCII. Their counterparts in <ctype.h> and <strings.h> follow the locale, which a task may change.
 */

static inline char text_lower(char character) {
    return (char)(character >= 'A' && character <= 'Z' ? character - 'A' + 'a' : character);
}

static inline bool text_is_digit(char character) {
    return character >= '0' && character <= '9';
}

static inline bool text_is_letter(char character) {
    return text_lower(character) >= 'a' && text_lower(character) <= 'z';
}

/* `value` is below 16. */
static inline char text_hex_digit(int value) {
    return "0123456789abcdef"[value];
}

bool text_starts_ignoring_case(struct slice text, struct slice start);
bool text_equals_ignoring_case(struct slice text, const char *other);

/* The white space that the parsers of durations, sizes, times and cron expressions skip. */
#define BLANKS " \t\r\n"

/* The next four move `*cursor` past what they read, and leave it unchanged if the text does not match. */
void text_skip_blanks(const char **cursor);
/* Reads `expected`, ignoring case. */
bool text_take(const char **cursor, const char *expected);
/* Reads as many letters as there are. */
struct slice text_take_letters(const char **cursor);
/* Reads a number of at most `most_digits` digits, which must be fewer than 10. Returns -1 if there is no digit. */
int text_take_number(const char **cursor, int most_digits);

bool text_is_utf8(struct slice text);

/* Appends `text` with control characters and invalid UTF-8 escaped, so that it stays on one line and cannot control a
 * terminal. */
void text_append_printable(struct buffer *buffer, struct slice text);

/* The longest prefix of `text` that has at most `limit` bytes and splits no UTF-8 character. */
struct slice text_truncate(struct slice text, size_t limit);

static inline struct slice text_without_byte_order_mark(struct slice text) {
    bool marked = text.size >= 3 && memcmp(text.data, "\xEF\xBB\xBF", 3) == 0;
    return marked ? (struct slice){text.data + 3, text.size - 3} : text;
}

/* FNV-1a, which is quick for short names. */
static inline uint64_t text_hash(struct slice text) {
    uint64_t hash = UINT64_C(14695981039346656037);
    for (size_t i = 0; i < text.size; i++) {
        hash = (hash ^ (unsigned char)text.data[i]) * UINT64_C(1099511628211);
    }
    return hash;
}

/* A short string that is returned by value, so that `quote(name).text` can be an argument of printf. */
struct quoted {
    char text[272];
};

/* Formats `text` for a message: escaped, in quotes, and truncated if it is long. */
struct quoted text_quote(struct slice text);

static inline struct quoted quote(const char *text) {
    return text_quote(slice_of(text));
}

/* Finds the valid name that a mistyped name was probably meant to be. Set `wanted`, then call suggestion_offer with
 * each candidate. `nearest` stays NULL unless a candidate is a few typing mistakes away, or is a longer or shorter form
 * of `wanted`. */
struct suggestion {
    struct slice wanted;
    const char *nearest;
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *candidate);

/* `; did you mean "nearest"?`, or nothing if no candidate was near. */
struct quoted suggestion_phrase(const struct suggestion *suggestion);

/* The end of an "unknown name" message: the suggestion among `names` if one is near, or else "; give one, two or
 * three". */
struct quoted text_advise(struct slice wanted, const char *const *names, size_t count);

/* Returns the index of `wanted` in `names`, ignoring case. If it is not there, returns -1 with the error "unknown
 * <what> ...", followed by the phrase of text_advise. */
int text_choose(struct slice wanted, const char *const *names, size_t count, const char *what, moonq_error *error);

#endif
