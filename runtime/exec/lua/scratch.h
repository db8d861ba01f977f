/* C memory for a function that Lua can leave at any moment, by an error or a forced stop. The collector owns it, so
 * nothing leaks. Each state keeps one for reuse, and a finalizer that comes in while it is out gets another. */
#ifndef MOONQ_EXEC_LUA_SCRATCH_H
#define MOONQ_EXEC_LUA_SCRATCH_H

#include "core/request.h"

#include <lua.h>

struct scratch {
    bool is_open;
    bool finalized; /* the state is closing, so nothing else will free it */
    msgpack_zone arena;
    struct buffer bytes;
    struct buffer text;
    moonq_request request;
    struct ring requests; /* more of them, for a workflow */
};

/* Pushes an empty scratch. May raise. */
struct scratch *scratch_take(lua_State *state);

/* One more empty request in `requests`, or NULL without memory. */
moonq_request *scratch_add_request(struct scratch *scratch);

/* Removes the scratch at `index` from the stack, and keeps it for the next use. */
void scratch_return(lua_State *state, int index);

#endif
