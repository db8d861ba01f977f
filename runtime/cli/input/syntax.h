/* Follows the structure of JSON that arrives in pieces, to find where a value ends. It goes on counting brackets after
 * a mistake, so that it finds the end of a bad value too. Escapes, numbers and the encoding are left to the parser. */
#ifndef MOONQ_CLI_INPUT_SYNTAX_H
#define MOONQ_CLI_INPUT_SYNTAX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed, it is before a value. */
struct syntax {
    enum { TOKEN_NONE, TOKEN_STRING, TOKEN_ESCAPE, TOKEN_WORD } token;
    enum { EXPECTS_VALUE, EXPECTS_KEY, EXPECTS_COLON, EXPECTS_SEPARATOR } expects;
    const char *literal;      /* the rest of the true, false or null that the word begins as, or NULL */
    size_t depth;             /* the arrays and objects that are open */
    uint64_t objects;         /* a bit for each of those, set for an object. The innermost has the lowest */
    size_t punctuation_depth; /* the least depth that a comma, colon or closing bracket has had; the caller resets it */
    bool is_broken;           /* a token is out of place, or a string has no end */
    bool has_bad_word;        /* such as NaN, which leaves the structure whole */
};

/* Reads from `text` up to a newline, the end, or the end of a value that lies within `depth` arrays and objects.
 * Returns how many bytes it has read, which may be none if that only ends a word. */
size_t syntax_read(struct syntax *syntax, const char *text, size_t size, size_t depth);

/* Call it in place of reading a newline, and at the end of the input. */
void syntax_end_line(struct syntax *syntax);

/* Whether a value that lies within `depth` arrays and objects has just ended. */
static inline bool syntax_has_ended(const struct syntax *syntax, size_t depth) {
    return syntax->token == TOKEN_NONE && syntax->expects == EXPECTS_SEPARATOR && syntax->depth <= depth;
}

/* Whether the text so far is certainly not JSON. */
static inline bool syntax_is_wrong(const struct syntax *syntax) {
    return syntax->is_broken || syntax->has_bad_word;
}

/* Whether the next token can be a value or a key that begins with `first`. */
bool syntax_allows(const struct syntax *syntax, char first);

static inline bool syntax_is_space(char byte) {
    return byte == ' ' || byte == '\t' || byte == '\r';
}

static inline bool syntax_is_punctuation(char byte) {
    return byte == ',' || byte == ':' || byte == ']' || byte == '}';
}

#endif
