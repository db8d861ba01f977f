/* Lets a forced stop end any call on a Lua file. The stop's signal ends a blocked read or write by itself. It does not
 * end a wait for the lock of a stream that workers share, such as stdin, or a read that never blocks and never ends. */
#ifndef MOONQ_EXEC_LUA_STDLIB_STREAMS_H
#define MOONQ_EXEC_LUA_STDLIB_STREAMS_H

#include "exec/lua/state/vm.h"

/* Wraps the functions of io, the methods of files, and loadfile. Pushes a function that flushes the files that this
 * state has written to. */
void streams_guard(struct vm *vm, lua_State *state);

#endif
