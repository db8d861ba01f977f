#include "exec/lua/state/stack.h"

#include "os/sync.h"

/* Parsing moonq's own Lua would take half of the time that a new state needs, and every forced stop makes one. So the
 * process keeps each file's bytecode. */
struct compiled_chunk {
    const char *source;
    struct buffer bytecode;
};

enum { MOST_CHUNKS = 16 };

static struct lock lock;
static struct compiled_chunk chunks[MOST_CHUNKS]; /* under `lock`; an entry with a source never changes */

/* The entry of this source, or else a free one, or else NULL. */
static struct compiled_chunk *find_chunk(const char *source) {
    for (struct compiled_chunk *chunk = chunks; chunk < chunks + MOST_CHUNKS; chunk++) {
        if (!chunk->source || chunk->source == source) {
            return chunk;
        }
    }
    return NULL;
}

static struct slice fastest_form(const char *source) {
    lock_acquire(&lock);
    const struct compiled_chunk *chunk = find_chunk(source);
    struct slice form = chunk && chunk->source ? buffer_slice(&chunk->bytecode) : slice_of(source);
    lock_release(&lock);
    return form;
}

static int append_bytecode(lua_State *state, const void *bytes, size_t size, void *bytecode) {
    (void)state;
    buffer_append(bytecode, bytes, size);
    return 0;
}

static void keep_bytecode(lua_State *state, const char *source) {
    struct buffer bytecode = {0};
    int top = lua_gettop(state);
    bool is_whole = lua_dump(state, append_bytecode, &bytecode) == 0 && !bytecode.failed;
    lua_settop(state, top); /* a failure leaves its message */
    lock_acquire(&lock);
    struct compiled_chunk *chunk = find_chunk(source);
    if (is_whole && chunk && !chunk->source) {
        *chunk = (struct compiled_chunk){source, bytecode};
        bytecode = (struct buffer){0};
    }
    lock_release(&lock);
    buffer_free(&bytecode);
}

void push_embedded_chunk(lua_State *state, const char *name, const char *source) {
    struct slice form = fastest_form(source);
    if (luaL_loadbuffer(state, form.data, form.size, name) != 0) {
        lua_error(state);
    }
    if (form.data == source) {
        keep_bytecode(state, source);
    }
}
