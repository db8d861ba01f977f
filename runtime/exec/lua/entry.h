/* Reads an entry, which is a Lua table such as {task = "greet", payload = ..., delay = "5s"}, into a request. */
#ifndef MOONQ_EXEC_LUA_ENTRY_H
#define MOONQ_EXEC_LUA_ENTRY_H

#include "core/request.h"

#include <lua.h>

/* Reads the job options from the table at `index`. */
moonq_code entry_read_options(lua_State *state, int index, options_reader read, moonq_request *request,
                              moonq_error *error);

/* Reads the task, the payload and the options of the entry at `index`. May raise Lua's memory error. */
moonq_code entry_read(lua_State *state, int index, size_t payload_limit, options_reader read, moonq_request *request,
                      moonq_error *error);

/* Raises unless the value at `index` is a table that names a task. `number` is its position, for the message. */
void entry_check(lua_State *state, int index, int number);

#endif
