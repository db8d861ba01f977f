/* The arrivals that rt:poll turns into callbacks. Those run from Lua, with no C frame below them, so they are free to
 * raise, to poll again or to close the runtime. */
#include "module/module.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

struct subscription *subscription_new(lua_State *state, struct handle *handle, int index, enum delivery delivery) {
    lua_getfenv(state, 1);
    lua_pushvalue(state, index);
    int callback = luaL_ref(state, -2);
    lua_pop(state, 1);
    struct subscription *subscription = malloc(sizeof *subscription);
    if (!subscription) {
        luaL_error(state, "out of memory");
        return NULL;
    }
    *subscription = (struct subscription){.handle = handle, .callback = callback, .delivery = delivery};
    return subscription;
}

static void discard(struct subscription *subscription) {
    moonq_job_release(subscription->job);
    free(subscription->message);
    free(subscription);
}

void subscription_cancel(lua_State *state, struct subscription *subscription) {
    if (subscription) {
        lua_getfenv(state, 1);
        luaL_unref(state, -1, subscription->callback);
        lua_pop(state, 1);
        discard(subscription);
    }
}

static void arrive(struct subscription *subscription) {
    struct handle *handle = subscription->handle;
    *(handle->first_arrival ? &handle->last_arrival->next : &handle->first_arrival) = subscription;
    handle->last_arrival = subscription;
}

void subscription_on_job(void *user, const moonq_job *job) {
    for (struct subscription *subscription = user; subscription; subscription = subscription->next) {
        subscription->job = moonq_job_retain(job);
        arrive(subscription);
    }
}

void subscription_on_status(void *user, moonq_code code, const char *message) {
    for (struct subscription *subscription = user; subscription; subscription = subscription->next) {
        subscription->code = code;
        subscription->message = message ? strdup(message) : NULL;
        arrive(subscription);
    }
}

static void on_any_finished(void *handle, const moonq_job *job) {
    struct subscription *subscription = malloc(sizeof *subscription);
    if (subscription) {
        *subscription = (struct subscription){.handle = handle, .callback = LUA_NOREF};
        subscription_on_job(subscription, job);
    }
}

void arrivals_discard(struct handle *handle) {
    for (struct subscription *arrival = handle->first_arrival, *next; arrival; arrival = next) {
        next = arrival->next;
        discard(arrival);
    }
    handle->first_arrival = NULL;
}

/* Fetches every outcome that is due, or with a false argument the next one. */
static int collect(lua_State *state) {
    struct handle *handle = check_handle(state);
    moonq_error error;
    int64_t budget_ns = lua_toboolean(state, 2) ? MOONQ_FOREVER : 0;
    return handle->runtime ? push_status(state, moonq_poll(handle->runtime, budget_ns, NULL, &error), &error)
                           : push_closed(state);
}

/* The result, or else nil and the record. */
static int push_result(lua_State *state, const moonq_job *job) {
    if (moonq_job_state(job) == MOONQ_STATE_DONE) {
        moonq_lua_push_value(state, moonq_job_result(job));
        return 1;
    }
    lua_pushnil(state);
    moonq_lua_push_job(state, job);
    return 2;
}

static int push_arguments(lua_State *state, const struct subscription *arrival) {
    if (arrival->delivery == DELIVER_RESULT) {
        return push_result(state, arrival->job);
    }
    if (arrival->delivery == DELIVER_RECORD) {
        moonq_lua_push_job(state, arrival->job);
        return 1;
    }
    moonq_error outcome = {arrival->code};
    snprintf(outcome.message, sizeof outcome.message, "%s", arrival->message ? arrival->message : "");
    return push_status(state, outcome.code, &outcome);
}

/* Takes the runtime and its environment. Gives the next arrival's callback, or true for those of rt:on_finish, and then
 * its arguments. Gives nothing once none is left. */
static int take(lua_State *state) {
    struct handle *handle = lua_touserdata(state, 1);
    struct subscription *arrival = handle->first_arrival;
    if (!arrival) {
        return 0;
    }
    /* Pushing can run a finalizer, which may poll. */
    handle->first_arrival = arrival->next;
    handle->readers++;
    if (arrival->callback == LUA_NOREF) {
        lua_pushboolean(state, true);
    } else {
        lua_rawgeti(state, 2, arrival->callback);
    }
    int count = push_arguments(state, arrival);
    luaL_unref(state, 2, arrival->callback);
    discard(arrival);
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

/* Takes a duration. Gives what the steady clock will read after it, in seconds. */
static int time_after(lua_State *state) {
    double duration_ns = (double)moonq_lua_check_duration(state, 1);
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    lua_pushnumber(state, (double)time.tv_sec + ((double)time.tv_nsec + duration_ns) / (double)MOONQ_SECOND);
    return 1;
}

const luaL_Reg OUTCOME_FUNCTIONS[] = {
    {"collect", collect}, {"take", take}, {"observe", observe}, {"time_after", time_after}, {NULL, NULL}};
