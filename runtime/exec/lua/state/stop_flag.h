/* Lets code that has no vm at hand, or that runs in a host's state too, see a forced stop. */
#ifndef MOONQ_EXEC_LUA_STATE_STOP_FLAG_H
#define MOONQ_EXEC_LUA_STATE_STOP_FLAG_H

#include "base/stoppable.h"
#include "exec/lua/state/force_stop.h"

static inline stop_flag *stop_flag_of(lua_State *state) {
    const struct vm *vm = vm_find(state);
    return vm ? &vm->must_unwind : &NEVER_STOPPED;
}

/* Like force_stop_check. */
static inline void stop_flag_check(lua_State *state) {
    if (*stop_flag_of(state)) {
        force_stop_raise(state);
    }
}

#endif
