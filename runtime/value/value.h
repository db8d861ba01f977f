/* Values: payloads, results and other user data.
 *
 * A value is stored and passed around as MessagePack bytes, where nil is zero bytes. To read one, unpack it into a tree
 * of msgpack_object. The tree is allocated in an arena (a msgpack_zone) and its strings point into the bytes, so both
 * must outlive it. */
#ifndef MOONQ_VALUE_VALUE_H
#define MOONQ_VALUE_VALUE_H

#include "base/buffer.h"

#include <msgpack.h>

enum { VALUE_MAX_DEPTH = 32 };

/* Integers up to this size are Lua numbers; larger ones are 64-bit cdata. */
#define VALUE_LARGEST_EXACT (INT64_C(1) << 53)

/* Whether an integer holds the number exactly, and comes back to Lua as the same number. */
bool value_is_exact_integer(double number);

/* A packer that appends to `buffer`, whose `failed` tells whether it worked. */
msgpack_packer value_packer(struct buffer *buffer);

/* Packs a string as text if it is UTF-8, and otherwise as binary. */
void value_pack_string(msgpack_packer *packer, struct slice string);
/* Packs a whole number as an integer where that is exact, and any other as a double. */
void value_pack_number(msgpack_packer *packer, double number);
/* Packs a tree of any depth. See value_unpack_nested. */
void value_pack_tree(struct buffer *buffer, const msgpack_object *tree);

/* Whether the arrays and maps in `bytes` declare more items than the bytes could hold. msgpack-c allocates whatever a
 * header declares, and five bytes can declare 256GiB. Only 32-bit counts are sure to be checked. */
bool value_is_truncated(struct slice bytes);

/* Unpacks exactly one value. It does not check that Lua can represent the value. */
moonq_code value_unpack(struct slice bytes, msgpack_zone *arena, msgpack_object *tree, moonq_error *error);

/* Unpacks the deeper part of a tree. msgpack-c unpacks at most 32 levels, and a job record that holds a payload of that
 * depth has more. So value_pack_tree packs the deeper part on its own, inside a MessagePack extension, and a reader
 * that meets an extension calls this. */
moonq_code value_unpack_nested(const msgpack_object *extension, msgpack_zone *arena, msgpack_object *tree,
                               moonq_error *error);

/* Unpacks a caller's MessagePack, and checks that Lua can hold all of it. */
moonq_code value_read_msgpack(struct slice bytes, msgpack_zone *arena, msgpack_object *tree, moonq_error *error);

/* Like value_read_msgpack, with a temporary arena. */
moonq_code value_check_msgpack(struct slice bytes, moonq_error *error);

/* Checks a value that was read from a store, which may hold nested extensions. The caller clears the arena. */
moonq_code value_check_stored(struct slice bytes, msgpack_zone *arena, moonq_error *error);

/* Like value_check_stored, with a temporary arena. */
moonq_code value_check(struct slice bytes, moonq_error *error);

/* Like value_read_msgpack, for a value in JSON or MessagePack. JSON is converted into `bytes`, which must outlive the
 * tree. */
moonq_code value_read(moonq_value value, struct buffer *bytes, msgpack_zone *arena, msgpack_object *tree,
                      moonq_error *error);

/* Appends a caller's value as checked MessagePack. */
moonq_code value_import(moonq_value value, struct buffer *output, moonq_error *error);

/* ---- Building trees. Strings are not copied. ---- */

static inline bool value_is_string(const msgpack_object *object) {
    return object->type == MSGPACK_OBJECT_STR || object->type == MSGPACK_OBJECT_BIN;
}

static inline struct slice value_string_of(const msgpack_object *object) {
    return (struct slice){object->via.str.ptr, object->via.str.size};
}

static inline msgpack_object value_null(void) {
    return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
}

static inline msgpack_object value_boolean(bool truth) {
    return (msgpack_object){.type = MSGPACK_OBJECT_BOOLEAN, .via.boolean = truth};
}

static inline msgpack_object value_integer(int64_t number) {
    msgpack_object_type type = number < 0 ? MSGPACK_OBJECT_NEGATIVE_INTEGER : MSGPACK_OBJECT_POSITIVE_INTEGER;
    return (msgpack_object){.type = type, .via.i64 = number};
}

static inline msgpack_object value_number(double number) {
    return (msgpack_object){.type = MSGPACK_OBJECT_FLOAT64, .via.f64 = number};
}

static inline msgpack_object value_string(struct slice string) {
    return (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)string.size, string.data}};
}

/* NULL gives null. */
static inline msgpack_object value_text(const char *text) {
    return text ? value_string(slice_of(text)) : value_null();
}

/* An empty map whose members go into `members`, which the caller makes large enough. */
static inline msgpack_object value_map(msgpack_object_kv *members) {
    return (msgpack_object){.type = MSGPACK_OBJECT_MAP, .via.map = {0, members}};
}

static inline void value_put(msgpack_object *map, const char *key, msgpack_object member) {
    map->via.map.ptr[map->via.map.size] = (msgpack_object_kv){value_string(slice_of(key)), member};
    map->via.map.size++;
}

/* The member of a map under `key`, or NULL. */
const msgpack_object *value_get(const msgpack_object *map, struct slice key);

/* Whether a path in a message, such as payload.user, shows this key after a dot and not in brackets. */
bool value_key_is_identifier(struct slice text);

/* A NUL-terminated copy of `text` in `arena`, or NULL without memory. */
char *arena_copy(msgpack_zone *arena, struct slice text);

/* A zeroed and aligned array of `count` items in `arena`, or NULL without memory. */
void *arena_array(msgpack_zone *arena, size_t count, size_t item_size);

#endif
