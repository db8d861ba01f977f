/* rt:enqueue, rt:submit and rt:enqueue_many. */
#include "module/module.h"

#include <stdlib.h>

enum { TASK = 2, PAYLOAD, OPTIONS };

static struct handle *check_job_arguments(lua_State *state) {
    struct handle *handle = check_handle(state);
    lua_settop(state, OPTIONS);
    check_text(state, TASK);
    if (!lua_isnil(state, OPTIONS)) {
        luaL_checktype(state, OPTIONS, LUA_TTABLE);
    }
    return handle;
}

static moonq_code fill(lua_State *state, const struct handle *handle, moonq_error *error) {
    moonq_request *request = handle->request;
    moonq_request_reset(request);
    moonq_code code = moonq_request_set_task(request, lua_tostring(state, TASK), error);
    if (!code && !lua_isnil(state, PAYLOAD)) {
        code = moonq_lua_set_payload(request, state, PAYLOAD, moonq_payload_limit(handle->runtime), error);
    }
    return code || lua_isnil(state, OPTIONS) ? code : moonq_lua_set_options(request, state, OPTIONS, error);
}

/* The id, or the list of ids, is on top of the stack. After a lost reply it is returned behind the failure, so that the
 * host can enqueue the same jobs again. */
static int push_enqueue_results(lua_State *state, moonq_code code, const moonq_error *error) {
    if (!code) {
        return 1;
    }
    int count = push_failure(state, error);
    lua_pushvalue(state, -count - 1);
    return count + 1;
}

static int enqueue(lua_State *state) {
    struct handle *handle = check_job_arguments(state);
    if (!handle->runtime) {
        return push_closed(state);
    }
    char id[MOONQ_ID_SIZE];
    moonq_error error;
    moonq_code code = fill(state, handle, &error);
    if (!code) {
        code = moonq_enqueue(handle->runtime, handle->request, id, &error);
    }
    if (code && code != MOONQ_UNKNOWN) {
        return push_failure(state, &error);
    }
    lua_pushstring(state, id);
    return push_enqueue_results(state, code, &error);
}

static int submit(lua_State *state) {
    struct handle *handle = check_job_arguments(state);
    struct future *future = lua_newuserdata(state, sizeof *future);
    *future = (struct future){.handle = handle};
    lua_pushvalue(state, FUTURE_METATABLE);
    lua_setmetatable(state, -2);
    lua_getfenv(state, 1);
    lua_setfenv(state, -2);
    if (!handle->runtime) {
        return push_closed(state);
    }
    moonq_error error;
    if (fill(state, handle, &error) ||
        moonq_submit(handle->runtime, handle->request, NULL, NULL, &future->future, &error)) {
        return push_failure(state, &error);
    }
    return 1;
}

/* Takes an array that ends in NULL. */
static void release_requests(void *pointer) {
    moonq_request **requests = pointer;
    for (size_t i = 0; requests[i]; i++) {
        moonq_request_free(requests[i]);
    }
    free(requests);
}

/* Returns 0, or the number of the entry that is bad. */
static int fill_all(lua_State *state, const struct handle *handle, moonq_request **requests, int count,
                    moonq_error *error) {
    for (int number = 1; number <= count; number++) {
        lua_rawgeti(state, 2, number);
        moonq_lua_check_entry(state, -1, number);
        requests[number - 1] = moonq_request_new();
        if (!requests[number - 1]) {
            luaL_error(state, "out of memory");
        }
        if (moonq_lua_set_entry(requests[number - 1], state, -1, moonq_payload_limit(handle->runtime), error)) {
            return number;
        }
        lua_pop(state, 1);
    }
    return 0;
}

static int push_bad_entry(lua_State *state, int number, const moonq_error *error) {
    push_failure(state, error);
    lua_pushfstring(state, "entry %d: %s", number, error->message);
    lua_replace(state, -3);
    return 3;
}

static int enqueue_many(lua_State *state) {
    struct handle *handle = check_handle(state);
    luaL_checktype(state, 2, LUA_TTABLE);
    int count = (int)lua_objlen(state, 2);
    lua_pushnil(state);
    luaL_argcheck(state, count > 0 || !lua_next(state, 2), 2, "a list of entries expected");
    if (!handle->runtime) {
        return push_closed(state);
    }
    char(*ids)[MOONQ_ID_SIZE] = lua_newuserdata(state, (size_t)count * MOONQ_ID_SIZE);
    struct guard *requests = push_guard(state, release_requests);
    requests->pointer = calloc((size_t)count + 1, sizeof(moonq_request *));
    if (!requests->pointer) {
        return luaL_error(state, "out of memory");
    }
    moonq_error error;
    int bad_entry = fill_all(state, handle, requests->pointer, count, &error);
    moonq_code code =
        bad_entry ? error.code : moonq_enqueue_many(handle->runtime, requests->pointer, (size_t)count, ids, &error);
    guard_release(requests);
    if (code && code != MOONQ_UNKNOWN) {
        return bad_entry ? push_bad_entry(state, bad_entry, &error) : push_failure(state, &error);
    }
    lua_createtable(state, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushstring(state, ids[i]);
        lua_rawseti(state, -2, i + 1);
    }
    return push_enqueue_results(state, code, &error);
}

const luaL_Reg ENQUEUE_METHODS[] = {
    {"enqueue", enqueue}, {"submit", submit}, {"enqueue_many", enqueue_many}, {NULL, NULL}};
