/* table.sort without a comparator, in a form that a forced stop can end. */
#ifndef MOONQ_EXEC_LUA_STDLIB_TABLE_SORT_H
#define MOONQ_EXEC_LUA_STDLIB_TABLE_SORT_H

#include <lua.h>

/* Sorts the table that is the running C function's first argument. It compares the same pairs as LuaJIT does, so equal
 * elements end in the same order, and bad ones give the same error. May raise. */
void table_sort(lua_State *state);

#endif
