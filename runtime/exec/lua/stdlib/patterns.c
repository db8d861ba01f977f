#include "exec/lua/stdlib/patterns.h"

#include "exec/lua/state/object_layout.h"
#include "exec/lua/state/stack.h"
#include "exec/lua/stdlib/matcher.h"

#include <lualib.h>
#include <string.h>

extern const char embedded_lua_moonq_patterns_lua[];

/* LuaJIT's own C code. Every state of the process has the same. */
static _Atomic(lua_CFunction) original_find;
static _Atomic(lua_CFunction) original_gmatch;

enum argument { SUBJECT = 1, PATTERN, INIT, PLAIN, REPLACEMENT = INIT, MAX_COUNT = PLAIN };

/* Gives the builtin on top of the stack other C code. Returns false if LuaJIT's layout is not known. */
static bool replace_code(lua_State *state, lua_CFunction replacement) {
    lua_CFunction *code = object_layout_code_of(state, -1);
    if (code) {
        *code = replacement;
    }
    return code != NULL;
}

/* ---- Arguments and captures ---- */

static struct slice check_string(lua_State *state, int index) {
    struct slice text;
    text.data = luaL_checklstring(state, index, &text.size);
    return text;
}

/* Field by field, because clearing the captures would take as long as a short match. */
static void start_matcher(struct matcher *matcher, lua_State *state, struct slice subject) {
    matcher->stop = stop_flag_of(state);
    matcher->state = state;
    matcher->subject = subject.data;
    matcher->subject_end = subject.data + subject.size;
}

/* The first capture of a pattern that has none is the whole match. */
static struct capture capture_at(const struct matcher *matcher, int index) {
    if (index == 0 && matcher->capture_count == 0) {
        return matcher->whole;
    }
    if (index >= matcher->capture_count) {
        luaL_error(matcher->state, "invalid capture index");
    }
    if (matcher->unfinished >> index & 1) {
        luaL_error(matcher->state, "unfinished capture");
    }
    return matcher->captures[index];
}

static inline void push_capture(const struct matcher *matcher, struct capture capture) {
    matcher_check_stop(matcher);
    if (capture.end) {
        lua_pushlstring(matcher->state, capture.start, (size_t)(capture.end - capture.start));
    } else {
        lua_pushinteger(matcher->state, capture.start - matcher->subject + 1);
    }
}

static inline int push_captures(const struct matcher *matcher) {
    int count = matcher->capture_count > 0 ? matcher->capture_count : 1;
    if (count > LUA_MINSTACK / 2) {
        luaL_checkstack(matcher->state, count, "too many captures");
    }
    for (int i = 0; i < count; i++) {
        push_capture(matcher, capture_at(matcher, i));
    }
    return count;
}

/* ---- string.find and string.match ---- */

/* The byte at a position that counts from either end. NULL if it is not in the subject or just behind it. */
static const char *at_position(struct slice subject, lua_Number position) {
    lua_Number size = (lua_Number)subject.size;
    if (position >= 1 && position <= size + 1) {
        return subject.data + (ptrdiff_t)position - 1;
    }
    return position <= -1 && position >= -size ? subject.data + subject.size + (ptrdiff_t)position : NULL;
}

/* Where LuaJIT's find, given the same subject and start, finds the empty string, or 0. It is called as plain C: if the
 * compiler is recording the builtin's caller, it would take a lua_call from here for a part of the trace. */
static lua_Integer find_empty_string(lua_State *state) {
    lua_pushvalue(state, PATTERN);
    int saved_pattern = lua_gettop(state);
    lua_pushliteral(state, "");
    lua_replace(state, PATTERN);
    /* It stores its results over the last two values. */
    lua_settop(state, saved_pattern + 2);
    lua_Integer position = lua_tointeger(state, -atomic_load(&original_find)(state));
    lua_settop(state, saved_pattern);
    lua_replace(state, PATTERN);
    return position;
}

/* Where the search starts, or NULL if it finds nothing. What a position outside the subject means depends on how LuaJIT
 * was built and on the processor, so LuaJIT is asked. */
static const char *check_init(lua_State *state, struct slice subject) {
    const char *from = at_position(subject, luaL_optnumber(state, INIT, 1));
    if (from) {
        return from;
    }
    lua_Integer position = find_empty_string(state);
    return position > 0 ? subject.data + position - 1 : NULL;
}

static inline bool search(lua_State *state, struct matcher *matcher, bool may_be_text) {
    int argument_count = lua_gettop(state);
    struct slice subject = check_string(state, SUBJECT);
    struct slice pattern = check_string(state, PATTERN);
    const char *from = argument_count >= INIT ? check_init(state, subject) : subject.data;
    if (!from) {
        return false;
    }
    start_matcher(matcher, state, subject);
    if (may_be_text &&
        ((argument_count >= PLAIN && lua_toboolean(state, PLAIN)) || matcher_is_text(matcher, pattern))) {
        return matcher_find_text(matcher, from, pattern);
    }
    bool is_anchored = pattern.data[0] == '^';
    return matcher_find(matcher, from, pattern.data + is_anchored, is_anchored);
}

static int string_find(lua_State *state) {
    struct matcher matcher;
    if (!search(state, &matcher, true)) {
        lua_pushnil(state);
        return 1;
    }
    lua_pushinteger(state, matcher.whole.start - matcher.subject + 1);
    lua_pushinteger(state, matcher.whole.end - matcher.subject);
    return matcher.capture_count > 0 ? 2 + push_captures(&matcher) : 2;
}

static int string_match(lua_State *state) {
    struct matcher matcher;
    if (!search(state, &matcher, false)) {
        lua_pushnil(state);
        return 1;
    }
    return push_captures(&matcher);
}

/* Called through the FFI by lua/moonq/patterns.lua, which declares it and says what it returns. */
static int find_briefly(const char *subject, int size, double init, const char *pattern, int pattern_size,
                        int is_plain) {
    const char *from = at_position((struct slice){subject, (size_t)size}, init);
    if (!from) {
        return -1;
    }
    switch (matcher_find_briefly(&from, subject + size, (struct slice){pattern, (size_t)pattern_size}, is_plain)) {
    case BRIEF_FOUND:
        return (int)(from - subject) + 1;
    case BRIEF_ABSENT:
        return 0;
    case BRIEF_UNFINISHED:
        return (int)(subject - from) - 1;
    default:
        return -1;
    }
}

/* ---- string.gmatch ---- */

/* The upvalues of LuaJIT's iterator. The offset, where the next search starts, is 0 at first. */
enum { ITERATOR_SUBJECT = lua_upvalueindex(1), ITERATOR_PATTERN = lua_upvalueindex(2), OFFSET = lua_upvalueindex(3) };

static int next_match(lua_State *state) {
    struct slice subject;
    subject.data = lua_tolstring(state, ITERATOR_SUBJECT, &subject.size);
    size_t offset = (size_t)lua_tointeger(state, OFFSET);
    struct matcher matcher;
    start_matcher(&matcher, state, subject);
    if (offset > subject.size ||
        !matcher_find(&matcher, subject.data + offset, lua_tostring(state, ITERATOR_PATTERN), false)) {
        return 0;
    }
    lua_pushinteger(state, matcher.whole.end - subject.data + (matcher.whole.end == matcher.whole.start));
    lua_replace(state, OFFSET);
    return push_captures(&matcher);
}

/* Returns LuaJIT's own iterator with its code replaced. One trace fits all such iterators, whereas a trace that calls
 * any other C closure fits only that closure, and keeps it alive. */
static int string_gmatch(lua_State *state) {
    lua_CFunction make_iterator = original_gmatch;
    make_iterator(state);
    replace_code(state, next_match);
    return 1;
}

/* ---- string.gsub ---- */

enum { OUTPUT = MAX_COUNT + 1, LARGEST_STRING = 0x7fffff00 };

/* The result so far. A luaL_Buffer would take 8 KiB of the C stack, and join long pieces without looking for a stop. */
struct output {
    char *data; /* `initial`, or the userdata at the index OUTPUT */
    size_t size;
    size_t capacity;
    char initial[512];
};

static void copy_in_chunks(const struct matcher *matcher, char *to, const char *from, size_t size) {
    for (size_t done = 0; done < size; done += MATCHER_CHUNK_SIZE) {
        matcher_check_stop(matcher);
        memcpy(to + done, from + done, size - done < MATCHER_CHUNK_SIZE ? size - done : MATCHER_CHUNK_SIZE);
    }
}

static void grow(const struct matcher *matcher, struct output *output, size_t needed) {
    if (needed >= LARGEST_STRING) {
        lua_pushliteral(matcher->state, "not enough memory");
        lua_error(matcher->state);
    }
    size_t doubled = output->capacity < LARGEST_STRING / 2 ? output->capacity * 2 : LARGEST_STRING - 1;
    output->capacity = needed > doubled ? needed : doubled;
    char *data = lua_newuserdata(matcher->state, output->capacity);
    copy_in_chunks(matcher, data, output->data, output->size);
    lua_replace(matcher->state, OUTPUT);
    output->data = data;
}

static inline void append(const struct matcher *matcher, struct output *output, const char *start, const char *end) {
    size_t size = (size_t)(end - start);
    if (size > output->capacity - output->size) {
        grow(matcher, output, output->size + size);
    }
    if (size == 1) {
        output->data[output->size] = *start;
    } else {
        copy_in_chunks(matcher, output->data + output->size, start, size);
    }
    output->size += size;
}

/* Pops what a match is replaced with, and appends it. */
static void append_value(const struct matcher *matcher, struct output *output) {
    lua_State *state = matcher->state;
    size_t size;
    const char *text = lua_tolstring(state, -1, &size);
    if (text) {
        append(matcher, output, text, text + size);
    } else if (!lua_toboolean(state, -1)) {
        append(matcher, output, matcher->whole.start, matcher->whole.end);
    } else {
        luaL_error(state, "invalid replacement value (a %s)", luaL_typename(state, -1));
    }
    lua_pop(state, 1);
}

static void append_capture(const struct matcher *matcher, struct output *output, struct capture capture) {
    if (capture.end) {
        append(matcher, output, capture.start, capture.end);
    } else {
        push_capture(matcher, capture);
        append_value(matcher, output);
    }
}

/* As in LuaJIT, a "%" at the end of the template stands for the NUL that follows it. */
static void append_template(const struct matcher *matcher, struct output *output, struct slice template) {
    for (size_t i = 0; i < template.size; i++) {
        matcher_check_stop(matcher);
        bool is_escaped = template.data[i] == '%';
        i += is_escaped;
        const char *byte = template.data + i;
        if (is_escaped && *byte >= '0' && *byte <= '9') {
            append_capture(matcher, output, *byte == '0' ? matcher->whole : capture_at(matcher, *byte - '1'));
        } else {
            append(matcher, output, byte, byte + 1);
        }
    }
}

/* Returns the type of the replacement, and sets `template` if it is a string or a number. */
static int check_replacement(lua_State *state, struct slice *template) {
    int type = lua_type(state, REPLACEMENT);
    if (type == LUA_TSTRING || type == LUA_TNUMBER) {
        *template = check_string(state, REPLACEMENT);
    } else if (type != LUA_TFUNCTION && type != LUA_TTABLE) {
        luaL_argerror(state, REPLACEMENT, "string/function/table expected");
    }
    return type;
}

static void append_replacement(const struct matcher *matcher, struct output *output, int type, struct slice template) {
    lua_State *state = matcher->state;
    if (type == LUA_TFUNCTION) {
        lua_pushvalue(state, REPLACEMENT);
        lua_call(state, push_captures(matcher), 1);
        append_value(matcher, output);
    } else if (type == LUA_TTABLE) {
        push_capture(matcher, capture_at(matcher, 0));
        lua_gettable(state, REPLACEMENT);
        append_value(matcher, output);
    } else {
        append_template(matcher, output, template);
    }
}

static int string_gsub(lua_State *state) {
    nesting_enter(&vm_of(state)->nesting, state);
    struct slice subject = check_string(state, SUBJECT);
    const char *pattern = check_string(state, PATTERN).data;
    int max_count = (int)luaL_optinteger(state, MAX_COUNT, (lua_Integer)subject.size + 1);
    struct slice template = {0};
    int type = check_replacement(state, &template);
    bool is_anchored = pattern[0] == '^';
    lua_settop(state, OUTPUT);
    struct matcher matcher;
    start_matcher(&matcher, state, subject);
    struct output output;
    output.data = output.initial;
    output.size = 0;
    output.capacity = sizeof output.initial;

    int count = 0;
    const char *copied = subject.data;
    const char *from = subject.data;
    while (count < max_count && matcher_find(&matcher, from, pattern + is_anchored, is_anchored)) {
        matcher_check_stop(&matcher);
        append(&matcher, &output, copied, matcher.whole.start);
        append_replacement(&matcher, &output, type, template);
        count++;
        copied = matcher.whole.end;
        from = copied + (matcher.whole.end == matcher.whole.start);
        if (is_anchored || from > matcher.subject_end) {
            break;
        }
    }
    if (count > 0) {
        append(&matcher, &output, copied, matcher.subject_end);
        lua_pushlstring(state, output.data, output.size);
    } else {
        lua_pushvalue(state, SUBJECT);
    }
    lua_pushinteger(state, count);
    return 2;
}

/* ---- Installing ---- */

void patterns_install(struct vm *vm, lua_State *state) {
    static __typeof__(find_briefly) *const FIND_BRIEFLY = find_briefly;
    static const luaL_Reg FUNCTIONS[] = {
        {"find", string_find}, {"match", string_match}, {"gmatch", string_gmatch}, {"gsub", string_gsub}, {NULL, NULL},
    };
    lua_getglobal(state, LUA_STRLIBNAME);
    int library = lua_gettop(state);
    int builtin_find = library + 1;
    lua_getfield(state, library, "find");
    lua_getfield(state, library, "gmatch");
    original_find = lua_tocfunction(state, builtin_find);
    original_gmatch = lua_tocfunction(state, -1);
    lua_pushvalue(state, library);
    vm_set_functions(vm, state, FUNCTIONS);
    lua_settop(state, builtin_find);
    /* Without the compiler, the part of string.find that is written in Lua would only cost time. */
    if (vm->setup.settings->lua.jit && replace_code(state, string_find)) {
        push_embedded_chunk(state, "=moonq/patterns.lua", embedded_lua_moonq_patterns_lua);
        lua_pushvalue(state, builtin_find);
        lua_getfield(state, library, "find");
        lua_pushlightuserdata(state, (void *)&FIND_BRIEFLY);
        lua_call(state, 3, 1);
        lua_setfield(state, library, "find");
    }
    lua_settop(state, library - 1);
}
