#include "cli/input/syntax.h"

/* The bits of `objects`, which is more than the parser allows. */
enum { DEEPEST = 64 };

static bool is_in_object(const struct syntax *syntax) {
    return (syntax->objects & 1) != 0;
}

bool syntax_allows(const struct syntax *syntax, char first) {
    if (syntax->depth >= DEEPEST || syntax_is_punctuation(first)) {
        return false;
    }
    return syntax->expects == EXPECTS_VALUE || (syntax->expects == EXPECTS_KEY && first == '"');
}

static void read_punctuation(struct syntax *syntax, char byte) {
    if (syntax->depth < syntax->punctuation_depth) {
        syntax->punctuation_depth = syntax->depth;
    }
    syntax->is_broken |= syntax->depth == 0;
    if (byte == ':') {
        syntax->is_broken |= syntax->expects != EXPECTS_COLON;
        syntax->expects = EXPECTS_VALUE;
    } else if (byte == ',') {
        syntax->is_broken |= syntax->expects != EXPECTS_SEPARATOR;
        syntax->expects = is_in_object(syntax) ? EXPECTS_KEY : EXPECTS_VALUE;
    } else {
        syntax->is_broken |= is_in_object(syntax) != (byte == '}') || syntax->expects == EXPECTS_COLON;
        syntax->depth -= syntax->depth > 0;
        syntax->objects >>= 1;
        syntax->expects = EXPECTS_SEPARATOR;
    }
}

static const char *literal_starting_with(char first) {
    switch (first) {
    case 't':
        return "true";
    case 'f':
        return "false";
    case 'n':
        return "null";
    default:
        return NULL;
    }
}

/* Returns how many bytes it has read. A word's first is left to read_word. */
static size_t begin_token(struct syntax *syntax, char first) {
    if (syntax_is_punctuation(first)) {
        read_punctuation(syntax, first);
        return 1;
    }
    syntax->is_broken |= !syntax_allows(syntax, first);
    if (first == '[' || first == '{') {
        syntax->depth++;
        syntax->objects = syntax->objects << 1 | (first == '{');
        syntax->expects = first == '{' ? EXPECTS_KEY : EXPECTS_VALUE;
        return 1;
    }
    syntax->expects = syntax->expects == EXPECTS_KEY ? EXPECTS_COLON : EXPECTS_SEPARATOR;
    syntax->token = first == '"' ? TOKEN_STRING : TOKEN_WORD;
    syntax->literal = literal_starting_with(first);
    return first == '"';
}

static size_t read_string(struct syntax *syntax, const char *text, size_t size) {
    size_t count = syntax->token == TOKEN_ESCAPE;
    syntax->token = TOKEN_STRING;
    while (count < size && text[count] != '"' && text[count] != '\\' && text[count] != '\n') {
        count++;
    }
    if (count == size || text[count] == '\n') {
        return count;
    }
    syntax->token = text[count] == '"' ? TOKEN_NONE : TOKEN_ESCAPE;
    return count + 1;
}

static void end_word(struct syntax *syntax) {
    syntax->has_bad_word |= syntax->literal && *syntax->literal != '\0';
    syntax->token = TOKEN_NONE;
}

static bool ends_word(char byte) {
    return syntax_is_space(byte) || syntax_is_punctuation(byte) || byte == '\n' || byte == '"' || byte == '[' ||
           byte == '{';
}

static bool is_part_of_number(char byte) {
    return (byte >= '0' && byte <= '9') || byte == '-' || byte == '+' || byte == '.' || byte == 'e' || byte == 'E';
}

static size_t read_word(struct syntax *syntax, const char *text, size_t size) {
    size_t count = 0;
    for (; count < size && !ends_word(text[count]); count++) {
        if (syntax->literal && *syntax->literal != '\0' && *syntax->literal == text[count]) {
            syntax->literal++;
        } else {
            syntax->has_bad_word |= syntax->literal || !is_part_of_number(text[count]);
        }
    }
    if (count < size) {
        end_word(syntax);
    }
    return count;
}

size_t syntax_read(struct syntax *syntax, const char *text, size_t size, size_t depth) {
    size_t count = 0;
    while (count < size && text[count] != '\n') {
        if (syntax->token == TOKEN_NONE) {
            count += syntax_is_space(text[count]) ? 1 : begin_token(syntax, text[count]);
        } else if (syntax->token == TOKEN_WORD) {
            count += read_word(syntax, text + count, size - count);
        } else {
            count += read_string(syntax, text + count, size - count);
        }
        if (syntax_has_ended(syntax, depth)) {
            break;
        }
    }
    return count;
}

void syntax_end_line(struct syntax *syntax) {
    if (syntax->token == TOKEN_WORD) {
        end_word(syntax);
    }
    syntax->is_broken |= syntax->token != TOKEN_NONE;
    syntax->token = TOKEN_NONE;
}
