#include "exec/lua/stdlib/finalizers.h"

#include "exec/lua/state/force_stop.h"
#include "exec/lua/state/stack.h"

#include <stdio.h>

extern const char embedded_lua_moonq_finalizers_lua[];

/* Each finalizer that loops takes a few signals. Beyond this many in one state, those in Lua are skipped. */
enum { MOST_STOPPED_FINALIZERS = 100, LONGEST_WARNING = 1000 };

enum { UPVALUE_VM = 1, UPVALUE_FINALIZER };

/* Nothing here may raise, so an error that is not a string is known only by its type. */
static void log_failure(const struct vm *vm, lua_State *state, bool was_stopped) {
    char text[LONGEST_WARNING] = "a finalizer did not end in time, and was stopped";
    if (!was_stopped && lua_type(state, -1) == LUA_TSTRING) {
        snprintf(text, sizeof text, "a finalizer raised an error: %s", lua_tostring(state, -1));
    } else if (!was_stopped) {
        snprintf(text, sizeof text, "a finalizer raised an error, which is a %s", luaL_typename(state, -1));
    }
    vm->setup.ops->log(vm->setup.attempt, (struct log_entry){MOONQ_LOG_WARN, slice_of(text)});
}

static int call_protected(lua_State *state) {
    struct vm *vm = vm_of(state);
    lua_pushvalue(state, lua_upvalueindex(UPVALUE_FINALIZER));
    if (vm->stopped_finalizers >= MOST_STOPPED_FINALIZERS && !lua_iscfunction(state, -1)) {
        return 0;
    }
    lua_insert(state, 1);
    force_stop_enter_finalizer(vm);
    int status = lua_pcall(state, lua_gettop(state) - 1, 0, 0);
    bool was_stopped = force_stop_leave_finalizer(vm);
    if (status != 0) {
        vm->stopped_finalizers += was_stopped;
        log_failure(vm, state, was_stopped);
    }
    return 0;
}

/* Replaces the finalizer on top of the stack with a protected one, unless it is one. */
static void protect_top(lua_State *state) {
    if (lua_tocfunction(state, -1) != call_protected) {
        lua_pushvalue(state, lua_upvalueindex(UPVALUE_VM));
        lua_insert(state, -2);
        lua_pushcclosure(state, call_protected, 2);
    }
}

static int protect(lua_State *state) {
    lua_settop(state, 1);
    protect_top(state);
    return 1;
}

/* Protects the __gc field of the value on top of the stack, if that is a table with such a field. Returns true to Lua
 * if the field was not protected yet. */
static int protect_metatable(lua_State *state) {
    if (!lua_istable(state, -1)) {
        return 0;
    }
    lua_pushliteral(state, "__gc");
    lua_pushvalue(state, -1);
    lua_rawget(state, -3);
    if (lua_isnil(state, -1) || lua_tocfunction(state, -1) == call_protected) {
        return 0;
    }
    protect_top(state);
    lua_rawset(state, -3);
    lua_pushboolean(state, true);
    return 1;
}

/* The finalizer of a proxy's guard, whose environment holds the proxy. It is in C, so that no stop can skip it. */
static int protect_proxy(lua_State *state) {
    lua_getfenv(state, 1);
    lua_rawgeti(state, -1, 1);
    return lua_getmetatable(state, -1) ? protect_metatable(state) : 0;
}

void finalizers_protect(struct vm *vm, lua_State *state) {
    static const luaL_Reg FUNCTIONS[] = {
        {"protect", protect},
        {"protect_metatable", protect_metatable},
        {"protect_proxy", protect_proxy},
        {NULL, NULL},
    };
    push_embedded_chunk(state, "=moonq/finalizers.lua", embedded_lua_moonq_finalizers_lua);
    lua_newtable(state);
    vm_set_functions(vm, state, FUNCTIONS);
    lua_call(state, 1, 1);
}
