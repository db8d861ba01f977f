#include "exec/lua/codec.h"

#include <lauxlib.h>

static void push_wide_integer(lua_State *state, uint64_t bits, bool is_signed) {
    lua_getfield(state, LUA_REGISTRYINDEX, CODEC_MAKE_INTEGER);
    lua_pushnumber(state, (double)(bits >> 32));
    lua_pushnumber(state, (double)(bits & UINT32_MAX));
    lua_pushboolean(state, is_signed);
    lua_call(state, 3, 1);
}

static void push_integer(lua_State *state, const msgpack_object *integer) {
    bool is_signed = integer->type == MSGPACK_OBJECT_NEGATIVE_INTEGER || integer->via.u64 <= INT64_MAX;
    if (is_signed && integer->via.i64 >= -VALUE_LARGEST_EXACT && integer->via.i64 <= VALUE_LARGEST_EXACT) {
        lua_pushnumber(state, (double)integer->via.i64);
    } else {
        push_wide_integer(state, integer->via.u64, is_signed);
    }
}

static void push_array(lua_State *state, const msgpack_object_array *array, msgpack_zone *arena) {
    luaL_checkstack(state, LUA_MINSTACK, "a value is nested too deeply");
    lua_createtable(state, (int)array->size, 0);
    for (uint32_t i = 0; i < array->size; i++) {
        codec_push_tree(state, &array->ptr[i], arena);
        lua_rawseti(state, -2, (int)i + 1);
    }
    if (array->size == 0) {
        lua_getfield(state, LUA_REGISTRYINDEX, CODEC_ARRAY_METATABLE);
        lua_setmetatable(state, -2);
    }
}

static void push_map(lua_State *state, const msgpack_object_map *map, msgpack_zone *arena) {
    luaL_checkstack(state, LUA_MINSTACK, "a value is nested too deeply");
    lua_createtable(state, 0, (int)map->size);
    for (uint32_t i = 0; i < map->size; i++) {
        codec_push_tree(state, &map->ptr[i].key, arena);
        codec_push_tree(state, &map->ptr[i].val, arena);
        lua_rawset(state, -3);
    }
}

static void push_folded(lua_State *state, const msgpack_object *extension, msgpack_zone *arena) {
    msgpack_object tree;
    moonq_error error;
    if (value_unpack_nested(extension, arena, &tree, &error)) {
        luaL_error(state, "%s", error.message);
    }
    codec_push_tree(state, &tree, arena);
}

void codec_push_tree(lua_State *state, const msgpack_object *tree, msgpack_zone *arena) {
    switch (tree->type) {
    case MSGPACK_OBJECT_NIL:
        lua_pushlightuserdata(state, NULL);
        break;
    case MSGPACK_OBJECT_BOOLEAN:
        lua_pushboolean(state, tree->via.boolean);
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        push_integer(state, tree);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        lua_pushnumber(state, tree->via.f64);
        break;
    case MSGPACK_OBJECT_STR:
    case MSGPACK_OBJECT_BIN:
        lua_pushlstring(state, tree->via.str.ptr ? tree->via.str.ptr : "", tree->via.str.size);
        break;
    case MSGPACK_OBJECT_ARRAY:
        push_array(state, &tree->via.array, arena);
        break;
    case MSGPACK_OBJECT_MAP:
        push_map(state, &tree->via.map, arena);
        break;
    case MSGPACK_OBJECT_EXT:
        push_folded(state, tree, arena);
        break;
    }
}

void codec_push_value(lua_State *state, struct slice bytes, msgpack_zone *arena) {
    msgpack_object tree;
    moonq_error error;
    if (bytes.size == 0) {
        lua_pushnil(state);
    } else if (value_unpack(bytes, arena, &tree, &error)) {
        luaL_error(state, "%s", error.message);
    } else {
        codec_push_tree(state, &tree, arena);
    }
}
