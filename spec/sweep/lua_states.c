/* Fails the allocations of a Lua state, which does not use malloc. moonq's memory limit asks LuaJIT for the state's
 * allocator in order to wrap it, and here gets one that can fail. */
#include "faults.h"
#include "leaks.h"

#include <errno.h>
#include <lua.h>

lua_State *__real_luaL_newstate(void);
lua_State *__wrap_luaL_newstate(void);
void __real_lua_close(lua_State *state);
void __wrap_lua_close(lua_State *state);
lua_Alloc __real_lua_getallocf(lua_State *state, void **data);
lua_Alloc __wrap_lua_getallocf(lua_State *state, void **data);
void __real_lua_setallocf(lua_State *state, lua_Alloc allocate, void *data);
void __wrap_lua_setallocf(lua_State *state, lua_Alloc allocate, void *data);

static _Atomic lua_Alloc own_allocator;

/* LuaJIT's allocator never fails to shrink a block, and begins with 128 KiB, of which this much is surely left. */
enum { FIRST_ROOM = 80 << 10 };
static _Thread_local size_t growth; /* of the thread's state */

static void *allocate_or_fail(void *data, void *block, size_t old_size, size_t new_size) {
    lua_Alloc allocate = own_allocator;
    bool can_fail = new_size > old_size && (growth += new_size) > FIRST_ROOM;
    return can_fail && fault_inject(ORIGIN_LUA, ENOMEM) ? NULL : allocate(data, block, old_size, new_size);
}

lua_State *__wrap_luaL_newstate(void) {
    lua_State *state = fault_inject(ORIGIN_MOONQ, ENOMEM) ? NULL : __real_luaL_newstate();
    growth = 0;
    if (state) {
        own_allocator = __real_lua_getallocf(state, NULL);
    }
    return leaks_track(state, __builtin_return_address(0));
}

void __wrap_lua_close(lua_State *state) {
    leaks_untrack(state);
    __real_lua_close(state);
}

lua_Alloc __wrap_lua_getallocf(lua_State *state, void **data) {
    lua_Alloc allocate = __real_lua_getallocf(state, data);
    return allocate == own_allocator ? allocate_or_fail : allocate;
}

/* LuaJIT frees its arena only if its own allocator is in place at close. */
void __wrap_lua_setallocf(lua_State *state, lua_Alloc allocate, void *data) {
    if (allocate == allocate_or_fail) {
        leaks_untrack(data);
        __real_lua_setallocf(state, own_allocator, data);
        return;
    }
    void *arena;
    if (__real_lua_getallocf(state, &arena) == own_allocator) {
        leaks_track(arena, __builtin_return_address(0));
    }
    __real_lua_setallocf(state, allocate, data);
}
