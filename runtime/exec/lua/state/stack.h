/* Small additions to Lua's API, which work on a host's state too. */
#ifndef MOONQ_EXEC_LUA_STATE_STACK_H
#define MOONQ_EXEC_LUA_STATE_STACK_H

#include "base/buffer.h"

#include <lauxlib.h>

/* The string or number at `index`. For any other value, the slice has no data. */
static inline struct slice string_at(lua_State *state, int index) {
    struct slice string = {0};
    string.data = lua_tolstring(state, index, &string.size);
    return string;
}

/* Pushes a file of lua/moonq as a function. The build embeds each as a symbol that is made of its path. May raise. */
void push_embedded_chunk(lua_State *state, const char *name, const char *source);

#endif
