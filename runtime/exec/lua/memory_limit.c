/* The memory limit.
 *
 * LuaJIT has no emergency collection, so the allowance hurries the collector as the room runs out. And it can crash
 * when an allocation fails in the interpreter or on a trace, so the allowance refuses none there: past the limit it
 * sets the stop hook and grants some headroom, and past the headroom it jumps out. */
#include "exec/lua/vm.h"

enum {
    HEADROOM = 1 << 20,
    ROOM_FOR_LAST_WORDS = 16 << 20,
    BANDS = 64,
    /* LuaJIT's own pace, in percent. */
    USUAL_PAUSE = 200,
    USUAL_SPEED = 200,
    SHORTEST_PAUSE = 103,
    /* Lua's stack limit bounds how much deeper a recursion can get between two allocations, at under 100 MiB. */
    DEEPEST_STACK = 32 << 20,
    /* No real request has this size, and the hook's gets no further than the allowance. */
    REFUSED_SIZE = 0x7ff00000,
};

/* Starts each cycle before half of the room is gone, and runs it fast enough to end within the rest. */
static void set_pace(struct vm *vm, size_t used) {
    size_t room = vm->allowance.limit - used + 1;
    size_t pause = 100 + 50 * room / (used + 1);
    size_t speed = 400 * used / room;
    pause = pause < SHORTEST_PAUSE ? SHORTEST_PAUSE : pause;
    lua_gc(vm->main, LUA_GCSETPAUSE, pause < USUAL_PAUSE ? (int)pause : USUAL_PAUSE);
    /* 0 finishes a cycle in one step. */
    speed = speed < USUAL_SPEED ? USUAL_SPEED : speed;
    lua_gc(vm->main, LUA_GCSETSTEPMUL, room < vm->allowance.limit / 4 ? 0 : (int)speed);
}

static void enter_band(struct vm *vm, size_t used) {
    struct allowance *allowance = &vm->allowance;
    size_t relaxed = allowance->limit / 3;
    size_t width = allowance->limit / BANDS;
    allowance->band_start = used < relaxed ? 0 : used - width;
    size_t band_end = used < relaxed ? relaxed : used + width;
    allowance->band_size = (band_end < allowance->limit ? band_end : allowance->limit) - allowance->band_start;
    set_pace(vm, used);
}

static void exceed(struct vm *vm) {
    if (!vm->allowance.exceeded && vm->can_escape) {
        vm->allowance.exceeded = true;
        vm_set_stop_hook(vm);
        vm->setup.ops->exceed_memory(vm->setup.attempt);
    }
}

static __attribute__((noinline)) bool permit(struct vm *vm, size_t used, size_t old_size, size_t new_size) {
    struct allowance *allowance = &vm->allowance;
    bool too_deep = (uintptr_t)__builtin_frame_address(0) < allowance->stack_floor;
    if (allowance->refuse_next && new_size >= REFUSED_SIZE) {
        allowance->refuse_next = false;
        return false;
    }
    if (used <= allowance->limit && used - allowance->band_start > allowance->band_size) {
        enter_band(vm, used);
    }
    if (new_size <= old_size || (used <= allowance->limit && !too_deep)) {
        return true;
    }
    exceed(vm);
    if (too_deep || used > allowance->limit + HEADROOM) {
        vm_escape(vm);
        return false;
    }
    return true;
}

static void *allocate(void *data, void *block, size_t old_size, size_t new_size) {
    struct vm *vm = data;
    struct allowance *allowance = &vm->allowance;
    size_t used = allowance->used - old_size + new_size;
    bool unusual = used - allowance->band_start > allowance->band_size || new_size >= REFUSED_SIZE ||
                   (uintptr_t)__builtin_frame_address(0) < allowance->stack_floor;
    if (unusual && !permit(vm, used, old_size, new_size)) {
        return NULL;
    }
    allowance->used = used;
    void *moved = allowance->allocate(allowance->allocator, block, old_size, new_size);
    if (!moved && new_size > 0) {
        allowance->used += old_size - new_size;
        exceed(vm);
        vm_escape(vm);
    }
    return moved;
}

/* LuaJIT frees its arena only if its own allocator is in place at close. The state's first userdata is finalized
 * last, so the finalizers of scripts are still counted. */
static int detach(lua_State *state) {
    const struct allowance *allowance = &vm_of(state)->allowance;
    lua_setallocf(state, allowance->allocate, allowance->allocator);
    return 0;
}

void allowance_attach(struct vm *vm, lua_State *state) {
    static const luaL_Reg METHODS[] = {{"__gc", detach}, {NULL, NULL}};
    lua_newuserdata(state, 0);
    lua_newtable(state);
    vm_set_functions(vm, state, METHODS);
    lua_setmetatable(state, -2);
    lua_setfield(state, LUA_REGISTRYINDEX, "moonq.allowance");

    struct allowance *allowance = &vm->allowance;
    allowance->limit = (size_t)vm->setup.settings->limits.memory;
    allowance->stack_floor = (uintptr_t)__builtin_frame_address(0) - DEEPEST_STACK;
    allowance->used = (size_t)lua_gc(state, LUA_GCCOUNT, 0) * 1024 + (size_t)lua_gc(state, LUA_GCCOUNTB, 0);
    allowance->allocate = lua_getallocf(state, &allowance->allocator);
    lua_setallocf(state, allocate, vm);
}

struct vm *allowance_owner(lua_State *state) {
    void *vm;
    return lua_getallocf(state, &vm) == allocate ? vm : NULL;
}

void allowance_raise(struct vm *vm, lua_State *state) {
    vm->allowance.refuse_next = true;
    lua_newuserdata(state, REFUSED_SIZE);
}

void allowance_extend(struct vm *vm) {
    struct allowance *allowance = &vm->allowance;
    if (allowance->limit < allowance->used + ROOM_FOR_LAST_WORDS) {
        allowance->limit = allowance->used + ROOM_FOR_LAST_WORDS;
    }
    allowance->exceeded = false;
}
