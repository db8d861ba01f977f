/* One worker's LuaJIT state, and the means to get out of it whatever its code does.
 *
 * A forced stop may jump over any C frame that Lua has called. So a function here holds no lock, and no memory that
 * the vm or the collector does not own, across a call into Lua. */
#ifndef MOONQ_EXEC_LUA_VM_H
#define MOONQ_EXEC_LUA_VM_H

#include "engine/executor.h"
#include "exec/lua/traces.h"
#include "net/http_client.h"

#include <lauxlib.h>
#include <setjmp.h>

/* Counts the state's memory. `used` is looked at more closely only when it leaves the current band. */
struct allowance {
    lua_Alloc allocate;
    void *allocator;
    size_t used;
    size_t band_start;
    size_t band_size;
    size_t limit;
    size_t used_when_tidy;
    uintptr_t stack_floor;
    bool exceeded;
    bool refuse_next;
};

struct vm {
    struct instance instance;
    struct instance_setup setup;
    struct allowance allowance;
    struct traces traces;

    lua_State *main;
    lua_State *caller; /* where vm_run makes its calls: `main` until a jump has wrecked that */
    lua_State *spare;  /* takes over then */
    const void *context;

    sigjmp_buf escape;
    volatile sig_atomic_t can_escape;
    volatile size_t escaped_trace;
    bool has_escaped; /* the collector must not run again, because it would walk the wrecked stack */
    bool collector_stopped;
    bool exit_called;
    bool was_unwound;    /* a stop has raised an error in this job, which may have left its work half done */
    bool has_step_error; /* an error has left a step in this job; see vm_keep_step_error */
    bool lacked_memory;  /* that, and not a stop or a finalizer, is why the last vm_run gave up */

    struct buffer traceback; /* of the last error or stop */
    struct buffer result;
    msgpack_zone arena;
    bool has_arena;
    struct fetcher *fetcher; /* NULL until ctx:http needs it */
};

/* What stays at the bottom of the caller's stack. */
enum vm_slot {
    VM_HANDLER = 1, /* for lua_pcall; it records the traceback */
    VM_WORKER,      /* the table that lua/moonq/worker.lua returns */
    VM_CALL,        /* runs the task whose index plus one it is given, with a payload */
    VM_SIGNAL,      /* the metatable of moonq.fatal, moonq.retry and moonq.snooze */
    VM_SLOTS = VM_SIGNAL
};

/* The vm in a C closure whose first upvalue is that. */
static inline struct vm *vm_of(lua_State *state) {
    return lua_touserdata(state, lua_upvalueindex(1));
}

static inline const struct engine_ops *ops_of(lua_State *state) {
    return vm_of(state)->setup.ops;
}

/* Sets functions, each closed over the vm, in the table on top. */
void vm_set_functions(struct vm *vm, lua_State *state, const luaL_Reg *functions);

/* Makes the state of a zeroed vm that has its `setup`. Close it even after a failure. */
moonq_code vm_open(struct vm *vm, moonq_error *error);
void vm_close(struct vm *vm);

/* Calls `body` with the slots on the stack. It calls Lua through lua_pcall; an error outside that, which only a
 * finalizer or the stop hook can raise, counts as a forced stop. Returns false after a forced stop. */
bool vm_run(struct vm *vm, void (*body)(struct vm *vm, lua_State *state, void *data), void *data);

/* The xpcall handler of a step. ctx:step raises the error again, and the job's traceback then still leads to where it
 * was first raised. */
int vm_keep_step_error(lua_State *state);

/* See moonq_lua_pcall. */
int vm_call_for_host(lua_State *state, int argument_count, int result_count);

/* Pushes a field of lua/moonq/worker.lua, where the slots are out of reach. */
void vm_push_worker_field(lua_State *state, const char *name);

/* Lets a spoiled state run a little more code before it is closed. */
void vm_reprieve(struct vm *vm);

/* Makes the next instruction or call raise, and every one after it. Safe in a signal handler. */
void vm_set_stop_hook(struct vm *vm);
/* Leaves the running body by a jump. Returns only if none is running. Safe in a signal handler. */
void vm_escape(struct vm *vm);

/* ---- allowance.c ---- */

/* What a thread needs so that no recursion can overflow its stack before the allowance has seen it. */
#define ALLOWANCE_STACK_SIZE ((size_t)160 << 20)

/* Must be the first thing done to a new state, under protection. */
void allowance_attach(struct vm *vm, lua_State *state);
/* The vm whose allowance counts this state, or NULL. */
struct vm *allowance_owner(lua_State *state);
/* Raises Lua's memory error, which unlike any other calls no xpcall handler. */
void allowance_raise(struct vm *vm, lua_State *state);
/* Gives a spoiled state room for its last words. */
void allowance_extend(struct vm *vm);
/* Whether garbage from earlier jobs could take a real part of the next one's allowance. */
static inline bool allowance_wants_collection(const struct allowance *allowance) {
    return allowance->used > allowance->used_when_tidy + allowance->limit / 4;
}

/* ---- context.c, workflow.c, outside.c and system.c ---- */

/* Pushes ctx. */
void context_push(struct vm *vm, lua_State *state);
/* The running attempt, for a method whose first argument must be ctx. Raises otherwise. */
struct attempt *context_check(lua_State *state);
/* Raises what a wait in ctx raises when the attempt must stop. */
int context_raise_stop(lua_State *state, enum stop_reason reason);
/* Sets the methods of ctx that use the store in the table on top. */
void workflow_set_methods(struct vm *vm, lua_State *state);
/* Likewise ctx:exec and ctx:http. */
void outside_set_methods(struct vm *vm, lua_State *state);
/* Pushes the table of native functions that lua/moonq/worker.lua needs. */
void system_push(struct vm *vm, lua_State *state);

#endif
