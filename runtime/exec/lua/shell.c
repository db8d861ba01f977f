#include "exec/lua/shell.h"

#include "exec/lua/library.h"
#include "os/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

extern const char embedded_lua_moonq_shell_lua[];

/* Returns 0 or an errno. `descriptors` become the shell's standard input and output. */
static int start_shell(const char *command, const int descriptors[2], struct process *process) {
    char *arguments[] = {"sh", "-c", "--", (char *)command, NULL};
    struct spawn_options options = {"/bin/sh", arguments, .descriptors = descriptors, .descriptor_count = 2,
                                    .inherits_descriptors = true};
    return spawn_process(&options, process);
}

/* Returns the status as system() does, or -1 with errno set. */
static int await_shell(struct process *process) {
    int status = process_reap(process).wait_status;
    kill_pipe_release(process->kill_pipe, process->id);
    process->id = 0;
    errno = ECHILD;
    return status;
}

int shell_execute(lua_State *state) {
    struct process process;
    errno = start_shell(luaL_checkstring(state, 1), (int[]){-1, -1}, &process);
    int status = errno == 0 ? await_shell(&process) : -1;
    if (lua_toboolean(state, 2)) {
        return luaL_execresult(state, status);
    }
    lua_pushinteger(state, status);
    return 1;
}

/* ---- The C half of lua/moonq/shell.lua ---- */

/* Waits for the process, unless it never started or has been waited for. Returns what closing a pipe returns in Lua. */
static int finish(lua_State *state) {
    struct process *process = lua_touserdata(state, 1);
    int status = process->id == 0 ? 0 : await_shell(process);
    return lua_toboolean(state, 2) ? luaL_execresult(state, status) : luaL_fileresult(state, status != -1, NULL);
}

/* The upvalue is the metatable. */
static int new_process(lua_State *state) {
    struct process *process = lua_newuserdata(state, sizeof *process);
    process->id = 0;
    lua_pushvalue(state, lua_upvalueindex(1));
    lua_setmetatable(state, -2);
    return 1;
}

/* Makes `descriptor` one end of a new pipe, and gives the shell the other. Returns 0 or an errno. */
static int start_on_pipe(const char *command, int descriptor, bool is_read, struct process *process) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return errno;
    }
    int descriptors[] = {is_read ? -1 : ends[0], is_read ? ends[1] : -1};
    bool is_connected = dup3(ends[is_read ? 0 : 1], descriptor, O_CLOEXEC) >= 0;
    int failure = is_connected ? start_shell(command, descriptors, process) : errno;
    close(ends[0]);
    close(ends[1]);
    return failure;
}

enum { START_PROCESS = 1, START_FILE, START_COMMAND, START_MODE };

static int start(lua_State *state) {
    /* As in Lua 5.1, a file's userdata begins with its stream. */
    FILE *const *file = lua_touserdata(state, START_FILE);
    const char *command = lua_tostring(state, START_COMMAND);
    const char *mode = lua_tostring(state, START_MODE);
    bool is_read = strchr(mode, 'r');
    bool is_valid = strspn(mode, "rwe") == strlen(mode) && is_read == !strchr(mode, 'w');
    /* The command may read what the script has written. */
    fflush(NULL);
    errno = is_valid ? start_on_pipe(command, fileno(*file), is_read, lua_touserdata(state, START_PROCESS)) : EINVAL;
    return luaL_fileresult(state, errno == 0, command);
}

void shell_replace_popen(lua_State *state) {
    push_embedded_chunk(state, "=moonq/shell.lua", embedded_lua_moonq_shell_lua);
    lua_newtable(state);
    lua_pushcfunction(state, finish);
    lua_setfield(state, -2, "__gc");
    lua_pushcclosure(state, new_process, 1);
    lua_pushcfunction(state, start);
    lua_pushcfunction(state, finish);
    lua_call(state, 3, 0);
}
