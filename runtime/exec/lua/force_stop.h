/* Stops Lua code that does not stop by itself, such as an endless loop.
 *
 * The engine's watchdog decides when, and then signals the worker's thread repeatedly. The handler has two means:
 *
 * 1. The hook. A count and call hook raises an error at every instruction, until the job has returned.
 * 2. The jump. A compiled loop (a "trace") never looks at hooks. So if the signal has interrupted one of this state's
 *    traces, the handler leaves it with siglongjmp, back to force_stop_run.
 *
 * Exceeding the memory limit uses the same two means. Either may leave the script's data half changed, so the instance
 * is marked as poisoned, and the engine replaces it. lua/moonq/stdlib.lua reports where the traces are. */
#ifndef MOONQ_EXEC_LUA_FORCE_STOP_H
#define MOONQ_EXEC_LUA_FORCE_STOP_H

#include "exec/lua/vm.h"

/* Calls `body` with the slots on the stack, and returns false if it was stopped by force. `body` must call Lua through
 * lua_pcall. An error outside such a call, which only a finalizer or the hook can raise, counts as a forced stop. */
bool force_stop_run(struct vm *vm, void (*body)(struct vm *vm, lua_State *state, void *data), void *data);

/* Raises the error that stops the code. */
int force_stop_raise(lua_State *state);

/* A C function that can run for long calls this often, at places where it may raise. It costs one load. */
static inline void force_stop_check(const struct vm *vm, lua_State *state) {
    if (vm->must_unwind) {
        force_stop_raise(state);
    }
}

/* Implements moonq_lua_pcall: a jump lands here, and so does not skip the host's C frames. */
int force_stop_pcall(lua_State *state, int argument_count, int result_count);

/* The executor's `interrupt` method, which runs in the signal handler. */
void force_stop_interrupt(struct instance *instance, uintptr_t program_counter, bool may_jump);

/* Removes the hook and raises the memory limit, so that a stopped state can run its cleanup code. */
void force_stop_allow_cleanup(struct vm *vm);

/* Calls `set_up` on the new state, in protected mode and with the vm as its argument. `set_up` must install
 * force_stop_on_panic, and end with force_stop_prepare_recovery. */
moonq_code force_stop_set_up(struct vm *vm, lua_CFunction set_up, moonq_error *error);
/* For lua_atpanic. It jumps out, because LuaJIT would end the process next. */
int force_stop_on_panic(lua_State *state);
/* Creates the coroutine that takes over after the next jump. May raise. */
int force_stop_prepare_recovery(lua_State *state);

#endif
