/* Queues the callbacks that are due, for rt:poll. host.lua runs them with no C frame below them, so they are free to
 * raise, to poll again or to close the runtime. */
#include "module/module.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

struct callback *callback_new(lua_State *state, struct handle *handle, int index, enum callback_kind kind) {
    lua_getfenv(state, 1);
    lua_pushvalue(state, index);
    int function = luaL_ref(state, -2);
    lua_pop(state, 1);
    struct callback *callback = malloc(sizeof *callback);
    if (!callback) {
        luaL_error(state, "out of memory");
        return NULL;
    }
    *callback = (struct callback){.handle = handle, .function = function, .kind = kind};
    return callback;
}

void callback_cancel(lua_State *state, struct callback *callback) {
    if (callback) {
        lua_getfenv(state, 1);
        luaL_unref(state, -1, callback->function);
        lua_pop(state, 1);
        callback_free(callback);
    }
}

static void mark_due(struct callback *callback) {
    struct handle *handle = callback->handle;
    *(handle->first_due ? &handle->last_due->next : &handle->first_due) = callback;
    handle->last_due = callback;
}

void callback_on_job(void *user, const moonq_job *job) {
    for (struct callback *callback = user; callback; callback = callback->next) {
        callback->job = moonq_job_retain(job);
        mark_due(callback);
    }
}

void callback_on_status(void *user, moonq_code code, const char *message) {
    for (struct callback *callback = user; callback; callback = callback->next) {
        callback->code = code;
        callback->message = message ? strdup(message) : NULL;
        mark_due(callback);
    }
}

static void on_any_finished(void *handle, const moonq_job *job) {
    struct callback *callback = malloc(sizeof *callback);
    if (callback) {
        *callback = (struct callback){.handle = handle, .function = LUA_NOREF};
        callback_on_job(callback, job);
    }
}

/* Polls the C library for every outcome that is due, or with a false argument for the next one only. */
static int collect(lua_State *state) {
    struct handle *handle = check_handle(state);
    moonq_error error;
    int64_t budget_ns = lua_toboolean(state, 2) ? MOONQ_FOREVER : 0;
    return handle->runtime ? push_status(state, moonq_poll(handle->runtime, budget_ns, NULL, &error), &error)
                           : push_closed(state);
}

/* Pushes the job's result if it succeeded, and otherwise nil and its record. */
static int push_result(lua_State *state, const moonq_job *job) {
    if (moonq_job_state(job) == MOONQ_STATE_DONE) {
        moonq_lua_push_value(state, moonq_job_result(job));
        return 1;
    }
    lua_pushnil(state);
    moonq_lua_push_job(state, job);
    return 2;
}

static int push_arguments(lua_State *state, const struct callback *callback) {
    if (callback->kind == CALLBACK_RESULT) {
        return push_result(state, callback->job);
    }
    if (callback->kind == CALLBACK_RECORD) {
        moonq_lua_push_job(state, callback->job);
        return 1;
    }
    moonq_error outcome = {callback->code};
    snprintf(outcome.message, sizeof outcome.message, "%s", callback->message ? callback->message : "");
    return push_status(state, outcome.code, &outcome);
}

/* Takes the runtime and its environment. Returns the next due callback, or true for the callbacks of rt:on_finish,
 * followed by its arguments. Returns nothing once none is left. */
static int take(lua_State *state) {
    struct handle *handle = lua_touserdata(state, 1);
    struct callback *callback = handle->first_due;
    if (!callback) {
        return 0;
    }
    /* Pushing can run a finalizer, which may poll. */
    handle->first_due = callback->next;
    handle->readers++;
    if (callback->function == LUA_NOREF) {
        lua_pushboolean(state, true);
    } else {
        lua_rawgeti(state, 2, callback->function);
    }
    int count = push_arguments(state, callback);
    luaL_unref(state, 2, callback->function);
    callback_free(callback);
    handle_end_reading(handle);
    return 1 + count;
}

static int observe(lua_State *state) {
    struct handle *handle = check_handle(state);
    moonq_callback callback = lua_toboolean(state, 2) ? on_any_finished : NULL;
    moonq_error error;
    return handle->runtime ? push_status(state, moonq_on_finish(handle->runtime, callback, handle, &error), &error)
                           : push_closed(state);
}

/* Takes a duration. Returns what the monotonic clock will read after it, in seconds. */
static int time_after(lua_State *state) {
    double duration_ns = (double)moonq_lua_check_duration(state, 1);
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    lua_pushnumber(state, (double)time.tv_sec + ((double)time.tv_nsec + duration_ns) / (double)MOONQ_SECOND);
    return 1;
}

const luaL_Reg CALLBACK_FUNCTIONS[] = {
    {"collect", collect}, {"take", take}, {"observe", observe}, {"time_after", time_after}, {NULL, NULL}};
