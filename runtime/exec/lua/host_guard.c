#include "exec/lua/host_guard.h"

#include "base/guard.h"

#include <luajit.h>

struct function_call {
    lua_State *state;
    lua_CFunction function;
    int result_count;
    bool has_thrown;
};

static void call_function(void *data) {
    struct function_call *call = data;
    call->result_count = call->function(call->state);
}

/* The function may have filled the stack, so its values go first. */
static void push_message(void *data, const char *message) {
    struct function_call *call = data;
    call->has_thrown = true;
    lua_settop(call->state, 0);
    lua_pushstring(call->state, guard_message(message));
}

static int call_guarded(lua_State *state, lua_CFunction function) {
    const struct vm *vm = vm_find(state);
    if (!vm) {
        /* lua_close is nearly done, or the host has replaced the allocator. */
        return function(state);
    }
    struct function_call call = {state, function, 0, false};
    vm->setup.settings->host.guard(call_function, push_message, &call, true);
    return call.has_thrown ? lua_error(state) : call.result_count;
}

void host_guard_install(const struct vm *vm, lua_State *state) {
    const struct host_settings *host = &vm->setup.settings->host;
    if (host->guard && host->set_up_state) {
        union {
            int (*function)(lua_State *, lua_CFunction);
            void *pointer;
        } wrapper = {call_guarded};
        lua_pushlightuserdata(state, wrapper.pointer);
        luaJIT_setmode(state, -1, LUAJIT_MODE_WRAPCFUNC | LUAJIT_MODE_ON);
        lua_pop(state, 1);
    }
}
