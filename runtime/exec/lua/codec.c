#include "exec/lua/codec.h"

#include "base/text.h"
#include "base/units.h"
#include "exec/lua/state/stop_flag.h"

#include <lauxlib.h>

/* ---- Encoding ---- */

/* lua_type gives this for FFI data, but lua.h does not name it. */
enum { TYPE_CDATA = 10, SLOTS_PER_LEVEL = 6 };

enum integer_kind { NOT_AN_INTEGER, SIGNED_INTEGER, UNSIGNED_INTEGER, NULL_POINTER };

/* A table that is being written, and the member that the encoder is at. */
struct level {
    const void *table;
    int key_index; /* the key's place on the stack, or 0 in an array */
    size_t position;
};

struct encoder {
    lua_State *state;
    struct buffer *output;
    msgpack_packer packer;
    const char *name;
    size_t limit;
    size_t most_values;
    size_t value_count;
    stop_flag *stop; /* one step through a table can be slow, if the table is sparse or its keys collide */
    moonq_error *error;
    int depth;
    struct level levels[VALUE_MAX_DEPTH];
};

static moonq_code encode_value(struct encoder *encoder, int index);

static void append_path_segment(struct buffer *path, lua_State *state, const struct level *level) {
    int type = level->key_index ? lua_type(state, level->key_index) : LUA_TNONE;
    if (type == LUA_TNONE) {
        buffer_format(path, "[%zu]", level->position);
    } else if (type == LUA_TNUMBER) {
        buffer_format(path, "[%.14g]", lua_tonumber(state, level->key_index));
    } else if (type != LUA_TSTRING) {
        buffer_format(path, "[%s]", lua_typename(state, type));
    } else if (value_key_is_identifier(string_at(state, level->key_index))) {
        buffer_format(path, ".%s", lua_tostring(state, level->key_index));
    } else {
        buffer_format(path, "[%s]", text_quote(string_at(state, level->key_index)).text);
    }
}

static moonq_code encode_error(const struct encoder *encoder, int depth, const char *problem, const char *type) {
    struct buffer path = {0};
    buffer_append_text(&path, encoder->name);
    for (int i = 0; i < depth; i++) {
        append_path_segment(&path, encoder->state, &encoder->levels[i]);
    }
    const char *text = buffer_text(&path);
    error_describe(encoder->error, MOONQ_INVALID, "%.800s %s%s", text ? text : encoder->name, problem, type);
    buffer_free(&path);
    return MOONQ_INVALID;
}

static moonq_code size_error(const struct encoder *encoder) {
    return error_set(encoder->error, MOONQ_INVALID, "%s is larger than the limit of %s", encoder->name,
                     size_format(encoder->limit).text);
}

static moonq_code encode_cdata(struct encoder *encoder, int index) {
    lua_State *state = encoder->state;
    lua_getfield(state, LUA_REGISTRYINDEX, CODEC_INTEGER_KIND);
    lua_pushvalue(state, index);
    lua_Integer kind = lua_pcall(state, 1, 1, 0) == 0 ? lua_tointeger(state, -1) : NOT_AN_INTEGER;
    lua_pop(state, 1);
    if (kind == SIGNED_INTEGER) {
        msgpack_pack_int64(&encoder->packer, *(const int64_t *)lua_topointer(state, index));
    } else if (kind == UNSIGNED_INTEGER) {
        msgpack_pack_uint64(&encoder->packer, *(const uint64_t *)lua_topointer(state, index));
    } else if (kind == NULL_POINTER) {
        msgpack_pack_nil(&encoder->packer);
    } else {
        return encode_error(encoder, encoder->depth, "cannot be stored: it is ", "cdata other than a 64-bit integer");
    }
    return MOONQ_OK;
}

/* Whether the keys are exactly 1 to `length`. */
static bool is_sequence(const struct encoder *encoder, int index, size_t length) {
    lua_State *state = encoder->state;
    size_t count = 0;
    for (lua_pushnil(state); lua_next(state, index); lua_pop(state, 1)) {
        double key = lua_type(state, -2) == LUA_TNUMBER ? lua_tonumber(state, -2) : 0;
        if (key < 1 || key > (double)length || key != (double)(size_t)key || *encoder->stop) {
            lua_pop(state, 2);
            return false;
        }
        count++;
    }
    return count == length;
}

static bool is_marked_as_array(lua_State *state, int index) {
    if (!lua_getmetatable(state, index)) {
        return false;
    }
    lua_getfield(state, LUA_REGISTRYINDEX, CODEC_ARRAY_METATABLE);
    bool marked = lua_rawequal(state, -1, -2);
    lua_pop(state, 2);
    return marked;
}

static moonq_code encode_elements(struct encoder *encoder, int index, size_t count, struct level *level) {
    moonq_code code = MOONQ_OK;
    int element = lua_gettop(encoder->state) + 1;
    msgpack_pack_array(&encoder->packer, count);
    for (level->position = 1; level->position <= count && !code; level->position++) {
        lua_rawgeti(encoder->state, index, (int)level->position);
        code = encode_value(encoder, element);
        lua_settop(encoder->state, element - 1);
    }
    return code;
}

/* Replaces the one-byte header of an empty map at `start` with the header for `count` members. */
static void correct_map_header(struct encoder *encoder, size_t start, size_t count) {
    enum { LONGEST_HEADER = 5 };
    struct buffer *output = encoder->output;
    size_t end = output->size;
    msgpack_pack_map(&encoder->packer, count);
    if (output->failed) {
        return;
    }
    char header[LONGEST_HEADER];
    size_t header_size = output->size - end;
    output->size--;
    if (header_size == 1) {
        output->data[start] = output->data[end];
        return;
    }
    memcpy(header, output->data + end, header_size);
    memmove(output->data + start + header_size, output->data + start + 1, end - start - 1);
    memcpy(output->data + start, header, header_size);
}

/* The header is corrected afterwards, because counting the members first would take a third longer. */
static moonq_code encode_members(struct encoder *encoder, int index, struct level *level) {
    lua_State *state = encoder->state;
    size_t start = encoder->output->size;
    size_t count = 0;
    msgpack_pack_map(&encoder->packer, 0);
    level->key_index = lua_gettop(state) + 1;
    for (lua_pushnil(state); lua_next(state, index); lua_pop(state, 1)) {
        int type = lua_type(state, level->key_index);
        if (type != LUA_TSTRING && type != LUA_TNUMBER && type != LUA_TBOOLEAN) {
            return encode_error(encoder, encoder->depth - 1, "cannot be stored: it has a key that is a ",
                                lua_typename(state, type));
        }
        moonq_code code = encode_value(encoder, level->key_index);
        if (!code) {
            code = encode_value(encoder, level->key_index + 1);
        }
        if (code) {
            return code;
        }
        count++;
    }
    correct_map_header(encoder, start, count);
    return MOONQ_OK;
}

static moonq_code encode_table(struct encoder *encoder, int index) {
    const void *table = lua_topointer(encoder->state, index);
    for (int i = 0; i < encoder->depth; i++) {
        if (encoder->levels[i].table == table) {
            return encode_error(encoder, encoder->depth, "cannot be stored: it is ", "a cycle");
        }
    }
    if (encoder->depth == VALUE_MAX_DEPTH || !lua_checkstack(encoder->state, SLOTS_PER_LEVEL)) {
        return encode_error(encoder, encoder->depth, "is nested deeper than the limit of 32", "");
    }
    size_t length = lua_objlen(encoder->state, index);
    bool is_array = (length > 0 || is_marked_as_array(encoder->state, index)) && is_sequence(encoder, index, length);
    struct level *level = &encoder->levels[encoder->depth++];
    *level = (struct level){.table = table};
    moonq_code code = is_array ? encode_elements(encoder, index, length, level) : encode_members(encoder, index, level);
    encoder->depth--;
    return code;
}

static moonq_code encode_value(struct encoder *encoder, int index) {
    lua_State *state = encoder->state;
    int type = lua_type(state, index);
    if (encoder->output->size + (type == LUA_TSTRING ? lua_objlen(state, index) : 0) > encoder->limit) {
        return size_error(encoder);
    }
    if (encoder->output->failed) {
        return error_no_memory(encoder->error);
    }
    if (++encoder->value_count > encoder->most_values) {
        return error_set(encoder->error, MOONQ_INVALID, "%s has more keys and values than the limit of %zu",
                         encoder->name, encoder->most_values);
    }
    if (*encoder->stop) {
        return error_stopped(encoder->error);
    }
    if (type == LUA_TSTRING) {
        value_pack_string(&encoder->packer, string_at(state, index));
    } else if (type == LUA_TNUMBER) {
        value_pack_number(&encoder->packer, lua_tonumber(state, index));
    } else if (type == LUA_TBOOLEAN) {
        (lua_toboolean(state, index) ? msgpack_pack_true : msgpack_pack_false)(&encoder->packer);
    } else if (type == LUA_TTABLE) {
        return encode_table(encoder, index);
    } else if (type == TYPE_CDATA) {
        return encode_cdata(encoder, index);
    } else if (type == LUA_TLIGHTUSERDATA && !lua_touserdata(state, index)) {
        msgpack_pack_nil(&encoder->packer);
    } else {
        return encode_error(encoder, encoder->depth, "cannot be stored: it is a ", lua_typename(state, type));
    }
    return MOONQ_OK;
}

moonq_code codec_encode(lua_State *state, int index, const char *name, size_t limit, struct buffer *output,
                        moonq_error *error) {
    return codec_encode_counted(state, index, name, limit, SIZE_MAX, output, error);
}

moonq_code codec_encode_counted(lua_State *state, int index, const char *name, size_t limit, size_t most_values,
                                struct buffer *output, moonq_error *error) {
    if (lua_isnoneornil(state, index)) {
        return MOONQ_OK;
    }
    /* The levels are left unset, because clearing them would cost more than encoding a small value. */
    struct encoder encoder;
    encoder.state = state;
    encoder.output = output;
    encoder.packer = value_packer(output);
    encoder.name = name;
    encoder.limit = limit;
    encoder.most_values = most_values;
    encoder.value_count = 0;
    encoder.stop = stop_flag_of(state);
    encoder.error = error;
    encoder.depth = 0;
    int top = lua_gettop(state);
    moonq_code code = encode_value(&encoder, index < 0 ? top + 1 + index : index);
    lua_settop(state, top);
    if (!code && output->failed) {
        return error_no_memory(error);
    }
    return !code && output->size > limit ? size_error(&encoder) : code;
}

/* ---- Decoding ---- */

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

/* Even a small map can take long, because the sender can choose keys that collide. */
static void check_stop_at(lua_State *state, uint32_t position) {
    enum { MEMBERS_BETWEEN_CHECKS = 16 };
    if (position % MEMBERS_BETWEEN_CHECKS == 1) {
        stop_flag_check(state);
    }
}

static void push_array(lua_State *state, const msgpack_object_array *array, msgpack_zone *arena) {
    luaL_checkstack(state, LUA_MINSTACK, "a value is nested too deeply");
    lua_createtable(state, (int)array->size, 0);
    for (uint32_t i = 0; i < array->size; i++) {
        check_stop_at(state, i);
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
        check_stop_at(state, i);
        codec_push_tree(state, &map->ptr[i].key, arena);
        codec_push_tree(state, &map->ptr[i].val, arena);
        lua_rawset(state, -3);
    }
}

static void push_nested(lua_State *state, const msgpack_object *extension, msgpack_zone *arena) {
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
        push_nested(state, tree, arena);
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
