#include "exec/lua/stdlib/matcher.h"

#include <string.h>

/* LuaJIT calls a pattern too complex once a match has passed more parentheses and repetitions than this. */
enum { MAX_COMPLEXITY = 199 };

static _Noreturn void refuse(const struct matcher *matcher, const char *message) {
    luaL_error(matcher->state, "%s", message);
    __builtin_unreachable();
}

/* ---- Plain text ---- */

static size_t next_chunk_size(const char *from, const char *end) {
    return end - from < MATCHER_CHUNK_SIZE ? (size_t)(end - from) : MATCHER_CHUNK_SIZE;
}

/* Returns `end` if the byte does not occur. */
static inline const char *find_byte(const struct matcher *matcher, const char *from, const char *end, char byte) {
    while (from < end) {
        matcher_check_stop(matcher);
        size_t size = next_chunk_size(from, end);
        const char *found = memchr(from, byte, size);
        if (found) {
            return found;
        }
        from += size;
    }
    return end;
}

/* Whether the bytes from `text` to `text_end` stand at `at` too, which has room for them. */
static inline bool has_text(const struct matcher *matcher, const char *at, const char *text, const char *text_end) {
    while (text < text_end) {
        matcher_check_stop(matcher);
        size_t size = next_chunk_size(text, text_end);
        if (memcmp(at, text, size) != 0) {
            return false;
        }
        at += size;
        text += size;
    }
    return true;
}

/* memmem would be linear, but it cannot be stopped while it studies a long text. */
bool matcher_find_text(struct matcher *matcher, const char *from, struct slice text) {
    if (text.size > (size_t)(matcher->subject_end - from)) {
        return false;
    }
    if (text.size > 0) {
        const char *too_late = matcher->subject_end - text.size + 1;
        from = find_byte(matcher, from, too_late, text.data[0]);
        while (from < too_late && !has_text(matcher, from + 1, text.data + 1, text.data + text.size)) {
            from = find_byte(matcher, from + 1, too_late, text.data[0]);
        }
        if (from == too_late) {
            return false;
        }
    }
    matcher->whole = (struct capture){from, from + text.size};
    matcher->capture_count = 0;
    return true;
}

static inline bool has_special(const char *pattern, size_t size) {
    static const bool IS_SPECIAL[256] = {
        ['^'] = true, ['$'] = true, ['*'] = true, ['+'] = true, ['?'] = true,
        ['.'] = true, ['('] = true, ['['] = true, ['%'] = true, ['-'] = true,
    };
    for (size_t i = 0; i < size; i++) {
        if (IS_SPECIAL[(uint8_t)pattern[i]]) {
            return true;
        }
    }
    return false;
}

bool matcher_is_text(const struct matcher *matcher, struct slice pattern) {
    const char *end = pattern.data + pattern.size;
    while (pattern.data < end) {
        matcher_check_stop(matcher);
        size_t size = next_chunk_size(pattern.data, end);
        if (has_special(pattern.data, size)) {
            return false;
        }
        pattern.data += size;
    }
    return true;
}

enum brief_result matcher_find_briefly(const char **from, const char *end, struct slice pattern, bool is_plain) {
    enum { MAX_TEXT_SIZE = 256, MAX_COMPARISONS = 1024 };
    if (pattern.size == 0 || pattern.size > MAX_TEXT_SIZE || (!is_plain && has_special(pattern.data, pattern.size))) {
        return BRIEF_DECLINED;
    }
    if (pattern.size > (size_t)(end - *from)) {
        return BRIEF_ABSENT;
    }
    const char *too_late = end - pattern.size + 1;
    const char *limit = *from + next_chunk_size(*from, too_late);
    for (int i = 0; i < MAX_COMPARISONS; i++) {
        const char *found = memchr(*from, pattern.data[0], (size_t)(limit - *from));
        if (!found) {
            *from = limit;
            break;
        }
        if (memcmp(found + 1, pattern.data + 1, pattern.size - 1) == 0) {
            *from = found;
            return BRIEF_FOUND;
        }
        *from = found + 1;
    }
    return *from == too_late ? BRIEF_ABSENT : BRIEF_UNFINISHED;
}

/* ---- Items: the parts of a pattern that match one byte ---- */

/* Each byte is of exactly one kind, so a class is a union of kinds, and its complement is the other kinds. */
enum kind {
    NUL = 1 << 0,
    CONTROL = 1 << 1,
    CONTROL_SPACE = 1 << 2,
    BLANK = 1 << 3,
    PUNCTUATION = 1 << 4,
    DIGIT = 1 << 5,
    UPPER_HEX = 1 << 6,
    UPPER_OTHER = 1 << 7,
    LOWER_HEX = 1 << 8,
    LOWER_OTHER = 1 << 9,
    NOT_ASCII = 1 << 10,
    LETTER = UPPER_HEX | UPPER_OTHER | LOWER_HEX | LOWER_OTHER,
    ANY = (1 << 11) - 1
};

/* clang-format off */
#define KIND(byte)                                    \
    ((byte) == 0                      ? NUL           \
     : (byte) >= '\t' && (byte) <= '\r' ? CONTROL_SPACE \
     : (byte) < ' ' || (byte) == 127    ? CONTROL       \
     : (byte) == ' '                    ? BLANK         \
     : (byte) >= '0' && (byte) <= '9'   ? DIGIT         \
     : (byte) >= 'A' && (byte) <= 'F'   ? UPPER_HEX     \
     : (byte) >= 'G' && (byte) <= 'Z'   ? UPPER_OTHER   \
     : (byte) >= 'a' && (byte) <= 'f'   ? LOWER_HEX     \
     : (byte) >= 'g' && (byte) <= 'z'   ? LOWER_OTHER   \
     : (byte) < 127                     ? PUNCTUATION   \
                                        : NOT_ASCII)
#define KINDS_4(first) KIND(first), KIND((first) + 1), KIND((first) + 2), KIND((first) + 3)
#define KINDS_16(first) KINDS_4(first), KINDS_4((first) + 4), KINDS_4((first) + 8), KINDS_4((first) + 12)
#define KINDS_64(first) KINDS_16(first), KINDS_16((first) + 16), KINDS_16((first) + 32), KINDS_16((first) + 48)
#define CLASS(letter, kinds) [letter] = (kinds), [(letter) - 'a' + 'A'] = ANY & ~(kinds)
/* clang-format on */

static const uint16_t KIND_OF[256] = {KINDS_64(0), KINDS_64(64), KINDS_64(128), KINDS_64(192)};

/* By the byte that follows "%". With 0, that byte stands for itself. */
static const uint16_t KINDS_OF_CLASS[256] = {
    CLASS('a', LETTER),
    CLASS('c', NUL | CONTROL | CONTROL_SPACE),
    CLASS('d', DIGIT),
    CLASS('g', LETTER | DIGIT | PUNCTUATION),
    CLASS('l', LOWER_HEX | LOWER_OTHER),
    CLASS('p', PUNCTUATION),
    CLASS('s', CONTROL_SPACE | BLANK),
    CLASS('u', UPPER_HEX | UPPER_OTHER),
    CLASS('w', LETTER | DIGIT),
    CLASS('x', DIGIT | UPPER_HEX | LOWER_HEX),
    CLASS('z', NUL),
};

/* A set if it has `members`, else a class if it has `kinds`, else one byte. */
struct item {
    const char *end; /* in the pattern */
    const char *members;
    uint16_t kinds;
    char byte;
    bool is_complement; /* of a set */
};

static inline struct item read_set(const struct matcher *matcher, const char *bracket) {
    bool is_complement = bracket[1] == '^';
    const char *members = bracket + 1 + is_complement;
    const char *next = members;
    /* The first member may be "]". */
    while (*next != ']' || next == members) {
        matcher_check_stop(matcher);
        next += *next == '%';
        if (*next == '\0') {
            refuse(matcher, "malformed pattern (missing ']')");
        }
        next++;
    }
    return (struct item){.end = next + 1, .members = members, .is_complement = is_complement};
}

static inline struct item read_item(const struct matcher *matcher, const char *pattern) {
    if (*pattern == '[') {
        return read_set(matcher, pattern);
    }
    if (*pattern != '%') {
        return (struct item){.end = pattern + 1, .kinds = *pattern == '.' ? ANY : 0, .byte = *pattern};
    }
    if (pattern[1] == '\0') {
        refuse(matcher, "malformed pattern (ends with '%')");
    }
    return (struct item){.end = pattern + 2, .kinds = KINDS_OF_CLASS[(uint8_t)pattern[1]], .byte = pattern[1]};
}

static inline bool is_of_kinds(char byte, uint16_t kinds) {
    return (KIND_OF[(uint8_t)byte] & kinds) != 0;
}

static inline bool set_accepts(const struct matcher *matcher, struct item set, char byte) {
    const char *bracket = set.end - 1;
    for (const char *member = set.members; member < bracket;) {
        matcher_check_stop(matcher);
        bool is_member;
        if (*member == '%') {
            uint16_t kinds = KINDS_OF_CLASS[(uint8_t)member[1]];
            is_member = kinds ? is_of_kinds(byte, kinds) : byte == member[1];
            member += 2;
        } else if (member[1] == '-' && member + 2 < bracket) {
            is_member = (uint8_t)byte >= (uint8_t)member[0] && (uint8_t)byte <= (uint8_t)member[2];
            member += 3;
        } else {
            is_member = byte == *member++;
        }
        if (is_member) {
            return !set.is_complement;
        }
    }
    return set.is_complement;
}

static inline bool accepts_at(const struct matcher *matcher, struct item item, const char *at) {
    if (at == matcher->subject_end) {
        return false;
    }
    if (item.members) {
        return set_accepts(matcher, item, *at);
    }
    return item.kinds ? is_of_kinds(*at, item.kinds) : *at == item.byte;
}

/* Returns the end of the run of bytes that the item accepts, or of those that it does not accept. */
static inline const char *skip_run(const struct matcher *matcher, struct item item, const char *at, bool accepted) {
    const char *end = matcher->subject_end;
    if (item.members) {
        while (at < end && set_accepts(matcher, item, *at) == accepted) {
            at++;
        }
        return at;
    }
    if (item.kinds == ANY) {
        return accepted ? end : at;
    }
    if (!accepted && !item.kinds) {
        return find_byte(matcher, at, end, item.byte);
    }
    uint16_t kinds = accepted ? item.kinds : ANY & ~item.kinds;
    for (; at < end && (item.kinds ? is_of_kinds(*at, kinds) : *at == item.byte); at++) {
        matcher_check_stop(matcher);
    }
    return at;
}

/* ---- Matching at one position ---- */

/* How far a match has come. A pattern has no branches, so the captures that follow a cursor are all made again when the
 * match returns to it, and nothing has to be undone. */
struct cursor {
    const char *pattern;
    const char *at;
    uint32_t unfinished;
    uint16_t capture_count;
    uint16_t complexity;
};

/* A repetition that has another length to try. */
struct choice {
    struct cursor cursor; /* after the repetition, at the length that was tried last */
    union {
        const char *shortest; /* where a greedy repetition ends at the earliest */
        const char *item;     /* what a lazy one repeats, in the pattern */
    };
};

struct choices {
    struct choice *top; /* the first free one */
    struct choice stack[MAX_COMPLEXITY];
};

static inline void add_complexity(const struct matcher *matcher, struct cursor *cursor) {
    if (++cursor->complexity > MAX_COMPLEXITY) {
        refuse(matcher, "pattern too complex");
    }
}

static inline void open_capture(struct matcher *matcher, struct cursor *cursor) {
    if (cursor->capture_count == LUA_MAXCAPTURES) {
        refuse(matcher, "too many captures");
    }
    add_complexity(matcher, cursor);
    matcher->captures[cursor->capture_count] = (struct capture){cursor->at, NULL};
    if (cursor->pattern[1] == ')') {
        cursor->pattern++;
    } else {
        cursor->unfinished |= UINT32_C(1) << cursor->capture_count;
    }
    cursor->capture_count++;
    cursor->pattern++;
}

static inline void close_capture(struct matcher *matcher, struct cursor *cursor) {
    if (!cursor->unfinished) {
        refuse(matcher, "invalid pattern capture");
    }
    add_complexity(matcher, cursor);
    int innermost = 31 - __builtin_clz(cursor->unfinished);
    matcher->captures[innermost].end = cursor->at;
    cursor->unfinished &= ~(UINT32_C(1) << innermost);
    cursor->pattern++;
}

/* Each match_ function matches one part of the pattern, and if it succeeds moves the cursor past that part. */

static inline bool match_back_reference(const struct matcher *matcher, struct cursor *cursor) {
    int index = cursor->pattern[1] - '1';
    if (index < 0 || index >= cursor->capture_count || (cursor->unfinished >> index & 1)) {
        refuse(matcher, "invalid capture index");
    }
    struct capture capture = matcher->captures[index];
    if (!capture.end || capture.end - capture.start > matcher->subject_end - cursor->at ||
        !has_text(matcher, cursor->at, capture.start, capture.end)) {
        return false;
    }
    cursor->at += capture.end - capture.start;
    cursor->pattern += 2;
    return true;
}

static inline bool match_balanced(const struct matcher *matcher, struct cursor *cursor) {
    const char *pair = cursor->pattern + 2;
    if (pair[0] == '\0' || pair[1] == '\0') {
        refuse(matcher, "unbalanced pattern");
    }
    if (*cursor->at != pair[0]) {
        return false;
    }
    size_t depth = 1;
    for (const char *at = cursor->at + 1; at < matcher->subject_end; at++) {
        matcher_check_stop(matcher);
        if (*at != pair[1]) {
            depth += *at == pair[0];
        } else if (--depth == 0) {
            cursor->at = at + 1;
            cursor->pattern = pair + 2;
            return true;
        }
    }
    return false;
}

/* A NUL is taken to stand on each side of the subject. */
static inline bool match_frontier(const struct matcher *matcher, struct cursor *cursor) {
    if (cursor->pattern[2] != '[') {
        refuse(matcher, "missing '[' after '%f' in pattern");
    }
    struct item set = read_set(matcher, cursor->pattern + 2);
    const char *before = cursor->at == matcher->subject ? "" : cursor->at - 1;
    cursor->pattern = set.end;
    return !set_accepts(matcher, set, *before) && set_accepts(matcher, set, *cursor->at);
}

/* Takes the bytes up to `longest`, and leaves the choice of giving back those after `shortest`. */
static inline void repeat_greedily(const struct matcher *matcher, struct cursor *cursor, struct choices *choices,
                                   const char *shortest, const char *longest) {
    add_complexity(matcher, cursor);
    cursor->at = longest;
    if (longest > shortest) {
        *choices->top++ = (struct choice){*cursor, .shortest = shortest};
    }
}

static inline bool match_item(const struct matcher *matcher, struct cursor *cursor, struct choices *choices) {
    const char *start = cursor->pattern;
    const char *at = cursor->at;
    struct item item = read_item(matcher, start);
    cursor->pattern = item.end + 1;
    switch (*item.end) {
    case '*':
        repeat_greedily(matcher, cursor, choices, at, skip_run(matcher, item, at, true));
        return true;
    case '+': {
        const char *longest = skip_run(matcher, item, at, true);
        if (longest > at) {
            repeat_greedily(matcher, cursor, choices, at + 1, longest);
        }
        return longest > at;
    }
    case '?':
        if (accepts_at(matcher, item, at)) {
            repeat_greedily(matcher, cursor, choices, at, at + 1);
        }
        return true;
    case '-':
        add_complexity(matcher, cursor);
        *choices->top++ = (struct choice){*cursor, .item = start};
        return true;
    default:
        cursor->pattern = item.end;
        if (!accepts_at(matcher, item, at)) {
            return false;
        }
        cursor->at++;
        return true;
    }
}

static inline bool is_item(const char *pattern) {
    switch (*pattern) {
    case '\0':
    case '(':
    case ')':
        return false;
    case '$':
        return pattern[1] != '\0';
    case '%':
        return pattern[1] != 'b' && pattern[1] != 'f' && !is_of_kinds(pattern[1], DIGIT);
    default:
        return true;
    }
}

static inline bool match_part(struct matcher *matcher, struct cursor *cursor, struct choices *choices) {
    if (is_item(cursor->pattern)) {
        return match_item(matcher, cursor, choices);
    }
    switch (*cursor->pattern) {
    case '(':
        open_capture(matcher, cursor);
        return true;
    case ')':
        close_capture(matcher, cursor);
        return true;
    case '$':
        cursor->pattern++;
        return cursor->at == matcher->subject_end;
    default:
        return cursor->pattern[1] == 'b'   ? match_balanced(matcher, cursor)
               : cursor->pattern[1] == 'f' ? match_frontier(matcher, cursor)
                                           : match_back_reference(matcher, cursor);
    }
}

/* Moves the cursor to the next length of the latest repetition that has one. */
static inline bool backtrack(const struct matcher *matcher, struct cursor *cursor, struct choices *choices) {
    for (; choices->top > choices->stack; choices->top--) {
        struct choice *choice = choices->top - 1;
        char quantifier = choice->cursor.pattern[-1];
        if (quantifier != '-') {
            *cursor = choice->cursor;
            choice->cursor.at = --cursor->at;
            choices->top -= cursor->at == choice->shortest;
            /* LuaJIT does not count an optional item that is left out. */
            cursor->complexity = (uint16_t)(cursor->complexity - (quantifier == '?'));
            return true;
        }
        if (accepts_at(matcher, read_item(matcher, choice->item), choice->cursor.at)) {
            *cursor = choice->cursor;
            choice->cursor.at = ++cursor->at;
            return true;
        }
    }
    return false;
}

static inline bool match_at(struct matcher *matcher, const char *start, const char *pattern, struct choices *choices) {
    struct cursor cursor = {.pattern = pattern, .at = start};
    choices->top = choices->stack;
    while (*cursor.pattern != '\0') {
        matcher_check_stop(matcher);
        if (!match_part(matcher, &cursor, choices) && !backtrack(matcher, &cursor, choices)) {
            return false;
        }
    }
    matcher->whole = (struct capture){start, cursor.at};
    matcher->capture_count = cursor.capture_count;
    matcher->unfinished = cursor.unfinished;
    return true;
}

/* ---- Searching ---- */

/* An item that accepts the first byte of every match that has one, so that a search can pass over other bytes. */
static inline struct item read_first_item(const struct matcher *matcher, const char *pattern) {
    pattern += *pattern == '(';
    if (is_item(pattern)) {
        struct item item = read_item(matcher, pattern);
        if (*item.end != '*' && *item.end != '?' && *item.end != '-') {
            return item;
        }
    }
    return (struct item){.kinds = ANY};
}

/* Never inlined, so that the choices are off the C stack while string.gsub calls a function, which may call it again.
 */
__attribute__((noinline, flatten)) bool matcher_find(struct matcher *matcher, const char *from, const char *pattern,
                                                     bool is_anchored) {
    struct choices choices;
    struct item first = is_anchored ? (struct item){.kinds = ANY} : read_first_item(matcher, pattern);
    for (;; from++) {
        from = skip_run(matcher, first, from, false);
        if (match_at(matcher, from, pattern, &choices)) {
            return true;
        }
        if (is_anchored || from == matcher->subject_end) {
            return false;
        }
    }
}
