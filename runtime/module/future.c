/* The methods of a future. */
#include "module/module.h"

static bool is_open(const struct future *future) {
    return future->future && future->handle->runtime;
}

/* The C library allows one finish callback for each future, so later callbacks are linked behind the first. */
static moonq_code add_finish_callback(struct future *future, struct callback *callback, moonq_error *error) {
    moonq_code code = moonq_future_on_finish(future->future, callback_on_job, callback, error);
    if (code == MOONQ_CONFLICT) {
        future->last_callback->next = callback;
    } else if (code) {
        return code;
    }
    future->last_callback = callback;
    return MOONQ_OK;
}

static int add_callback(lua_State *state, enum callback_kind kind) {
    struct future *future = check_future(state);
    luaL_checktype(state, 2, LUA_TFUNCTION);
    if (!is_open(future)) {
        return push_closed(state);
    }
    struct callback *callback = callback_new(state, future->handle, 2, kind);
    moonq_error error;
    moonq_code code = kind == CALLBACK_STATUS
                          ? moonq_future_on_stored(future->future, callback_on_status, callback, &error)
                          : add_finish_callback(future, callback, &error);
    if (code) {
        callback_cancel(state, callback);
        return push_failure(state, &error);
    }
    lua_settop(state, 1);
    return 1;
}

static int on_finish(lua_State *state) {
    return add_callback(state, CALLBACK_RECORD);
}

static int on_result(lua_State *state) {
    return add_callback(state, CALLBACK_RESULT);
}

static int on_stored(lua_State *state) {
    return add_callback(state, CALLBACK_STATUS);
}

static int wait_for_future(lua_State *state) {
    struct future *future = check_future(state);
    int64_t timeout_ns = optional_duration(state, 2);
    const moonq_job *job;
    moonq_error error;
    if (!future->future) {
        return push_closed(state);
    }
    if (moonq_future_wait(future->future, timeout_ns, &job, &error)) {
        return push_failure(state, &error);
    }
    moonq_lua_push_job(state, job);
    return 1;
}

static int cancel_future(lua_State *state) {
    struct future *future = check_future(state);
    if (!is_open(future)) {
        return push_closed(state);
    }
    moonq_error error;
    return push_status(state, moonq_future_cancel(future->future, &error), &error);
}

const luaL_Reg FUTURE_METHODS[] = {
    {"on_finish", on_finish},  {"on_result", on_result},  {"on_stored", on_stored},
    {"wait", wait_for_future}, {"cancel", cancel_future}, {NULL, NULL},
};

static int future_id(lua_State *state) {
    char id[MOONQ_ID_SIZE];
    moonq_future_id(check_future(state)->future, id);
    lua_pushstring(state, id);
    return 1;
}

static int release_future(lua_State *state) {
    struct future *future = check_future(state);
    moonq_future_release(future->future);
    future->future = NULL;
    return 0;
}

const luaL_Reg FUTURE_FUNCTIONS[] = {{"future_id", future_id}, {"release_future", release_future}, {NULL, NULL}};
