/* One worker's LuaJIT state, which the other files of this folder work on.
 *
 * A forced stop (force_stop.h) may jump over any C frame that Lua has called. So across a call into Lua, a function in
 * this folder holds no lock, and no memory that the vm or the collector does not own. */
#ifndef MOONQ_EXEC_LUA_VM_H
#define MOONQ_EXEC_LUA_VM_H

#include "engine/executor/executor.h"
#include "exec/lua/memory_limit.h"
#include "exec/lua/traces.h"
#include "net/http_client.h"

#include <lauxlib.h>
#include <setjmp.h>

struct vm {
    struct instance instance; /* first, so that the executor's methods can cast */
    struct instance_setup setup;
    struct memory_limit memory;

    lua_State *main;
    lua_State *caller; /* the coroutine that runs jobs: `main`, until a jump has left its stack unusable */
    const void *ctx;   /* the ctx userdata */

    /* See force_stop.h. */
    volatile sig_atomic_t must_unwind; /* the running code is being stopped by force */
    struct traces traces;
    lua_State *recovery_thread; /* becomes `caller` after a jump; NULL if there was no memory for it */
    sigjmp_buf jump_target;
    volatile sig_atomic_t can_jump; /* `jump_target` is valid */
    volatile size_t stopped_trace;  /* the trace that the last jump left, or 0 */
    bool has_jumped;                /* the collector must not run again, because it would walk the abandoned stack */
    bool memory_reported;           /* the engine knows that the memory limit was exceeded */
    bool lacked_memory;             /* the last force_stop_run failed for lack of memory */

    bool collector_stopped; /* a script has called collectgarbage("stop") */
    bool exit_called;       /* a script has called os.exit */
    bool was_unwound;       /* a stop has raised an error in this job, which may have left its work half done */
    bool has_step_error;    /* a step of this job has raised; see vm_keep_step_error */

    struct buffer traceback; /* of the last error or stop */
    struct buffer result;
    msgpack_zone arena;
    bool has_arena;
    struct http_client *http_client; /* NULL until ctx:http needs it */
};

/* The slots: values that stay at the bottom of the stack of `caller`. */
enum vm_slot {
    VM_HANDLER = 1, /* vm_handle_error */
    VM_WORKER,      /* the table that lua/moonq/worker.lua returns */
    VM_CALL,        /* a function of a task's index plus one and a payload, which runs that task */
    VM_CONTROL,     /* the metatable of the control values: moonq.fatal, moonq.retry and moonq.snooze */
    VM_SLOTS = VM_CONTROL
};

/* The vm of the running C function, which vm_set_functions has registered. */
static inline struct vm *vm_of(lua_State *state) {
    return lua_touserdata(state, lua_upvalueindex(1));
}

static inline const struct engine_ops *ops_of(lua_State *state) {
    return vm_of(state)->setup.ops;
}

static inline struct vm *vm_of_limit(struct memory_limit *memory) {
    return (struct vm *)((char *)memory - offsetof(struct vm, memory));
}

/* The vm that owns any state or coroutine. NULL if it is not a worker's. */
static inline struct vm *vm_find(lua_State *state) {
    struct memory_limit *memory = memory_limit_of(state);
    return memory ? vm_of_limit(memory) : NULL;
}

/* Adds functions to the table on top of the stack, each with the vm as its upvalue. */
void vm_set_functions(struct vm *vm, lua_State *state, const luaL_Reg *functions);

/* Copies the slots from the bottom of the stack to the registry. */
void vm_save_slots(lua_State *state);
/* Pushes the saved slots. */
void vm_push_slots(lua_State *state);
/* Pushes a field of VM_WORKER, for a C function whose own stack does not hold the slots. */
void vm_push_worker_field(lua_State *state, const char *name);

/* Pops a traceback into `vm->traceback`, without the frames of moonq's own at its end. */
void vm_record_traceback(struct vm *vm, lua_State *state);
/* The error handler of a job, which records the traceback. */
int vm_handle_error(lua_State *state);
/* The error handler of a step. ctx:step raises the error again, so this handler saves the traceback of the place where
 * the error was first raised. */
int vm_keep_step_error(lua_State *state);

#endif
