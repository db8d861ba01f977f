/* Each function here takes the place of a builtin's C code. It does the long part of the work in steps, and calls the
 * original as plain C for the rest. So the original runs in the builtin's own frame, and its errors read as usual.
 * A replacement must not use lua_call in a case that LuaJIT compiles: the compiler would record that call too. */
#include "exec/lua/stdlib/builtins.h"
#include "exec/lua/state/stack.h"

#include "exec/lua/state/object_layout.h"
#include "exec/lua/state/stop_flag.h"
#include "exec/lua/stdlib/table_sort.h"

#include <limits.h>
#include <lualib.h>

extern const char embedded_lua_moonq_table_concat_lua[];

enum builtin { INSERT, SORT, LOAD, LOADSTRING, DATE, TIME, FORMAT, CHAR, MIN, MAX, BAND, BOR, BXOR, BUILTIN_COUNT };

enum {
    /* The parser can take time in proportion to all earlier source for each token, as for a long chain of `or`. */
    SOURCE_PIECE_SIZE = 1024,
    LONGEST_DATE_FORMAT = 64 << 10,
    /* LuaJIT reads this many digits in about a tenth of a second. */
    QUICK_TO_CONVERT = 256 << 20,
};

/* Every state of the process has the same ones. */
static _Atomic(lua_CFunction) originals[BUILTIN_COUNT];

static int call_original(lua_State *state, enum builtin builtin) {
    return atomic_load_explicit(&originals[builtin], memory_order_relaxed)(state);
}

/* For a builtin that may call Lua. Returns the vm, which a state that is being closed may have lost. */
static const struct vm *enter(lua_State *state) {
    struct vm *vm = vm_find(state);
    if (vm) {
        nesting_enter(&vm->nesting, state);
    }
    return vm;
}

/* For the coroutines of lua/moonq/sandbox.lua. */
static int check_nesting(lua_State *state) {
    enter(state);
    return 0;
}

/* ---- Tables ---- */

/* Within the array part, moving elements is one quick pass. Outside it there may be billions of positions to move, and
 * each may make the table rehash. */
static int insert(lua_State *state) {
    enum { TABLE = 1, POSITION, VALUE };
    if (lua_gettop(state) != VALUE || !lua_istable(state, TABLE)) {
        return call_original(state, INSERT);
    }
    double position = luaL_checknumber(state, POSITION);
    luaL_argcheck(state, position >= INT_MIN && position <= INT_MAX, POSITION, "position out of bounds");
    int end = (int)lua_objlen(state, TABLE) + 1;
    if (position >= 0 && (size_t)end < object_layout_array_size(state, TABLE)) {
        return call_original(state, INSERT);
    }
    for (int target = end; target > (int)position; target--) {
        stop_flag_check(state);
        lua_rawgeti(state, TABLE, target - 1);
        lua_rawseti(state, TABLE, target);
    }
    lua_rawseti(state, TABLE, (int)position);
    return 0;
}

/* The hook of a forced stop runs at each call of a comparator, even of one that is written in C. */
static int sort(lua_State *state) {
    enter(state);
    if (!lua_istable(state, 1) || !lua_isnoneornil(state, 2)) {
        return call_original(state, SORT);
    }
    table_sort(state);
    return 0;
}

/* ---- Loading source ---- */

enum { SOURCE = 1, NAME };

/* A reader for `load`. The hook of a forced stop runs at each call of it. */
static int read_piece(lua_State *state) {
    enum { READER = lua_upvalueindex(1), TEXT = lua_upvalueindex(2), OFFSET = lua_upvalueindex(3) };
    size_t offset = (size_t)lua_tointeger(state, OFFSET);
    if (offset == lua_objlen(state, TEXT) && !lua_isnil(state, READER)) {
        lua_pushvalue(state, READER);
        lua_call(state, 0, 1);
        if (lua_type(state, -1) != LUA_TSTRING) {
            return 1;
        }
        lua_replace(state, TEXT);
        offset = 0;
    }
    struct slice text = string_at(state, TEXT);
    size_t size = text.size - offset < SOURCE_PIECE_SIZE ? text.size - offset : SOURCE_PIECE_SIZE;
    lua_pushinteger(state, (lua_Integer)(offset + size));
    lua_replace(state, OFFSET);
    lua_pushlstring(state, text.data + offset, size);
    return 1;
}

/* `load` takes a string.buffer too, and gives it an empty name. */
static bool is_buffer(lua_State *state, int index) {
    if (!lua_isuserdata(state, index) || !luaL_getmetafield(state, index, "__metatable")) {
        return false;
    }
    bool matches = slice_equals(string_at(state, -1), "buffer");
    lua_pop(state, 1);
    return matches;
}

/* Pops the name that the chunk has unless the caller gave one. */
static void set_default_name(lua_State *state) {
    if (lua_isnil(state, NAME)) {
        lua_replace(state, NAME);
    } else {
        lua_pop(state, 1);
    }
}

/* Replaces a long source, or a reader that might give one, with a reader of short pieces. */
static void split_source(lua_State *state) {
    if (lua_gettop(state) == SOURCE) {
        lua_pushnil(state);
    }
    if (is_buffer(state, SOURCE) && luaL_callmeta(state, SOURCE, "__tostring")) {
        lua_replace(state, SOURCE);
        lua_pushliteral(state, "");
        set_default_name(state);
    }
    if (lua_isfunction(state, SOURCE)) {
        lua_pushvalue(state, SOURCE);
        lua_pushliteral(state, "");
    } else if (lua_type(state, SOURCE) == LUA_TSTRING && lua_objlen(state, SOURCE) > SOURCE_PIECE_SIZE) {
        lua_pushvalue(state, SOURCE);
        set_default_name(state);
        lua_pushnil(state);
        lua_pushvalue(state, SOURCE);
    } else {
        return;
    }
    lua_pushinteger(state, 0);
    lua_pushcclosure(state, read_piece, 3);
    lua_replace(state, SOURCE);
}

static int load(lua_State *state) {
    enter(state);
    split_source(state);
    return call_original(state, LOAD);
}

static int loadstring(lua_State *state) {
    enter(state);
    split_source(state);
    return call_original(state, LOADSTRING);
}

/* ---- Dates ---- */

static int date(lua_State *state) {
    bool is_too_long = lua_type(state, 1) == LUA_TSTRING && lua_objlen(state, 1) > LONGEST_DATE_FORMAT;
    luaL_argcheck(state, !is_too_long, 1, "the format is longer than the limit of 64KiB");
    return call_original(state, DATE);
}

static int os_time(lua_State *state) {
    enter(state);
    return call_original(state, TIME);
}

/* ---- Functions of any number of numbers ----
 * A string may stand for a number, and thousands of arguments may be the same long string. */

/* No string is larger than the state, so most calls are cleared without a look at their arguments. */
static bool may_convert_for_long(const struct vm *vm, lua_State *state) {
    return vm && (uint64_t)lua_gettop(state) * vm->memory.used > QUICK_TO_CONVERT;
}

/* Returns false for a string that is no number. The original will raise there, and read no further. */
static bool convert_argument(lua_State *state, int index) {
    if (lua_type(state, index) != LUA_TSTRING) {
        return true;
    }
    stop_flag_check(state);
    if (!lua_isnumber(state, index)) {
        return false;
    }
    lua_pushnumber(state, lua_tonumber(state, index));
    lua_replace(state, index);
    return true;
}

static int call_with_numbers(lua_State *state, enum builtin builtin) {
    int count = may_convert_for_long(vm_find(state), state) ? lua_gettop(state) : 0;
    for (int index = 1; index <= count && convert_argument(state, index); index++) {
    }
    return call_original(state, builtin);
}

#define DEFINE_WITH_NUMBERS(name, builtin)                                                                             \
    static int name(lua_State *state) {                                                                                \
        return call_with_numbers(state, builtin);                                                                      \
    }

DEFINE_WITH_NUMBERS(string_char, CHAR)
DEFINE_WITH_NUMBERS(math_min, MIN)
DEFINE_WITH_NUMBERS(math_max, MAX)
DEFINE_WITH_NUMBERS(bit_band, BAND)
DEFINE_WITH_NUMBERS(bit_bor, BOR)
DEFINE_WITH_NUMBERS(bit_bxor, BXOR)

static void convert_format_arguments(lua_State *state) {
    struct slice format = string_at(state, 1);
    const char *end = format.data + format.size;
    const char *next = format.data;
    int index = 2;
    while (index <= lua_gettop(state) && (next = memchr(next, '%', (size_t)(end - next)))) {
        next += 1 + strspn(next + 1, "-+ #.0123456789");
        if (next == end || (!strchr("%spq", *next) && !convert_argument(state, index))) {
            return;
        }
        index += *next++ != '%';
    }
}

static int format(lua_State *state) {
    if (may_convert_for_long(enter(state), state) && lua_type(state, 1) == LUA_TSTRING) {
        convert_format_arguments(state);
    }
    return call_original(state, FORMAT);
}

/* ---- Installing ---- */

static const struct {
    const char *library;
    luaL_Reg function;
} REPLACEMENTS[BUILTIN_COUNT] = {
    [INSERT] = {LUA_TABLIBNAME, {"insert", insert}},
    [SORT] = {LUA_TABLIBNAME, {"sort", sort}},
    [LOAD] = {"_G", {"load", load}},
    [LOADSTRING] = {"_G", {"loadstring", loadstring}},
    [DATE] = {LUA_OSLIBNAME, {"date", date}},
    [TIME] = {LUA_OSLIBNAME, {"time", os_time}},
    [FORMAT] = {LUA_STRLIBNAME, {"format", format}},
    [CHAR] = {LUA_STRLIBNAME, {"char", string_char}},
    [MIN] = {LUA_MATHLIBNAME, {"min", math_min}},
    [MAX] = {LUA_MATHLIBNAME, {"max", math_max}},
    [BAND] = {LUA_BITLIBNAME, {"band", bit_band}},
    [BOR] = {LUA_BITLIBNAME, {"bor", bit_bor}},
    [BXOR] = {LUA_BITLIBNAME, {"bxor", bit_bxor}},
};

void builtins_install(lua_State *state) {
    for (int builtin = 0; builtin < BUILTIN_COUNT; builtin++) {
        lua_getglobal(state, REPLACEMENTS[builtin].library);
        lua_getfield(state, -1, REPLACEMENTS[builtin].function.name);
        lua_CFunction *code = object_layout_code_of(state, -1);
        if (code) {
            originals[builtin] = *code;
            *code = REPLACEMENTS[builtin].function.func;
        }
        lua_pop(state, 2);
    }
    lua_pushcfunction(state, check_nesting);
    lua_setfield(state, LUA_REGISTRYINDEX, "moonq.check_nesting");
    push_embedded_chunk(state, "=moonq/table_concat.lua", embedded_lua_moonq_table_concat_lua);
    lua_call(state, 0, 0);
}
