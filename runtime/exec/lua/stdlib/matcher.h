/* Searches a string for a Lua pattern or for plain text, with LuaJIT's results and errors. Every loop looks for a
 * forced stop, so a function that takes a matcher may raise. The process's locale has no effect: character classes hold
 * only ASCII.
 */
#ifndef MOONQ_EXEC_LUA_STDLIB_MATCHER_H
#define MOONQ_EXEC_LUA_STDLIB_MATCHER_H

#include "exec/lua/state/stop_flag.h"

/* The most bytes that one call of memchr, memcmp or memcpy is given, because a stop has to wait for it. */
enum { MATCHER_CHUNK_SIZE = 1 << 16 };

struct capture {
    const char *start;
    const char *end; /* NULL for a position capture, "()" */
};

struct matcher {
    /* Set by the caller. */
    stop_flag *stop;
    lua_State *state;
    const char *subject; /* a Lua string, so a NUL follows it */
    const char *subject_end;

    /* Set by a search that succeeds. */
    struct capture whole;
    int capture_count;
    uint32_t unfinished; /* a bit for each capture that the pattern opened and did not close */
    struct capture captures[LUA_MAXCAPTURES];
};

static inline void matcher_check_stop(const struct matcher *matcher) {
    if (*matcher->stop) {
        force_stop_raise(matcher->state);
    }
}

/* Finds the first match that starts at `from`, or later unless `is_anchored`. The pattern ends at its first NUL, and
 * the caller has removed its anchor. A malformed part of the pattern raises only if the search reaches it. */
bool matcher_find(struct matcher *matcher, const char *from, const char *pattern, bool is_anchored);

/* Finds the first copy of `text` that starts at `from` or later. */
bool matcher_find_text(struct matcher *matcher, const char *from, struct slice text);

/* Whether string.find takes `pattern` for plain text, because it has no special character. */
bool matcher_is_text(const struct matcher *matcher, struct slice pattern);

enum brief_result {
    BRIEF_FOUND,      /* at `*from` */
    BRIEF_ABSENT,     /* from the rest of the subject */
    BRIEF_UNFINISHED, /* the search must go on at `*from`, which has advanced */
    BRIEF_DECLINED    /* the pattern is not a short text */
};

/* Searches for plain text for a few microseconds at most. It needs no Lua state, and never raises. */
enum brief_result matcher_find_briefly(const char **from, const char *end, struct slice pattern, bool is_plain);

#endif
