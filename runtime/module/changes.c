/* The methods that change a runtime while it runs, and those that a host's event loop needs. */
#include "module/module.h"

#include <math.h>

static int resize(lua_State *state) {
    struct handle *handle = check_handle(state);
    luaL_checktype(state, 2, LUA_TNUMBER);
    double workers = lua_tonumber(state, 2);
    luaL_argcheck(state, workers >= 0 && workers < 0x1p53 && workers == floor(workers), 2,
                  "a whole number from 0 up expected");
    moonq_error error;
    return handle->runtime ? push_status(state, moonq_resize(handle->runtime, (size_t)workers, &error), &error)
                           : push_closed(state);
}

static int supports(lua_State *state) {
    struct handle *handle = check_handle(state);
    const char *feature = check_text(state, 2);
    if (!handle->runtime) {
        return push_closed(state);
    }
    moonq_error error;
    moonq_code code = moonq_store_supports(handle->runtime, feature, &error);
    luaL_argcheck(state, code != MOONQ_INVALID, 2, error.message);
    return push_status(state, code, &error);
}

static int share(lua_State *state) {
    struct handle *handle = check_handle(state);
    const char *name = check_text(state, 2);
    luaL_argcheck(state, lua_type(state, 3) == LUA_TSTRING || lua_isnil(state, 3), 3,
                  "a string of bytes, or nil, expected");
    size_t size = 0;
    const char *bytes = lua_tolstring(state, 3, &size);
    moonq_error error;
    return handle->runtime ? push_status(state, moonq_share(handle->runtime, name, bytes, size, &error), &error)
                           : push_closed(state);
}

static int descriptor_of(lua_State *state) {
    struct handle *handle = check_handle(state);
    int descriptor;
    moonq_error error;
    if (!handle->runtime || moonq_fd(handle->runtime, &descriptor, &error)) {
        return handle->runtime ? push_failure(state, &error) : push_closed(state);
    }
    lua_pushinteger(state, descriptor);
    return 1;
}

static int sources_changed(lua_State *state) {
    struct handle *handle = check_handle(state);
    bool changed;
    moonq_error error;
    if (!handle->runtime || moonq_sources_changed(handle->runtime, &changed, &error)) {
        return handle->runtime ? push_failure(state, &error) : push_closed(state);
    }
    lua_pushboolean(state, changed);
    return 1;
}

const luaL_Reg CHANGE_METHODS[] = {{"resize", resize},
                                   {"supports", supports},
                                   {"share", share},
                                   {"fd", descriptor_of},
                                   {"sources_changed", sources_changed},
                                   {NULL, NULL}};

/* Takes the list of sources, and perhaps a callback. */
static int reload(lua_State *state) {
    struct handle *handle = check_handle(state);
    lua_settop(state, 3);
    moonq_error error;
    const moonq_config *config = push_config(state, 2, &error);
    if (!handle->runtime || !config) {
        return handle->runtime ? push_failure(state, &error) : push_closed(state);
    }
    struct callback *status = lua_isnil(state, 3) ? NULL : callback_new(state, handle, 3, CALLBACK_STATUS);
    moonq_code code = moonq_reload(handle->runtime, config, status ? callback_on_status : NULL, status, &error);
    guard_release(lua_touserdata(state, -1));
    if (code) {
        callback_cancel(state, status);
    }
    return push_status(state, code, &error);
}

const luaL_Reg CHANGE_FUNCTIONS[] = {{"reload", reload}, {NULL, NULL}};
