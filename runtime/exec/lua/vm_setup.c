/* The native half of lua/moonq/worker.lua. */
#include "exec/lua/scratch.h"
#include "exec/lua/shell.h"
#include "exec/lua/vm.h"

#include <stdio.h>
#include <unistd.h>

static int declare_task(lua_State *state) {
    struct vm *vm = vm_of(state);
    struct slice name;
    name.data = luaL_checklstring(state, 1, &name.size);
    enum task_support support = lua_toboolean(state, 2) ? TASK_PRESENT_WITH_RETRY_IF : TASK_PRESENT;
    struct task *task;
    moonq_error error;
    if (instance_declare(&vm->instance, &vm->setup, name, support, &task, &error)) {
        lua_pushstring(state, error.message);
        return lua_error(state);
    }
    lua_pushnumber(state, task->index + 1);
    return 1;
}

static int set_current_script(lua_State *state) {
    ops_of(state)->set_current_script(&vm_of(state)->setup, luaL_checkstring(state, 1));
    return 0;
}

static int set_up_for_host(lua_State *state) {
    const struct vm *vm = vm_of(state);
    const struct host_settings *host = &vm->setup.settings->host;
    if (host->set_up_state) {
        atomic_store(&vm->setup.attempt->subject, "the host's setup function");
        host->set_up_state(host->set_up_user, state);
    }
    return 0;
}

static int read_module(lua_State *state) {
    const struct instance_setup *setup = &vm_of(state)->setup;
    const char *path = luaL_checkstring(state, 1);
    lua_settop(state, 1);
    struct scratch *scratch = scratch_take(state);
    moonq_error error;
    moonq_code code = setup->ops->read_module(setup, path, &scratch->text, &error);
    if (!code) {
        lua_pushlstring(state, scratch->text.size > 0 ? scratch->text.data : "", scratch->text.size);
    }
    scratch_return(state, 2);
    if (code) {
        return code == MOONQ_NOT_FOUND ? 0 : luaL_error(state, "%s", error.message);
    }
    return 1;
}

static int forget_module(lua_State *state) {
    ops_of(state)->forget_module(&vm_of(state)->setup, luaL_checkstring(state, 1));
    return 0;
}

static int log_printed(lua_State *state) {
    struct log_entry entry = {.level = MOONQ_LOG_INFO};
    entry.message.data = luaL_checklstring(state, 1, &entry.message.size);
    ops_of(state)->log(vm_of(state)->setup.attempt, entry);
    return 0;
}

static int add_trace(lua_State *state) {
    struct code_range range = {(uintptr_t)luaL_checknumber(state, 2), (size_t)luaL_checknumber(state, 3)};
    traces_add(&vm_of(state)->traces, (size_t)luaL_checkinteger(state, 1), range);
    return 0;
}

static int clear_traces(lua_State *state) {
    traces_clear(&vm_of(state)->traces);
    return 0;
}

static int note_exit(lua_State *state) {
    if (vm_of(state)->setup.owns_process) {
        int status = lua_isboolean(state, 1) ? !lua_toboolean(state, 1) : (int)luaL_optinteger(state, 1, 0);
        fflush(NULL);
        _exit(status);
    }
    vm_of(state)->exit_called = true;
    return 0;
}

/* The original is the second upvalue. */
static int collect_garbage(lua_State *state) {
    struct vm *vm = vm_of(state);
    const char *option = luaL_optstring(state, 1, "collect");
    if (vm->has_escaped && strcmp(option, "count") != 0) {
        lua_pushnumber(state, 0);
        return 1;
    }
    vm->collector_stopped |= strcmp(option, "stop") == 0;
    lua_pushvalue(state, lua_upvalueindex(2));
    lua_insert(state, 1);
    lua_call(state, lua_gettop(state) - 1, 1);
    return 1;
}

void system_push(struct vm *vm, lua_State *state) {
    static const luaL_Reg FUNCTIONS[] = {
        {"declare_task", declare_task},
        {"name_subject", set_current_script},
        {"log", log_printed},
        {"add_trace", add_trace},
        {"clear_traces", clear_traces},
        {"note_exit", note_exit},
        {"run_command", shell_execute},
        {"read_module", read_module},
        {"forget_module", forget_module},
        {"set_up_for_host", set_up_for_host},
        {NULL, NULL},
    };
    lua_pushlightuserdata(state, vm);
    lua_getglobal(state, "collectgarbage");
    lua_pushcclosure(state, collect_garbage, 2);
    lua_setglobal(state, "collectgarbage");
    shell_replace_popen(state);
    lua_newtable(state);
    vm_set_functions(vm, state, FUNCTIONS);
}
