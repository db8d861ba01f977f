/* os.execute and io.popen for tasks. Their commands are spawned like those of ctx:exec, so they die with moonq. */
#ifndef MOONQ_EXEC_LUA_SHELL_H
#define MOONQ_EXEC_LUA_SHELL_H

#include <lauxlib.h>

/* A Lua function that runs a command to its end. If its second argument is true, it returns what Lua 5.2's os.execute
 * does. */
int shell_execute(lua_State *state);

/* Replaces LuaJIT's io.popen with moonq's. */
void shell_replace_popen(lua_State *state);

#endif
