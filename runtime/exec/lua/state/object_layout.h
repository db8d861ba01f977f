/* Two fields of LuaJIT's objects that its API does not give: the C code of a builtin function, and the size of a
 * table's array part. safepoint_probe finds both, and layout.c has the code. */
#ifndef MOONQ_EXEC_LUA_STATE_OBJECT_LAYOUT_H
#define MOONQ_EXEC_LUA_STATE_OBJECT_LAYOUT_H

#include <lua.h>

/* Where the builtin function at `index` keeps its C code, or NULL if that is not known. If the interpreter has a fast
 * path for the builtin, the C code handles only the other cases. The compiler knows a builtin by a number instead, so
 * it goes on compiling one whose code has been replaced. */
lua_CFunction *object_layout_code_of(lua_State *state, int index);

/* The table at `index` keeps the keys from 0 to below this number in an array. 0 if that is not known. */
size_t object_layout_array_size(lua_State *state, int index);

#endif
