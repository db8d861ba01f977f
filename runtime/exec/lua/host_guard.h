/* Turns the C++ exceptions of a host's functions into Lua errors that keep their messages. */
#ifndef MOONQ_EXEC_LUA_HOST_GUARD_H
#define MOONQ_EXEC_LUA_HOST_GUARD_H

#include "exec/lua/state/vm.h"

/* If the host has a setup function and a guard, makes the state call C functions through that guard. May raise. */
void host_guard_install(const struct vm *vm, lua_State *state);

#endif
