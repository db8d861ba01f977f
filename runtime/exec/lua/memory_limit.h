/* Enforces limits.memory on a Lua state, by wrapping its allocator.
 *
 * LuaJIT has no emergency collection, so the collector is made to work harder as the state nears the limit. LuaJIT can
 * also crash when an allocation fails in the interpreter or in compiled code, so no allocation is refused there: past
 * the limit the owner is told to stop the code, and 1 MiB further on it is told to jump out. */
#ifndef MOONQ_EXEC_LUA_MEMORY_LIMIT_H
#define MOONQ_EXEC_LUA_MEMORY_LIMIT_H

#include <lua.h>
#include <stdbool.h>
#include <stdint.h>

/* The stack that a thread needs so that recursion through C callbacks counts as out of memory before it overflows. */
#define MEMORY_LIMIT_STACK_SIZE ((size_t)160 << 20)

struct memory_limit {
    /* Set by the owner. `on_exceeded` is called inside the allocator. If it returns although `must_jump` is set, the
     * allocation fails. */
    size_t limit;
    void (*on_exceeded)(struct memory_limit *memory, bool must_jump);
    size_t used_after_gc; /* after the last full collection between jobs */

    lua_State *state;
    lua_Alloc base_alloc; /* LuaJIT's own allocator */
    void *base_alloc_data;
    size_t used;
    /* While `used` stays in this range, an allocation needs no further checks and the collector no tuning. */
    size_t range_start;
    size_t range_size;
    uintptr_t stack_floor; /* a C frame below this address is too deep */
    bool refuse_next;      /* see memory_limit_raise */
};

/* Must be the first thing done to a new state, in a protected call. */
void memory_limit_attach(struct memory_limit *memory, lua_State *state);
/* The limit that is attached to this state, or NULL. */
struct memory_limit *memory_limit_of(lua_State *state);
/* Raises Lua's memory error, which unlike any other error calls no xpcall handler. */
void memory_limit_raise(struct memory_limit *memory, lua_State *state);
/* Raises the limit enough for a stopped state to run its on_stop functions and finalizers. */
void memory_limit_extend(struct memory_limit *memory);

/* Whether the garbage of earlier jobs could take a significant part of the next job's memory. */
static inline bool memory_limit_needs_gc(const struct memory_limit *memory) {
    return memory->used > memory->used_after_gc + memory->limit / 4;
}

#endif
