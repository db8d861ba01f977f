/* os.execute and io.popen for tasks. Their commands start as those of ctx:exec do, and so die with moonq. */
#ifndef MOONQ_EXEC_LUA_SHELL_H
#define MOONQ_EXEC_LUA_SHELL_H

#include <lauxlib.h>

/* A Lua function that runs a command to its end. If its second argument is true, it gives the results of Lua 5.2. */
int shell_execute(lua_State *state);

/* Puts moonq's io.popen in the place of LuaJIT's. */
void shell_replace_popen(lua_State *state);

#endif
