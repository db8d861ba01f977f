/* The methods of ctx that wait for the store: enqueueing, inputs and steps. */
#include "core/inputs.h"
#include "exec/lua/codec.h"
#include "exec/lua/ctx.h"
#include "exec/lua/entry.h"
#include "exec/lua/library.h"
#include "exec/lua/scratch.h"
#include "exec/lua/state/force_stop.h"

static size_t payload_limit(lua_State *state) {
    return (size_t)vm_of(state)->setup.settings->limits.payload;
}

static moonq_code check_sandbox(lua_State *state, const moonq_request *request, moonq_error *error) {
    const struct policy *policy = &request->options.policy;
    bool overrides_host = request->tag.size > 0 || policy->timeout_ns != UNSET || policy->deadline_ns != UNSET;
    if (overrides_host && vm_of(state)->setup.settings->lua.sandbox) {
        return error_set(error, MOONQ_INVALID,
                         "a child cannot have its own tag, timeout or deadline, because lua.sandbox is on");
    }
    return MOONQ_OK;
}

/* The id, or the list of ids, is on top of the stack. After a lost reply it is returned behind the failure, so that the
 * script can enqueue the same jobs again. */
static int push_enqueue_results(lua_State *state, moonq_code code, const moonq_error *error) {
    if (!code) {
        return 1;
    }
    int count = library_push_failure(state, error);
    if (code == MOONQ_UNKNOWN) {
        lua_pushvalue(state, -++count);
    }
    return count;
}

enum { TASK = 2, PAYLOAD, OPTIONS };

static moonq_code fill_request(lua_State *state, moonq_request *request, moonq_error *error) {
    request_reset(request);
    buffer_append(&request->task, lua_tostring(state, TASK), lua_objlen(state, TASK));
    moonq_code code = codec_encode(state, PAYLOAD, "payload", payload_limit(state), &request->payload, error);
    if (code || lua_isnil(state, OPTIONS)) {
        return code;
    }
    code = entry_read_options(state, OPTIONS, vm_of(state)->setup.read_options, request, error);
    return code ? code : check_sandbox(state, request, error);
}

static int enqueue(lua_State *state) {
    struct attempt *attempt = ctx_check(state);
    lua_settop(state, OPTIONS);
    luaL_checktype(state, TASK, LUA_TSTRING);
    if (!lua_isnil(state, OPTIONS)) {
        luaL_checktype(state, OPTIONS, LUA_TTABLE);
    }
    struct scratch *scratch = scratch_acquire(state);
    struct job_id id = {0};
    moonq_error error;
    moonq_code code = fill_request(state, &scratch->request, &error);
    if (!code) {
        code = ops_of(state)->enqueue(attempt, &scratch->request, &id, &error);
    }
    scratch_release(state, OPTIONS + 1);
    char text[MOONQ_ID_SIZE];
    id_format(id, text);
    lua_pushstring(state, text);
    return push_enqueue_results(state, code, &error);
}

static moonq_code fill_requests(lua_State *state, struct scratch *scratch, int count, moonq_error *error) {
    for (int number = 1; number <= count; number++) {
        moonq_request *request = requests_add(&scratch->requests);
        lua_rawgeti(state, 2, number);
        entry_check(state, -1, number);
        moonq_code code =
            request ? entry_read(state, -1, payload_limit(state), vm_of(state)->setup.read_options, request, error)
                    : error_no_memory(error);
        lua_pop(state, 1);
        if (code || (code = check_sandbox(state, request, error))) {
            error_prefix(error, "entry %d: ", number);
            return code;
        }
    }
    return MOONQ_OK;
}

static int enqueue_many(lua_State *state) {
    enum { SCRATCH = 4 };
    struct attempt *attempt = ctx_check(state);
    nesting_enter(&vm_of(state)->nesting, state);
    luaL_checktype(state, 2, LUA_TTABLE);
    int count = (int)lua_objlen(state, 2);
    lua_pushnil(state);
    luaL_argcheck(state, count > 0 || !lua_next(state, 2), 2, "a list of entries expected");
    lua_settop(state, 2);
    char(*ids)[MOONQ_ID_SIZE] = lua_newuserdata(state, (size_t)count * MOONQ_ID_SIZE);
    struct scratch *scratch = scratch_acquire(state);
    moonq_error error;
    moonq_code code = fill_requests(state, scratch, count, &error);
    if (!code) {
        /* Nothing has been taken out of the ring, so it is a plain array. */
        code = ops_of(state)->enqueue_many(attempt, (const moonq_request *const *)scratch->requests.items,
                                           (size_t)count, ids, &error);
    }
    scratch_release(state, SCRATCH);
    lua_createtable(state, count, 0);
    for (int i = 0; i < count && (!code || code == MOONQ_UNKNOWN); i++) {
        lua_pushstring(state, ids[i]);
        lua_rawseti(state, -2, i + 1);
    }
    return push_enqueue_results(state, code, &error);
}

static int raise_from(lua_State *state, int scratch, const moonq_error *error) {
    struct vm *vm = vm_of(state);
    scratch_release(state, scratch);
    vm->was_unwound |= vm->setup.ops->stop_reason(vm->setup.attempt) != STOP_NONE;
    return luaL_error(state, "%s", error->message);
}

/* A result of nil becomes null, so that the list has no holes. */
static int inputs(lua_State *state) {
    struct attempt *attempt = ctx_check(state);
    lua_settop(state, 1);
    struct scratch *scratch = scratch_acquire(state);
    moonq_error error;
    if (ops_of(state)->read_inputs(attempt, &scratch->bytes, &error)) {
        return raise_from(state, 2, &error);
    }
    lua_newtable(state);
    struct slice rest = buffer_slice(&scratch->bytes);
    for (int number = 1; rest.size > 0; number++) {
        force_stop_check(vm_of(state), state);
        struct slice result = inputs_take(&rest);
        if (result.size > 0) {
            codec_push_value(state, result, &scratch->arena);
            msgpack_zone_clear(&scratch->arena);
        } else {
            lua_pushlightuserdata(state, NULL);
        }
        lua_rawseti(state, -2, number);
    }
    scratch_release(state, 2);
    return 1;
}

/* Takes ctx and a name. Returns whether that step has finished, and its result. */
static int read_step(lua_State *state) {
    struct attempt *attempt = ctx_check(state);
    lua_settop(state, 2);
    struct scratch *scratch = scratch_acquire(state);
    moonq_error error;
    moonq_code code = ops_of(state)->read_step(attempt, lua_tostring(state, 2), &scratch->bytes, &error);
    if (code && code != MOONQ_NOT_FOUND) {
        return raise_from(state, 3, &error);
    }
    lua_pushboolean(state, !code);
    codec_push_value(state, buffer_slice(&scratch->bytes), &scratch->arena);
    scratch_release(state, 3);
    return 2;
}

/* Takes ctx, a name and a result. Returns the result as a later attempt would read it, or nil and why it cannot be
 * stored. */
static int write_step(lua_State *state) {
    struct attempt *attempt = ctx_check(state);
    lua_settop(state, 3);
    struct scratch *scratch = scratch_acquire(state);
    moonq_error error;
    if (codec_encode(state, 3, "result", payload_limit(state), &scratch->bytes, &error)) {
        scratch_release(state, 4);
        ops_of(state)->leave_step(attempt, lua_tostring(state, 2));
        return library_push_failure(state, &error);
    }
    if (ops_of(state)->write_step(attempt, lua_tostring(state, 2), &scratch->bytes, &error)) {
        return raise_from(state, 4, &error);
    }
    codec_push_value(state, buffer_slice(&scratch->bytes), &scratch->arena);
    scratch_release(state, 4);
    return 1;
}

/* Takes ctx and the name of a step that has failed. */
static int leave_step(lua_State *state) {
    ops_of(state)->leave_step(ctx_check(state), lua_tostring(state, 2));
    return 0;
}

/* ctx:step is written in Lua, so that no C frame lies under the step's own code. */
void ctx_add_workflow_methods(struct vm *vm, lua_State *state) {
    static const luaL_Reg METHODS[] = {
        {"enqueue", enqueue}, {"enqueue_many", enqueue_many}, {"inputs", inputs}, {NULL, NULL}};
    static const luaL_Reg STEPS[] = {{"read", read_step},
                                     {"write", write_step},
                                     {"leave", leave_step},
                                     {"keep_error", vm_keep_step_error},
                                     {NULL, NULL}};
    vm_set_functions(vm, state, METHODS);
    vm_push_worker_field(state, "make_step");
    lua_newtable(state);
    vm_set_functions(vm, state, STEPS);
    lua_call(state, 1, 1);
    lua_setfield(state, -2, "step");
}
