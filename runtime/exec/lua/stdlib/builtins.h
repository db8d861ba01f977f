/* Makes stoppable those functions of LuaJIT's library of which one call could run for long. They keep their results and
 * messages. patterns.h does the same for pattern matching, and spec/cases/reviewed_functions.lua says why the other
 * functions need nothing. */
#ifndef MOONQ_EXEC_LUA_STDLIB_BUILTINS_H
#define MOONQ_EXEC_LUA_STDLIB_BUILTINS_H

#include <lua.h>

/* Call it once on a worker's state, before any Lua code can keep the originals. May raise. */
void builtins_install(lua_State *state);

#endif
