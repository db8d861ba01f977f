#include "exec/lua/memory_limit.h"

enum {
    OVERSHOOT = 1 << 20,
    CLEANUP_MEMORY = 16 << 20,
    RANGE_COUNT = 64,
    /* LuaJIT's default pause and step multiplier, in percent. */
    DEFAULT_PAUSE = 200,
    DEFAULT_SPEED = 200,
    SHORTEST_PAUSE = 103,
    /* Lua's stack limit bounds how much deeper a recursion can get between two allocations, at under 100 MiB. */
    DEEPEST_STACK = 32 << 20,
    /* No real allocation has this size. memory_limit_raise asks for it, and is refused before LuaJIT's allocator is
       called. */
    REFUSED_SIZE = 0x7ff00000,
};

/* Starts each collection cycle before half of the available memory is used, and runs it fast enough to end within the
 * other half. */
static void tune_collector(struct memory_limit *memory, size_t used) {
    size_t available = memory->limit - used + 1;
    size_t pause = 100 + 50 * available / (used + 1);
    size_t speed = 400 * used / available;
    pause = pause < SHORTEST_PAUSE ? SHORTEST_PAUSE : pause;
    lua_gc(memory->state, LUA_GCSETPAUSE, pause < DEFAULT_PAUSE ? (int)pause : DEFAULT_PAUSE);
    /* 0 finishes a cycle in one step. */
    speed = speed < DEFAULT_SPEED ? DEFAULT_SPEED : speed;
    lua_gc(memory->state, LUA_GCSETSTEPMUL, available < memory->limit / 4 ? 0 : (int)speed);
}

/* Tunes the collector, and chooses how far `used` may move before it is tuned again. */
static void set_range(struct memory_limit *memory, size_t used) {
    size_t tuning_start = memory->limit / 3;
    size_t width = memory->limit / RANGE_COUNT;
    memory->range_start = used < tuning_start ? 0 : used - width;
    size_t range_end = used < tuning_start ? tuning_start : used + width;
    memory->range_size = (range_end < memory->limit ? range_end : memory->limit) - memory->range_start;
    tune_collector(memory, used);
}

/* The allocator's slow path. Returns whether the allocation may go ahead. */
static __attribute__((noinline)) bool check_allocation(struct memory_limit *memory, size_t used, size_t old_size,
                                                       size_t new_size) {
    bool too_deep = (uintptr_t)__builtin_frame_address(0) < memory->stack_floor;
    if (memory->refuse_next && new_size >= REFUSED_SIZE) {
        memory->refuse_next = false;
        return false;
    }
    if (used <= memory->limit && used - memory->range_start > memory->range_size) {
        set_range(memory, used);
    }
    if (new_size <= old_size || (used <= memory->limit && !too_deep)) {
        return true;
    }
    bool must_jump = too_deep || used > memory->limit + OVERSHOOT;
    memory->on_exceeded(memory, must_jump);
    return !must_jump;
}

static void *allocate(void *data, void *block, size_t old_size, size_t new_size) {
    struct memory_limit *memory = data;
    size_t used = memory->used - old_size + new_size;
    bool unusual = used - memory->range_start > memory->range_size || new_size >= REFUSED_SIZE ||
                   (uintptr_t)__builtin_frame_address(0) < memory->stack_floor;
    if (unusual && !check_allocation(memory, used, old_size, new_size)) {
        return NULL;
    }
    memory->used = used;
    void *moved = memory->base_alloc(memory->base_alloc_data, block, old_size, new_size);
    if (!moved && new_size > 0) {
        memory->used += old_size - new_size;
        memory->on_exceeded(memory, true);
    }
    return moved;
}

/* LuaJIT frees its arena only if its own allocator is in place at close. The state's first userdata is finalized
 * last, so the finalizers of scripts are still counted. */
static int detach(lua_State *state) {
    const struct memory_limit *memory = lua_touserdata(state, lua_upvalueindex(1));
    lua_setallocf(state, memory->base_alloc, memory->base_alloc_data);
    return 0;
}

void memory_limit_attach(struct memory_limit *memory, lua_State *state) {
    lua_newuserdata(state, 0);
    lua_newtable(state);
    lua_pushlightuserdata(state, memory);
    lua_pushcclosure(state, detach, 1);
    lua_setfield(state, -2, "__gc");
    lua_setmetatable(state, -2);
    lua_setfield(state, LUA_REGISTRYINDEX, "moonq.memory_limit");

    memory->state = state;
    memory->stack_floor = (uintptr_t)__builtin_frame_address(0) - DEEPEST_STACK;
    memory->used = (size_t)lua_gc(state, LUA_GCCOUNT, 0) * 1024 + (size_t)lua_gc(state, LUA_GCCOUNTB, 0);
    memory->base_alloc = lua_getallocf(state, &memory->base_alloc_data);
    lua_setallocf(state, allocate, memory);
}

struct memory_limit *memory_limit_of(lua_State *state) {
    void *memory;
    return lua_getallocf(state, &memory) == allocate ? memory : NULL;
}

void memory_limit_raise(struct memory_limit *memory, lua_State *state) {
    memory->refuse_next = true;
    lua_newuserdata(state, REFUSED_SIZE);
}

void memory_limit_extend(struct memory_limit *memory) {
    if (memory->limit < memory->used + CLEANUP_MEMORY) {
        memory->limit = memory->used + CLEANUP_MEMORY;
    }
}
