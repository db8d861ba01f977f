#include "exec/lua/force_stop.h"

#include <luajit.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#define RECOVERY_THREAD "moonq.recovery_thread"

/* ---- The hook and the jump ---- */

/* Raises a memory error, because that calls no xpcall handler. Hooks are off while this hook runs, so a handler that it
 * triggered could loop forever. */
int force_stop_raise(lua_State *state) {
    struct vm *vm = vm_find(state);
    if (vm->traceback.size == 0) {
        luaL_traceback(state, state, NULL, 0);
        vm_record_traceback(vm, state);
    }
    memory_limit_raise(&vm->memory, state);
    return 0;
}

static void stop_hook(lua_State *state, lua_Debug *event) {
    (void)event;
    force_stop_raise(state);
}

/* Makes the next instruction or call raise, and every later one. Without the call mask, a compiled loop around a C
 * function would never reach the hook. */
static IN_SIGNAL_HANDLER void set_stop_hook(struct vm *vm) {
    vm->instance.poisoned = true;
    vm->must_unwind = true;
    lua_sethook(vm->main, stop_hook, LUA_MASKCOUNT | LUA_MASKCALL, 1);
}

/* Jumps to the innermost force_stop_run or force_stop_pcall. Returns only if there is none. */
static IN_SIGNAL_HANDLER void jump_out(struct vm *vm) {
    if (vm->can_jump) {
        vm->can_jump = false;
        vm->instance.poisoned = true;
        siglongjmp(vm->jump_target, 1);
    }
}

/* A panic has no status code, so this compares the messages of LuaJIT and of the codec. */
static bool is_memory_error(lua_State *state) {
    const char *message = lua_type(state, -1) == LUA_TSTRING ? lua_tostring(state, -1) : "";
    return strcmp(message, "not enough memory") == 0 || strcmp(message, "out of memory") == 0;
}

int force_stop_on_panic(lua_State *state) {
    struct vm *vm = vm_find(state);
    if (vm) {
        vm->lacked_memory = is_memory_error(state);
        jump_out(vm);
    }
    return 0;
}

static void on_memory_exceeded(struct memory_limit *memory, bool must_jump) {
    struct vm *vm = vm_of_limit(memory);
    if (!vm->memory_reported && vm->can_jump) {
        vm->memory_reported = true;
        set_stop_hook(vm);
        vm->setup.ops->exceed_memory(vm->setup.attempt);
    }
    if (must_jump) {
        jump_out(vm);
    }
}

/* Compiled code is the only safe place to jump from, because anywhere else LuaJIT may be changing its own data. */
IN_SIGNAL_HANDLER void force_stop_interrupt(struct instance *instance, uintptr_t program_counter, bool may_jump) {
    struct vm *vm = (struct vm *)instance;
    if (!vm->can_jump) {
        return;
    }
    set_stop_hook(vm);
    vm->stopped_trace = may_jump ? traces_find(&vm->traces, program_counter) : 0;
    if (vm->stopped_trace != 0) {
        jump_out(vm);
    }
}

/* ---- After a jump ---- */

void force_stop_allow_cleanup(struct vm *vm) {
    vm->must_unwind = false;
    lua_sethook(vm->main, NULL, 0, 0);
    memory_limit_extend(&vm->memory);
    vm->memory_reported = false;
}

int force_stop_prepare_recovery(lua_State *state) {
    lua_State *recovery_thread = lua_newthread(state);
    lua_setfield(state, LUA_REGISTRYINDEX, RECOVERY_THREAD);
    vm_push_slots(recovery_thread);
    vm_find(state)->recovery_thread = recovery_thread;
    return 0;
}

static void unpoison_stack(const struct vm *vm) {
    (void)vm;
#ifdef __SANITIZE_ADDRESS__
    /* On a stack this large, AddressSanitizer keeps its marks in the frames that were jumped over. */
    __asan_unpoison_memory_region((void *)vm->memory.stack_floor,
                                  (uintptr_t)__builtin_frame_address(0) - vm->memory.stack_floor);
#endif
}

/* After a jump LuaJIT still thinks that it is on a trace, and the next error, even in a finalizer, would crash it.
 * Entering and leaving another trace, on the recovery thread, corrects that. */
static void recover(struct vm *vm) {
    unpoison_stack(vm);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, (int)vm->setup.settings->limits.stop_signal);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    lua_State *state = vm->recovery_thread;
    vm->caller = state;
    vm->recovery_thread = NULL;
    vm->has_jumped = true;
    force_stop_allow_cleanup(vm);
    lua_gc(state, LUA_GCSTOP, 0);
    luaJIT_setmode(state, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_ON);
    lua_getfield(state, VM_WORKER, "recover");
    lua_pushnumber(state, (double)vm->stopped_trace);
    if (lua_pcall(state, 1, 1, 0) == 0 && lua_isstring(state, -1) && vm->traceback.size == 0) {
        buffer_append_text(&vm->traceback, lua_tostring(state, -1));
    }
    lua_cpcall(state, force_stop_prepare_recovery, NULL);
    lua_settop(state, VM_SLOTS);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

/* ---- Calls that can be stopped ---- */

moonq_code force_stop_set_up(struct vm *vm, lua_CFunction set_up, moonq_error *error) {
    vm->memory.on_exceeded = on_memory_exceeded;
    /* LuaJIT's compiler can crash if it is refused memory, so a failed allocation jumps out here too. */
    if (sigsetjmp(vm->jump_target, 0) != 0) {
        unpoison_stack(vm);
        return error_no_memory(error);
    }
    vm->memory_reported = true; /* there is no attempt to report to yet */
    vm->can_jump = true;
    int status = lua_cpcall(vm->main, set_up, vm);
    vm->can_jump = false;
    vm->memory_reported = false;
    if (status != 0) {
        return error_set(error, MOONQ_UNAVAILABLE, "cannot prepare a Lua state: %s", lua_tostring(vm->main, -1));
    }
    return MOONQ_OK;
}

bool force_stop_run(struct vm *vm, void (*body)(struct vm *vm, lua_State *state, void *data), void *data) {
    vm->lacked_memory = false;
    if (!vm->recovery_thread) {
        return false;
    }
    if (sigsetjmp(vm->jump_target, 0) != 0) {
        recover(vm);
        return false;
    }
    vm->can_jump = true;
    body(vm, vm->caller, data);
    vm->can_jump = false;
    if (lua_gettop(vm->caller) != VM_SLOTS) {
        lua_settop(vm->caller, VM_SLOTS);
    }
    return !vm->instance.poisoned || lua_gethook(vm->main) != stop_hook;
}

static int do_nothing(lua_State *state) {
    (void)state;
    return 0;
}

/* Returns -1 after a jump. The jump abandons only the stack of `thread`, so the coroutine that called the host can
 * continue until it reaches the stop hook. */
static int pcall_or_recover(struct vm *vm, lua_State *thread, int argument_count, int result_count) {
    if (sigsetjmp(vm->jump_target, 0) != 0) {
        recover(vm);
        return -1;
    }
    vm->can_jump = true;
    int status = lua_pcall(thread, argument_count, result_count, 0);
    vm->can_jump = false;
    return status;
}

int force_stop_pcall(lua_State *state, int argument_count, int result_count) {
    struct vm *vm = vm_find(state);
    if (!vm || !vm->can_jump) {
        return lua_pcall(state, argument_count, result_count, 0);
    }
    lua_State *thread = lua_newthread(state);
    lua_insert(state, -argument_count - 2);
    lua_xmove(state, thread, argument_count + 1);
    int thread_index = lua_gettop(state);
    sigjmp_buf outer;
    vm->can_jump = false;
    memcpy(outer, vm->jump_target, sizeof outer);
    int status = pcall_or_recover(vm, thread, argument_count, result_count);
    memcpy(vm->jump_target, outer, sizeof outer);
    /* If the host raises next, older LuaJITs still take `thread` for the running coroutine, unless Lua is entered
     * first. */
    lua_cpcall(state, do_nothing, NULL);
    lua_settop(state, thread_index);
    if (status < 0) {
        lua_pushliteral(state, "the task was stopped");
        set_stop_hook(vm);
    } else {
        lua_xmove(thread, state, lua_gettop(thread));
    }
    lua_remove(state, thread_index);
    vm->can_jump = vm->recovery_thread != NULL;
    return status < 0 ? LUA_ERRRUN : status;
}
