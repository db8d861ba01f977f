/* Runs finalizers in protected mode. Otherwise a finalizer's error would hit whichever job the collector has
 * interrupted, and would crash LuaJIT if that job was in compiled code. */
#ifndef MOONQ_EXEC_LUA_STDLIB_FINALIZERS_H
#define MOONQ_EXEC_LUA_STDLIB_FINALIZERS_H

#include "exec/lua/state/vm.h"

/* Runs lua/moonq/finalizers.lua, which patches the standard library. Pushes its function that protects the finalizers
 * of C modules, which is to be called once the scripts have loaded. May raise. */
void finalizers_protect(struct vm *vm, lua_State *state);

#endif
