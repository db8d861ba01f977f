/* Converts Lua values to and from MessagePack. library_push must have been called on the state. */
#ifndef MOONQ_EXEC_LUA_CODEC_H
#define MOONQ_EXEC_LUA_CODEC_H

#include "exec/lua/state/stack.h"
#include "value/value.h"

#include <lua.h>

/* Where library_push leaves what the codec needs in the registry. */
#define CODEC_ARRAY_METATABLE "moonq.array"
#define CODEC_INTEGER_KIND "moonq.integer_kind"
#define CODEC_MAKE_INTEGER "moonq.make_integer"

/* Appends the value at `index`, or nothing for nil. Metatables are ignored, so none of the user's Lua code runs. An
 * error message gives the path to the bad value, starting from `name`. Fails once `output` exceeds `limit` bytes,
 * and at a forced stop. */
moonq_code codec_encode(lua_State *state, int index, const char *name, size_t limit, struct buffer *output,
                        moonq_error *error);

/* Like codec_encode, but also fails beyond `most_values` keys and values. A table may appear in a value any number of
 * times, and a byte of output takes dozens once it is unpacked. */
moonq_code codec_encode_counted(lua_State *state, int index, const char *name, size_t limit, size_t most_values,
                                struct buffer *output, moonq_error *error);

/* These push one value, and may raise. The caller clears the arena. */
void codec_push_tree(lua_State *state, const msgpack_object *tree, msgpack_zone *arena);
void codec_push_value(lua_State *state, struct slice bytes, msgpack_zone *arena);

#endif
