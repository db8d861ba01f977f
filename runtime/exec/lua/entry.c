#include "exec/lua/entry.h"

#include "exec/lua/codec.h"
#include "exec/lua/state/stop_flag.h"

#include <lauxlib.h>

/* Enough for the ids of the most dependencies that a job may have. */
enum { LARGEST_OPTIONS = 32 << 20, MOST_OPTION_VALUES = MOST_DEPENDENCIES + 100000 };

moonq_code entry_read_options(lua_State *state, int index, options_reader read, moonq_request *request,
                              moonq_error *error) {
    struct buffer *packed = &request->packed_options;
    buffer_clear(packed);
    moonq_code code = codec_encode_counted(state, index, "options", LARGEST_OPTIONS, MOST_OPTION_VALUES, packed, error);
    return code ? code : read(request, buffer_slice(packed), error);
}

static bool is_key(lua_State *state, int index, const char *key) {
    return lua_type(state, index) == LUA_TSTRING && strcmp(lua_tostring(state, index), key) == 0;
}

/* Reads the key and value on top of the stack. The task and payload go into the request, and any other member into the
 * table of options below the key. */
static moonq_code read_member(lua_State *state, size_t payload_limit, moonq_request *request, moonq_error *error) {
    if (is_key(state, -2, "payload")) {
        return codec_encode(state, -1, "payload", payload_limit, &request->payload, error);
    }
    if (!is_key(state, -2, "task")) {
        lua_pushvalue(state, -2);
        lua_pushvalue(state, -2);
        lua_rawset(state, -5);
    } else if (lua_type(state, -1) == LUA_TSTRING) {
        buffer_append(&request->task, lua_tostring(state, -1), lua_objlen(state, -1));
    }
    return MOONQ_OK;
}

void entry_check(lua_State *state, int index, int number) {
    if (!lua_istable(state, index)) {
        luaL_error(state, "entry %d must be a table such as {task = \"greet\", payload = ...}", number);
    }
    lua_getfield(state, index, "task");
    if (lua_type(state, -1) != LUA_TSTRING) {
        luaL_error(state, "entry %d must name its task", number);
    }
    lua_pop(state, 1);
}

moonq_code entry_read(lua_State *state, int index, size_t payload_limit, options_reader read, moonq_request *request,
                      moonq_error *error) {
    if (!lua_istable(state, index)) {
        return error_set(error, MOONQ_INVALID, "an entry is a table such as {task = \"greet\", payload = ...}");
    }
    int top = lua_gettop(state);
    int entry = index < 0 ? top + 1 + index : index;
    moonq_code code = MOONQ_OK;
    stop_flag *stop = stop_flag_of(state);
    request_reset(request);
    lua_newtable(state);
    for (lua_pushnil(state); !code && lua_next(state, entry); lua_pop(state, 1)) {
        code = *stop ? error_stopped(error) : read_member(state, payload_limit, request, error);
    }
    if (!code) {
        code = entry_read_options(state, top + 1, read, request, error);
    }
    lua_settop(state, top);
    return code;
}
