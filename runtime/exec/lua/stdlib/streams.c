/* The C half of lua/moonq/streams.lua. */
#include "exec/lua/stdlib/streams.h"
#include "exec/lua/state/stack.h"

#include "exec/lua/state/force_stop.h"
#include "os/stream.h"

#include <lualib.h>
#include <stdlib.h>

extern const char embedded_lua_moonq_streams_lua[];

/* The upvalues of a wrapper, after the vm. FILE_SOURCE is the file that the original works on, or a function that
 * returns that file, or nil if the file is the first argument. */
enum { FILE_METATABLE = 2, ORIGINAL, FILE_SOURCE, UPVALUE_COUNT = FILE_SOURCE };

/* NULL if the value is not an open file. */
static FILE *stream_at(lua_State *state, int index) {
    /* As in Lua 5.1, a file's userdata begins with its stream. */
    FILE *const *file = lua_touserdata(state, index);
    if (!file || !lua_getmetatable(state, index)) {
        return NULL;
    }
    bool is_file = lua_rawequal(state, -1, lua_upvalueindex(FILE_METATABLE));
    lua_pop(state, 1);
    return is_file ? *file : NULL;
}

static FILE *find_stream(lua_State *state) {
    int source = lua_upvalueindex(FILE_SOURCE);
    int type = lua_type(state, source);
    if (type != LUA_TFUNCTION) {
        return stream_at(state, type == LUA_TNIL ? 1 : source);
    }
    lua_pushvalue(state, source);
    lua_call(state, 0, 1);
    FILE *stream = stream_at(state, -1);
    lua_pop(state, 1);
    return stream;
}

/* The original was called from C, so its error lacks the script's position and the function's name. */
static int raise_again(lua_State *state, int status) {
    static const char BEFORE[] = "bad argument #";
    static const char AFTER[] = " to '?' (";
    if (status != LUA_ERRRUN || lua_type(state, -1) != LUA_TSTRING) {
        return lua_error(state);
    }
    const char *message = lua_tostring(state, -1);
    char *rest = NULL;
    long position = strncmp(message, BEFORE, strlen(BEFORE)) == 0 ? strtol(message + strlen(BEFORE), &rest, 10) : 0;
    if (position <= 0 || strncmp(rest, AFTER, strlen(AFTER)) != 0) {
        return luaL_error(state, "%s", message);
    }
    rest += strlen(AFTER);
    lua_pushlstring(state, rest, strlen(rest) - strlen(")"));
    return luaL_argerror(state, (int)position, lua_tostring(state, -1));
}

/* Replaces the arguments with the original's results. `stream` may be NULL. */
static int call_original(lua_State *state, FILE *stream, bool is_for_reading) {
    struct vm *vm = vm_of(state);
    lua_pushvalue(state, lua_upvalueindex(ORIGINAL));
    lua_insert(state, 1);
    struct stream_use use;
    if (stream) {
        if (!stream_lock(&use, stream, is_for_reading, &vm->must_unwind)) {
            return force_stop_raise(state);
        }
        use.outer = vm->stream_use;
        vm->stream_use = &use;
    }
    int status = lua_pcall(state, lua_gettop(state) - 1, LUA_MULTRET, 0);
    if (stream) {
        vm->stream_use = use.outer;
        stream_unlock(&use);
    }
    force_stop_check(vm, state);
    return status == 0 ? lua_gettop(state) : raise_again(state, status);
}

static int call_reader(lua_State *state) {
    return call_original(state, find_stream(state), true);
}

static int call_other(lua_State *state) {
    return call_original(state, find_stream(state), false);
}

/* Replaces the original and the file's source, on top of the stack, with their wrapper. */
static void wrap_top(lua_State *state, lua_CFunction wrapper) {
    lua_pushvalue(state, lua_upvalueindex(1));
    lua_insert(state, -3);
    lua_pushvalue(state, lua_upvalueindex(FILE_METATABLE));
    lua_insert(state, -3);
    lua_pushcclosure(state, wrapper, UPVALUE_COUNT);
}

/* ---- Iterators ---- */

static int call_lines(lua_State *state) {
    call_original(state, NULL, false);
    /* The first upvalue of LuaJIT's iterator is its file. */
    lua_getupvalue(state, 1, 1);
    wrap_top(state, call_reader);
    return 1;
}

static int read_or_close(lua_State *state) {
    int count = call_reader(state);
    if (!lua_isnil(state, 1)) {
        return count;
    }
    FILE **file = lua_touserdata(state, lua_upvalueindex(FILE_SOURCE));
    fclose(*file);
    *file = NULL;
    return 0;
}

/* io.lines with a file's name. LuaJIT's own iterator would close the stream while it is locked. So the original here is
 * the method `lines`, and the file's source is io.open. */
static int open_lines(lua_State *state) {
    luaL_checkstring(state, 1);
    /* LuaJIT's iterator leaves the file open if it was given formats. */
    lua_CFunction iterator = lua_gettop(state) == 1 ? read_or_close : call_reader;
    lua_pushvalue(state, lua_upvalueindex(FILE_SOURCE));
    lua_pushvalue(state, 1);
    lua_call(state, 1, 2);
    if (lua_isnil(state, -2)) {
        return luaL_argerror(state, 1, lua_tostring(state, -1));
    }
    lua_pop(state, 1);
    lua_replace(state, 1);
    call_original(state, NULL, false);
    lua_getupvalue(state, 1, 1);
    wrap_top(state, iterator);
    return 1;
}

/* ---- Setting up ---- */

/* Takes the kind of wrapper, the original and the file's source. */
static int guard(lua_State *state) {
    static const char *const KINDS[] = {"read", "other", "lines", "open_lines", NULL};
    static const lua_CFunction WRAPPERS[] = {call_reader, call_other, call_lines, open_lines};
    lua_CFunction wrapper = WRAPPERS[luaL_checkoption(state, 1, NULL, KINDS)];
    lua_settop(state, 3);
    wrap_top(state, wrapper);
    return 1;
}

void streams_guard(struct vm *vm, lua_State *state) {
    push_embedded_chunk(state, "=moonq/streams.lua", embedded_lua_moonq_streams_lua);
    lua_pushlightuserdata(state, vm);
    luaL_getmetatable(state, LUA_FILEHANDLE);
    lua_pushcclosure(state, guard, 2);
    lua_call(state, 1, 1);
}
