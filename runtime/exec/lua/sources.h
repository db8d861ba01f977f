/* The files under lua/moonq, which the build embeds as source. */
#ifndef MOONQ_EXEC_LUA_SOURCES_H
#define MOONQ_EXEC_LUA_SOURCES_H

#include <lauxlib.h>

/* Compiles an embedded, terminated source and pushes it as a function. */
static inline void push_embedded_chunk(lua_State *state, const char *name, const char *source) {
    if (luaL_loadbuffer(state, source, __builtin_strlen(source), name) != 0) {
        lua_error(state);
    }
}

/* The build makes a symbol of each file's path. */
extern const char embedded_lua_moonq_library_lua[];
extern const char embedded_lua_moonq_ctx_io_lua[];
extern const char embedded_lua_moonq_sandbox_lua[];
extern const char embedded_lua_moonq_shell_lua[];
extern const char embedded_lua_moonq_stdlib_lua[];
extern const char embedded_lua_moonq_worker_lua[];

#endif
