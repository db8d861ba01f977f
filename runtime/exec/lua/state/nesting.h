/* Limits how deeply the library's C functions and the Lua code that they call back may nest, as in a recursion through
 * string.gsub. LuaJIT sets no limit. Yet it goes through the whole Lua stack for each C frame that an error passes, and
 * coroutines multiply the depth until the C stack overflows.
 *
 * An error may end a call at any point, so calls are not counted down. A call has ended once a later one begins at the
 * same depth of the C stack, or above it. */
#ifndef MOONQ_EXEC_LUA_STATE_NESTING_H
#define MOONQ_EXEC_LUA_STATE_NESTING_H

#include <lauxlib.h>
#include <stdint.h>

enum { DEEPEST_NESTING = 2000 };

struct nesting {
    int count;
    uint32_t frames[DEEPEST_NESTING]; /* the low bits of each call's stack address, outermost first */
};

/* A C function that may call Lua begins with this. Raises if it is nested too deeply. */
static inline void nesting_enter(struct nesting *nesting, lua_State *state) {
    uint32_t frame = (uint32_t)(uintptr_t)__builtin_frame_address(0);
    while (nesting->count > 0 && (int32_t)(frame - nesting->frames[nesting->count - 1]) >= 0) {
        nesting->count--;
    }
    if (nesting->count == DEEPEST_NESTING) {
        luaL_error(state, "C stack overflow: library calls are nested deeper than the limit of %d", DEEPEST_NESTING);
    }
    nesting->frames[nesting->count++] = frame;
}

#endif
