/* Lua data to and from MessagePack. The state must have had library_push called on it. */
#ifndef MOONQ_EXEC_LUA_CODEC_H
#define MOONQ_EXEC_LUA_CODEC_H

#include "value/value.h"

#include <lua.h>

/* Where library_push leaves what the codec needs in the registry. */
#define CODEC_ARRAY_METATABLE "moonq.array"
#define CODEC_INTEGER_KIND "moonq.integer_kind"
#define CODEC_MAKE_INTEGER "moonq.make_integer"

/* Appends the value at `index`, or nothing for nil. Metatables are ignored, so no Lua code of the user's runs. A
 * refusal gives the path to the culprit, starting from `name`. It gives up once `output` passes `limit` bytes. */
moonq_code codec_encode(lua_State *state, int index, const char *name, size_t limit, struct buffer *output,
                        moonq_error *error);

/* These push one value, and may raise. The zone is for the caller to clear. */
void codec_push_tree(lua_State *state, const msgpack_object *tree, msgpack_zone *arena);
void codec_push_value(lua_State *state, struct slice bytes, msgpack_zone *arena);

#endif
