/* Values between JSON, MessagePack and Lua. The input is tried as each of the formats that a caller can give. */
#include "../fuzz.h"
#include "exec/lua/codec.h"
#include "exec/lua/library.h"
#include "value/json.h"

#include <jansson.h>
#include <lauxlib.h>
#include <lualib.h>
#include <math.h>

/* ---- Equality, in which 1 is 1.0 and the order of keys does not count ---- */

static bool is_float(const msgpack_object *value) {
    return value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64;
}

static bool is_integer(const msgpack_object *value) {
    return value->type == MSGPACK_OBJECT_POSITIVE_INTEGER || value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER;
}

static long double amount_of(const msgpack_object *value) {
    if (is_float(value)) {
        return value->via.f64;
    }
    return value->type == MSGPACK_OBJECT_POSITIVE_INTEGER ? (long double)value->via.u64 : (long double)value->via.i64;
}

static bool are_equal(const msgpack_object *one, const msgpack_object *other);

/* Of repeated keys, the last counts. */
static const msgpack_object *look_up(const msgpack_object_map *map, const msgpack_object *key) {
    for (uint32_t i = map->size; i > 0; i--) {
        if (are_equal(&map->ptr[i - 1].key, key)) {
            return &map->ptr[i - 1].val;
        }
    }
    return NULL;
}

/* To Lua, a map whose keys count from 1 is an array. */
static const msgpack_object *member_of(const msgpack_object *table, const msgpack_object *key) {
    if (table->type == MSGPACK_OBJECT_MAP) {
        return look_up(&table->via.map, key);
    }
    long double place = is_float(key) || is_integer(key) ? amount_of(key) : 0;
    bool is_within = place >= 1 && place <= table->via.array.size && place == floorl(place);
    return is_within ? &table->via.array.ptr[(size_t)place - 1] : NULL;
}

static bool map_equals(const msgpack_object_map *map, const msgpack_object *table) {
    uint32_t count = 0;
    for (const msgpack_object_kv *pair = map->ptr; count < map->size; pair++) {
        const msgpack_object *member = member_of(table, &pair->key);
        if (look_up(map, &pair->key) == &pair->val && !(member && are_equal(&pair->val, member))) {
            return false;
        }
        count++;
    }
    bool is_map = table->type == MSGPACK_OBJECT_MAP;
    return is_map ? table->via.map.size <= count : table->via.array.size <= count && count > 0;
}

static bool are_equal(const msgpack_object *one, const msgpack_object *other) {
    if ((is_float(one) || is_integer(one)) && (is_float(other) || is_integer(other))) {
        return amount_of(one) == amount_of(other) || (isnan(amount_of(one)) && isnan(amount_of(other)));
    }
    if (value_is_string(one) && value_is_string(other)) {
        return fuzz_same_bytes(value_string_of(one), value_string_of(other));
    }
    if (one->type == MSGPACK_OBJECT_MAP && (other->type == MSGPACK_OBJECT_MAP || other->type == MSGPACK_OBJECT_ARRAY)) {
        return map_equals(&one->via.map, other);
    }
    if (one->type != MSGPACK_OBJECT_ARRAY || other->type != MSGPACK_OBJECT_ARRAY) {
        return msgpack_object_equal(*one, *other);
    }
    bool is_equal = one->via.array.size == other->via.array.size;
    for (uint32_t i = 0; is_equal && i < one->via.array.size; i++) {
        is_equal = are_equal(&one->via.array.ptr[i], &other->via.array.ptr[i]);
    }
    return is_equal;
}

static void expect_equal(const msgpack_object *tree, struct slice bytes, msgpack_zone *arena) {
    msgpack_object other;
    EXPECT_OF(bytes, !value_read_msgpack(bytes, arena, &other, NULL) && are_equal(tree, &other));
}

/* ---- What a format cannot carry back ---- */

enum loss { LOST_IN_JSON = 1, LOST_IN_LUA = 2 };

static unsigned find_key_losses(const msgpack_object_map *map, const msgpack_object_kv *pair) {
    if (!value_is_string(&pair->key)) {
        bool is_cdata = is_integer(&pair->key) && fabsl(amount_of(&pair->key)) > VALUE_LARGEST_EXACT;
        return LOST_IN_JSON | (is_cdata ? LOST_IN_LUA : 0);
    }
    return look_up(map, &pair->key) != &pair->val ? LOST_IN_JSON : 0;
}

static unsigned find_losses(const msgpack_object *tree) {
    unsigned losses = 0;
    for (uint32_t i = 0; tree->type == MSGPACK_OBJECT_ARRAY && i < tree->via.array.size; i++) {
        losses |= find_losses(&tree->via.array.ptr[i]);
    }
    for (uint32_t i = 0; tree->type == MSGPACK_OBJECT_MAP && i < tree->via.map.size; i++) {
        losses |= find_key_losses(&tree->via.map, &tree->via.map.ptr[i]) | find_losses(&tree->via.map.ptr[i].val);
    }
    return losses;
}

/* ---- The trips ---- */

static void go_through_json(const msgpack_object *tree, msgpack_zone *arena) {
    struct buffer json = {0};
    struct buffer back = {0};
    EXPECT(!json_write(&json, tree, NULL));
    fuzz_expect_json(buffer_slice(&json));
    fuzz_expect_message(buffer_text(&json));
    if (!(find_losses(tree) & LOST_IN_JSON)) {
        EXPECT_OF(buffer_slice(&json), !json_to_msgpack(buffer_slice(&json), &back, NULL));
        expect_equal(tree, buffer_slice(&back), arena);
    }
    buffer_free(&back);
    buffer_free(&json);
}

/* Jansson is a second opinion on what is JSON, within what it can read. */
static void compare_with_jansson(struct slice input) {
    struct buffer bytes = {0};
    moonq_error error;
    json_error_t problem;
    json_t *json = json_loadb(input.size > 0 ? input.data : "", input.size,
                              JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &problem);
    if (json_to_msgpack(input, &bytes, &error)) {
        EXPECT_OF(input, !json || strstr(error.message, "deeper") || fuzz_contains(input, (struct slice){"", 1}) ||
                             (strstr(error.message, "duplicate") && fuzz_contains(input, slice_of("$"))));
    } else {
        EXPECT_OF(input, json || json_error_code(&problem) == json_error_null_byte_in_key ||
                             json_error_code(&problem) == json_error_numeric_overflow);
    }
    json_decref(json);
    buffer_free(&bytes);
}

/* An error in it is a panic, which ends the program. */
static lua_State *shared_state(void) {
    static lua_State *state;
    if (!state) {
        state = luaL_newstate();
        EXPECT(state);
        luaL_openlibs(state);
        library_push(state);
    }
    lua_settop(state, 0);
    return state;
}

static void go_through_lua(struct slice bytes, const msgpack_object *tree, msgpack_zone *arena) {
    lua_State *state = shared_state();
    struct buffer back = {0};
    moonq_error error;
    codec_push_value(state, bytes, arena);
    EXPECT(lua_gettop(state) == 1);
    if (codec_encode(state, 1, "payload", SIZE_MAX, &back, &error)) {
        EXPECT_OF(slice_of(error.message), find_losses(tree) & LOST_IN_LUA);
        fuzz_expect_message(error.message);
    } else {
        expect_equal(tree, buffer_slice(&back), arena);
    }
    buffer_free(&back);
}

/* Inside a record, the deepest levels are folded. */
static void go_through_a_record(const msgpack_object *tree) {
    msgpack_object_kv member;
    msgpack_object record = value_map(&member);
    struct buffer packed = {0};
    struct buffer direct = {0};
    struct buffer unfolded = {0};
    value_put(&record, "payload", *tree);
    value_pack_tree(&packed, &record);
    EXPECT(!value_check(buffer_slice(&packed), NULL));
    EXPECT(!json_write(&direct, &record, NULL) && !json_from_msgpack(buffer_slice(&packed), &unfolded, NULL));
    EXPECT_OF(buffer_slice(&unfolded), fuzz_same_bytes(buffer_slice(&direct), buffer_slice(&unfolded)));
    buffer_free(&unfolded);
    buffer_free(&direct);
    buffer_free(&packed);
}

static void try_format(moonq_format format, struct slice input, msgpack_zone *arena) {
    struct buffer bytes = {0};
    msgpack_object tree;
    moonq_error error;
    moonq_code code = value_import((moonq_value){format, input.data, input.size}, &bytes, &error);
    if (code) {
        EXPECT(code == MOONQ_INVALID && format != MOONQ_BYTES);
        fuzz_expect_message(error.message);
    } else {
        EXPECT(!value_read_msgpack(buffer_slice(&bytes), arena, &tree, NULL));
        go_through_json(&tree, arena);
        go_through_lua(buffer_slice(&bytes), &tree, arena);
        go_through_a_record(&tree);
    }
    buffer_free(&bytes);
}

/* What passes as stored must be fit for a task and for a listing, folds and all. */
static void try_as_stored(struct slice input, msgpack_zone *arena) {
    struct buffer json = {0};
    if (!value_check(input, NULL)) {
        codec_push_value(shared_state(), input, arena);
        EXPECT(!json_from_msgpack(input, &json, NULL));
        fuzz_expect_json(buffer_slice(&json));
    }
    buffer_free(&json);
}

/* The look at the headers must refuse nothing that msgpack-c would take. */
static void try_headers(struct slice input, msgpack_zone *arena) {
    struct buffer wrapped = {0};
    msgpack_object tree;
    buffer_append(&wrapped, "\xdd\0\0\0\x01", 5);
    buffer_append(&wrapped, input.data, input.size);
    if (input.size > 0 && !value_unpack(input, arena, &tree, NULL)) {
        EXPECT(!value_is_truncated(buffer_slice(&wrapped)));
        wrapped.data[4] = 2;
        EXPECT(value_is_truncated(buffer_slice(&wrapped)));
    }
    buffer_free(&wrapped);
}

FUZZ_TARGET(payload) {
    msgpack_zone arena;
    EXPECT(msgpack_zone_init(&arena, MSGPACK_ZONE_CHUNK_SIZE));
    try_format(MOONQ_JSON, input, &arena);
    try_format(MOONQ_MSGPACK, input, &arena);
    try_format(MOONQ_BYTES, input, &arena);
    compare_with_jansson(input);
    try_as_stored(input, &arena);
    try_headers(input, &arena);
    msgpack_zone_destroy(&arena);
}
