/* Handling text that users wrote. */
#ifndef MOONQ_BASE_TEXT_H
#define MOONQ_BASE_TEXT_H

#include "base/buffer.h"

/* These know ASCII alone. Those of <ctype.h> and <strings.h> follow the locale, which a task may change. */

static inline char text_lower(char character) {
    return (char)(character >= 'A' && character <= 'Z' ? character - 'A' + 'a' : character);
}

static inline bool text_is_digit(char character) {
    return character >= '0' && character <= '9';
}

static inline bool text_is_letter(char character) {
    return text_lower(character) >= 'a' && text_lower(character) <= 'z';
}

bool text_starts_ignoring_case(struct slice text, struct slice start);
bool text_equals_ignoring_case(struct slice text, const char *other);

/* What a parser of typed values passes over. */
#define BLANKS " \t\r\n"

/* These move `*cursor` past what they read, and leave it alone if that is not there. */
void text_skip_blanks(const char **cursor);
/* Reads `expected`, in any case. */
bool text_take(const char **cursor, const char *expected);
/* Reads as many letters as there are. */
struct slice text_take_letters(const char **cursor);
/* Reads up to `most_digits` digits, which must be fewer than 10. Gives -1 if there is none. */
int text_take_number(const char **cursor, int most_digits);

bool text_is_utf8(struct slice text);

/* Appends `text` so that it stays on one line and cannot steer a terminal: control characters and bytes that are
 * not UTF-8 become escapes. */
void text_append_printable(struct buffer *buffer, struct slice text);

/* The longest start of `text` that has at most `limit` bytes and splits no character. */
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

struct quoted {
    char text[272];
};

/* `text` for a message: printable, in quotes, and cut short if it is long. */
struct quoted text_quote(struct slice text);

static inline struct quoted quote(const char *text) {
    return text_quote(slice_of(text));
}

/* Finds the valid name that a wrong one was probably meant to be. Set `wanted`, then offer each candidate. `nearest`
 * stays NULL unless one is a few typing mistakes away, or is a longer or shorter form of it. */
struct suggestion {
    struct slice wanted;
    const char *nearest;
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *candidate);

/* `; did you mean "nearest"?`, or nothing if no candidate was near. */
struct quoted suggestion_phrase(const struct suggestion *suggestion);

/* The suggestion among `count` names, or else "; give one, two or three". */
struct quoted text_advise(struct slice wanted, const char *const *names, size_t count);

/* Finds `wanted` among `count` names, in any case. Otherwise returns -1 with "unknown <what> ..." and that advice. */
int text_choose(struct slice wanted, const char *const *names, size_t count, const char *what, moonq_error *error);

#endif
