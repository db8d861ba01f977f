#include "exec/lua/vm.h"

#include "exec/lua/library.h"
#include "exec/lua/sources.h"

#include <luajit.h>
#include <lualib.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#define SLOTS "moonq.slots"
#define STEP_ERROR "moonq.step_error"
#define STEP_TRACEBACK "moonq.step_traceback"
#define SPARE "moonq.spare"

void vm_set_functions(struct vm *vm, lua_State *state, const luaL_Reg *functions) {
    lua_pushlightuserdata(state, vm);
    luaL_setfuncs(state, functions, 1);
}

/* Pops a traceback and keeps it, less any frames of moonq's own at its end. */
static void record_traceback(struct vm *vm, lua_State *state) {
    struct slice text;
    text.data = lua_tolstring(state, -1, &text.size);
    const char *last_line;
    while ((last_line = memrchr(text.data, '\n', text.size)) &&
           (strncmp(last_line, "\n\t[C]: at ", 10) == 0 || strncmp(last_line, "\n\tmoonq/", 8) == 0)) {
        text.size = (size_t)(last_line - text.data);
    }
    buffer_clear(&vm->traceback);
    buffer_append(&vm->traceback, text.data, last_line ? text.size : 0);
    lua_pop(state, 1);
}

/* For a handler, whose argument is the error. */
static void push_error_traceback(const struct vm *vm, lua_State *state) {
    lua_getfield(state, LUA_REGISTRYINDEX, STEP_ERROR);
    bool has_left_step = vm->has_step_error && lua_rawequal(state, 1, -1);
    lua_pop(state, 1);
    if (has_left_step) {
        lua_getfield(state, LUA_REGISTRYINDEX, STEP_TRACEBACK);
    } else {
        luaL_traceback(state, state, NULL, 1);
    }
}

static int handle_error(lua_State *state) {
    struct vm *vm = vm_of(state);
    if (!vm->instance.poisoned) {
        push_error_traceback(vm, state);
        record_traceback(vm, state);
    }
    return 1;
}

int vm_keep_step_error(lua_State *state) {
    struct vm *vm = vm_of(state);
    if (!vm->instance.poisoned) {
        push_error_traceback(vm, state);
        lua_setfield(state, LUA_REGISTRYINDEX, STEP_TRACEBACK);
        lua_pushvalue(state, 1);
        lua_setfield(state, LUA_REGISTRYINDEX, STEP_ERROR);
        vm->has_step_error = true;
    }
    return 1;
}

/* Hooks are off while this one runs, so an xpcall handler that it set off could loop out of reach. */
static void stop_hook(lua_State *state, lua_Debug *event) {
    (void)event;
    struct vm *vm = allowance_owner(state);
    if (vm->traceback.size == 0) {
        luaL_traceback(state, state, NULL, 0);
        record_traceback(vm, state);
    }
    allowance_raise(vm, state);
}

/* Without the call mask, a compiled loop around a C function never meets the hook. */
IN_SIGNAL_HANDLER void vm_set_stop_hook(struct vm *vm) {
    vm->instance.poisoned = true;
    lua_sethook(vm->main, stop_hook, LUA_MASKCOUNT | LUA_MASKCALL, 1);
}

IN_SIGNAL_HANDLER void vm_escape(struct vm *vm) {
    if (vm->can_escape) {
        vm->can_escape = false;
        vm->instance.poisoned = true;
        siglongjmp(vm->escape, 1);
    }
}

/* A panic has no status, so this goes by LuaJIT's words and the codec's. */
static bool tells_of_shortage(lua_State *state) {
    const char *message = lua_type(state, -1) == LUA_TSTRING ? lua_tostring(state, -1) : "";
    return strcmp(message, "not enough memory") == 0 || strcmp(message, "out of memory") == 0;
}

/* LuaJIT would end the process next. */
static int escape_from_panic(lua_State *state) {
    struct vm *vm = allowance_owner(state);
    if (vm) {
        vm->lacked_memory = tells_of_shortage(state);
        vm_escape(vm);
    }
    return 0;
}

static void push_slots(lua_State *state) {
    lua_getfield(state, LUA_REGISTRYINDEX, SLOTS);
    for (int slot = 1; slot <= VM_SLOTS; slot++) {
        lua_rawgeti(state, -slot, slot);
    }
    lua_remove(state, -VM_SLOTS - 1);
}

static int make_spare(lua_State *state) {
    lua_State *spare = lua_newthread(state);
    lua_setfield(state, LUA_REGISTRYINDEX, SPARE);
    push_slots(spare);
    allowance_owner(state)->spare = spare;
    return 0;
}

static void forget_frames(const struct vm *vm) {
    (void)vm;
#ifdef __SANITIZE_ADDRESS__
    /* On a stack this large, AddressSanitizer keeps its marks in the frames that were jumped over. */
    __asan_unpoison_memory_region((void *)vm->allowance.stack_floor,
                                  (uintptr_t)__builtin_frame_address(0) - vm->allowance.stack_floor);
#endif
}

/* After a jump LuaJIT still thinks that it is on a trace, and the next error, even in a finalizer, would crash it.
 * Entering and leaving another trace puts that right. */
static void recover(struct vm *vm) {
    forget_frames(vm);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, (int)vm->setup.settings->limits.stop_signal);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    lua_State *state = vm->spare;
    vm->caller = state;
    vm->spare = NULL;
    vm->has_escaped = true;
    vm_reprieve(vm);
    lua_gc(state, LUA_GCSTOP, 0);
    luaJIT_setmode(state, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_ON);
    lua_getfield(state, VM_WORKER, "recover");
    lua_pushnumber(state, (double)vm->escaped_trace);
    if (lua_pcall(state, 1, 1, 0) == 0 && lua_isstring(state, -1) && vm->traceback.size == 0) {
        buffer_append_text(&vm->traceback, lua_tostring(state, -1));
    }
    lua_cpcall(state, make_spare, NULL);
    lua_settop(state, VM_SLOTS);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

bool vm_run(struct vm *vm, void (*body)(struct vm *vm, lua_State *state, void *data), void *data) {
    vm->lacked_memory = false;
    if (!vm->spare) {
        return false;
    }
    if (sigsetjmp(vm->escape, 0) != 0) {
        recover(vm);
        return false;
    }
    vm->can_escape = true;
    body(vm, vm->caller, data);
    vm->can_escape = false;
    if (lua_gettop(vm->caller) != VM_SLOTS) {
        lua_settop(vm->caller, VM_SLOTS);
    }
    return !vm->instance.poisoned || lua_gethook(vm->main) != stop_hook;
}

static int do_nothing(lua_State *state) {
    (void)state;
    return 0;
}

/* A jump wrecks only the stack of `thread`, so the one that called the host can go on, as far as the stop hook. */
static int call_or_land(struct vm *vm, lua_State *thread, int argument_count, int result_count) {
    if (sigsetjmp(vm->escape, 0) != 0) {
        recover(vm);
        return -1;
    }
    vm->can_escape = true;
    int status = lua_pcall(thread, argument_count, result_count, 0);
    vm->can_escape = false;
    return status;
}

int vm_call_for_host(lua_State *state, int argument_count, int result_count) {
    struct vm *vm = allowance_owner(state);
    if (!vm || !vm->can_escape) {
        return lua_pcall(state, argument_count, result_count, 0);
    }
    lua_State *thread = lua_newthread(state);
    lua_insert(state, -argument_count - 2);
    lua_xmove(state, thread, argument_count + 1);
    int thread_index = lua_gettop(state);
    sigjmp_buf outer;
    vm->can_escape = false;
    memcpy(outer, vm->escape, sizeof outer);
    int status = call_or_land(vm, thread, argument_count, result_count);
    memcpy(vm->escape, outer, sizeof outer);
    /* Older LuaJITs go on taking `thread` for the running one if the host raises next, unless Lua is entered first. */
    lua_cpcall(state, do_nothing, NULL);
    lua_settop(state, thread_index);
    if (status < 0) {
        lua_pushliteral(state, "the task was stopped");
        vm_set_stop_hook(vm);
    } else {
        lua_xmove(thread, state, lua_gettop(thread));
    }
    lua_remove(state, thread_index);
    vm->can_escape = vm->spare != NULL;
    return status < 0 ? LUA_ERRRUN : status;
}

void vm_push_worker_field(lua_State *state, const char *name) {
    lua_getfield(state, LUA_REGISTRYINDEX, SLOTS);
    lua_rawgeti(state, -1, VM_WORKER);
    lua_getfield(state, -1, name);
    lua_replace(state, -3);
    lua_pop(state, 1);
}

void vm_reprieve(struct vm *vm) {
    lua_sethook(vm->main, NULL, 0, 0);
    allowance_extend(vm);
}

static void push_worker(struct vm *vm, lua_State *state) {
    push_embedded_chunk(state, "=moonq/worker.lua", embedded_lua_moonq_worker_lua);
    system_push(vm, state);
    library_push(state);
    push_embedded_chunk(state, "=moonq/stdlib.lua", embedded_lua_moonq_stdlib_lua);
    if (vm->setup.settings->lua.sandbox) {
        push_embedded_chunk(state, "=moonq/sandbox.lua", embedded_lua_moonq_sandbox_lua);
    } else {
        lua_pushnil(state);
    }
    lua_call(state, 5, 1);
}

static int furnish(lua_State *state) {
    struct vm *vm = lua_touserdata(state, 1);
    allowance_attach(vm, state);
    luaL_openlibs(state);
    /* A state that runs out of memory half way through opening the FFI crashes when it is closed. This early, there is
     * still room in the block that LuaJIT began with. */
    lua_getglobal(state, "require");
    lua_pushliteral(state, LUA_FFILIBNAME);
    lua_call(state, 1, 0);
    lua_atpanic(state, escape_from_panic);
    /* The argument is the vm, which makes way for the first slot. */
    lua_settop(state, 1);
    lua_pushcclosure(state, handle_error, 1);
    push_worker(vm, state);
    lua_getfield(state, VM_WORKER, "new_caller");
    context_push(vm, state);
    lua_call(state, 1, 1);
    lua_getfield(state, VM_WORKER, "Signal");
    lua_createtable(state, VM_SLOTS, 0);
    for (int slot = 1; slot <= VM_SLOTS; slot++) {
        lua_pushvalue(state, slot);
        lua_rawseti(state, -2, slot);
    }
    lua_setfield(state, LUA_REGISTRYINDEX, SLOTS);
    if (!vm->setup.settings->lua.jit) {
        luaJIT_setmode(state, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_OFF);
    }
    return make_spare(state);
}

moonq_code vm_open(struct vm *vm, moonq_error *error) {
    vm->has_arena = msgpack_zone_init(&vm->arena, MSGPACK_ZONE_CHUNK_SIZE);
    vm->main = vm->has_arena ? luaL_newstate() : NULL;
    if (!vm->main) {
        return error_no_memory(error);
    }
    /* LuaJIT's compiler can crash if it is refused memory, so here too the allowance jumps out.
     * No attempt is to be told. */
    if (sigsetjmp(vm->escape, 0) != 0) {
        forget_frames(vm);
        return error_no_memory(error);
    }
    vm->allowance.exceeded = true;
    vm->can_escape = true;
    int status = lua_cpcall(vm->main, furnish, vm);
    vm->can_escape = false;
    vm->allowance.exceeded = false;
    if (status != 0) {
        return error_set(error, MOONQ_UNAVAILABLE, "cannot prepare a Lua state: %s", lua_tostring(vm->main, -1));
    }
    vm->caller = vm->main;
    push_slots(vm->main);
    return MOONQ_OK;
}

void vm_close(struct vm *vm) {
    if (vm->main) {
        vm_reprieve(vm);
        lua_close(vm->main);
    }
    if (vm->has_arena) {
        msgpack_zone_destroy(&vm->arena);
    }
    fetcher_close(vm->fetcher);
    traces_clear(&vm->traces);
    buffer_free(&vm->traceback);
    buffer_free(&vm->result);
}
