/* A worker's string.find, match, gmatch and gsub. They behave as LuaJIT's do, but a forced stop can end them. */
#ifndef MOONQ_EXEC_LUA_STDLIB_PATTERNS_H
#define MOONQ_EXEC_LUA_STDLIB_PATTERNS_H

#include "exec/lua/state/vm.h"

/* Replaces the four functions in the string library. Call it before any Lua code can keep the originals. May raise. */
void patterns_install(struct vm *vm, lua_State *state);

#endif
