#include "value/value.h"

#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>

enum { NESTED_TREE = 1, SMALL_ARENA = 1000 };

static int append_to_buffer(void *buffer, const char *data, size_t size) {
    buffer_append(buffer, data, size);
    return 0;
}

msgpack_packer value_packer(struct buffer *buffer) {
    return (msgpack_packer){.data = buffer, .callback = append_to_buffer};
}

void value_pack_string(msgpack_packer *packer, struct slice string) {
    if (text_is_utf8(string)) {
        msgpack_pack_str(packer, string.size);
    } else {
        msgpack_pack_bin(packer, string.size);
    }
    msgpack_pack_str_body(packer, string.data, string.size);
}

bool value_is_exact_integer(double number) {
    bool whole = fabs(number) <= (double)VALUE_LARGEST_EXACT && (double)(int64_t)number == number;
    return whole && !(number == 0 && signbit(number));
}

void value_pack_number(msgpack_packer *packer, double number) {
    if (value_is_exact_integer(number)) {
        msgpack_pack_int64(packer, (int64_t)number);
    } else {
        msgpack_pack_double(packer, number);
    }
}

static void pack_level(struct buffer *buffer, const msgpack_object *tree, int depth);

static void pack_nested(struct buffer *buffer, const msgpack_object *tree) {
    struct buffer nested = {0};
    pack_level(&nested, tree, 0);
    msgpack_packer packer = value_packer(buffer);
    msgpack_pack_ext(&packer, nested.size, NESTED_TREE);
    msgpack_pack_ext_body(&packer, nested.data, nested.size);
    buffer->failed |= nested.failed;
    buffer_free(&nested);
}

static void pack_level(struct buffer *buffer, const msgpack_object *tree, int depth) {
    msgpack_packer packer = value_packer(buffer);
    bool nests = tree->type == MSGPACK_OBJECT_ARRAY || tree->type == MSGPACK_OBJECT_MAP;
    if (nests && depth == VALUE_MAX_DEPTH) {
        pack_nested(buffer, tree);
    } else if (tree->type == MSGPACK_OBJECT_ARRAY) {
        msgpack_pack_array(&packer, tree->via.array.size);
        for (uint32_t i = 0; i < tree->via.array.size; i++) {
            pack_level(buffer, &tree->via.array.ptr[i], depth + 1);
        }
    } else if (tree->type == MSGPACK_OBJECT_MAP) {
        msgpack_pack_map(&packer, tree->via.map.size);
        for (uint32_t i = 0; i < tree->via.map.size; i++) {
            pack_level(buffer, &tree->via.map.ptr[i].key, depth + 1);
            pack_level(buffer, &tree->via.map.ptr[i].val, depth + 1);
        }
    } else if (value_is_string(tree)) {
        value_pack_string(&packer, value_string_of(tree));
    } else {
        msgpack_pack_object(&packer, *tree);
    }
}

void value_pack_tree(struct buffer *buffer, const msgpack_object *tree) {
    pack_level(buffer, tree, 0);
}

/* ---- Unpacking ---- */

enum { FIXED_MAP = 0x80, FIXED_ARRAY = 0x90, FIXED_STRING = 0xa0, NIL = 0xc0, ARRAY_32 = 0xdd, MAP_32 = 0xdf };

/* What follows a marker: a count of `width` bytes, and `fixed` more. Then come that count of bytes, or of items. */
struct form {
    uint8_t width;
    uint8_t fixed;
    uint8_t items_per_count; /* 0 if it counts bytes */
};

static const struct form FORMS[MAP_32 + 1] = {
    [0xc4] = {1},       [0xc5] = {2},       [0xc6] = {4},                                       /* binary */
    [0xc7] = {1, 1},    [0xc8] = {2, 1},    [0xc9] = {4, 1},                                    /* extension */
    [0xca] = {0, 4},    [0xcb] = {0, 8},                                                        /* float */
    [0xcc] = {0, 1},    [0xcd] = {0, 2},    [0xce] = {0, 4}, [0xcf] = {0, 8},                   /* unsigned */
    [0xd0] = {0, 1},    [0xd1] = {0, 2},    [0xd2] = {0, 4}, [0xd3] = {0, 8},                   /* signed */
    [0xd4] = {0, 2},    [0xd5] = {0, 3},    [0xd6] = {0, 5}, [0xd7] = {0, 9}, [0xd8] = {0, 17}, /* extension */
    [0xd9] = {1},       [0xda] = {2},       [0xdb] = {4},                                       /* string */
    [0xdc] = {2, 0, 1}, [0xdd] = {4, 0, 1},                                                     /* array */
    [0xde] = {2, 0, 2}, [0xdf] = {4, 0, 2},                                                     /* map */
};

/* Moves past one marker and its bytes, perhaps beyond the end, and returns how many items it declares. */
static uint64_t skip_header(struct slice bytes, uint64_t *position) {
    const uint8_t *data = (const uint8_t *)bytes.data;
    uint8_t marker = data[(*position)++];
    struct form form = FORMS[marker <= MAP_32 ? marker : NIL];
    uint64_t count = 0;
    if (marker >= FIXED_MAP && marker < FIXED_STRING) {
        count = marker & 0xf;
        form.items_per_count = marker < FIXED_ARRAY ? 2 : 1;
    } else if (marker >= FIXED_STRING && marker < NIL) {
        count = marker & 0x1f;
    }
    for (uint64_t i = *position; i < *position + form.width && i < bytes.size; i++) {
        count = count << 8 | data[i];
    }
    *position += (uint64_t)form.width + form.fixed + (form.items_per_count == 0 ? count : 0);
    return count * form.items_per_count;
}

bool value_is_truncated(struct slice bytes) {
    /* Few values have either byte anywhere, and searching is much quicker than walking. */
    if (!memchr(bytes.data, ARRAY_32, bytes.size) && !memchr(bytes.data, MAP_32, bytes.size)) {
        return false;
    }
    uint64_t position = 0;
    uint64_t items_left = 1;
    while (items_left > 0 && position + items_left <= bytes.size) {
        items_left += skip_header(bytes, &position);
        items_left--;
    }
    return items_left > 0;
}

static void free_arena(void *arena) {
    msgpack_zone_free(arena);
}

/* msgpack-c reports a lack of memory also for a value that is too deep, or that declares more items than it has. To
 * tell these apart, this unpacks again into an arena that is too large to run out: it holds one item for each byte.
 * Gives MSGPACK_UNPACK_NOMEM_ERROR only for a real lack of memory. After success, `owner` owns the new arena. */
static msgpack_unpack_return unpack_preallocated(struct slice bytes, msgpack_zone *owner, msgpack_object *tree) {
    msgpack_zone *arena = msgpack_zone_new((bytes.size + 1) * sizeof(msgpack_object));
    if (!arena) {
        return MSGPACK_UNPACK_NOMEM_ERROR;
    }
    msgpack_unpack_return status = msgpack_unpack(bytes.data, bytes.size, NULL, arena, tree);
    if (status != MSGPACK_UNPACK_SUCCESS) {
        msgpack_zone_free(arena);
        return status == MSGPACK_UNPACK_NOMEM_ERROR ? MSGPACK_UNPACK_PARSE_ERROR : status;
    }
    if (!msgpack_zone_push_finalizer(owner, free_arena, arena)) {
        msgpack_zone_free(arena);
        return MSGPACK_UNPACK_NOMEM_ERROR;
    }
    return MSGPACK_UNPACK_SUCCESS;
}

moonq_code value_unpack(struct slice bytes, msgpack_zone *arena, msgpack_object *tree, moonq_error *error) {
    if (bytes.size == 0) {
        *tree = value_null();
        return MOONQ_OK;
    }
    int earlier_errno = errno;
    msgpack_unpack_return status =
        value_is_truncated(bytes) ? MSGPACK_UNPACK_CONTINUE : msgpack_unpack(bytes.data, bytes.size, NULL, arena, tree);
    if (status == MSGPACK_UNPACK_NOMEM_ERROR) {
        status = unpack_preallocated(bytes, arena, tree);
    }
    if (status == MSGPACK_UNPACK_NOMEM_ERROR) {
        return error_no_memory(error);
    }
    errno = earlier_errno;
    switch (status) {
    case MSGPACK_UNPACK_SUCCESS:
        return MOONQ_OK;
    case MSGPACK_UNPACK_EXTRA_BYTES:
        return error_set(error, MOONQ_INVALID, "bytes follow the MessagePack value");
    case MSGPACK_UNPACK_CONTINUE:
        return error_set(error, MOONQ_INVALID, "the MessagePack value is cut short");
    default:
        return error_set(error, MOONQ_INVALID, "the MessagePack value is malformed or nested more than %d deep",
                         VALUE_MAX_DEPTH);
    }
}

moonq_code value_unpack_nested(const msgpack_object *extension, msgpack_zone *arena, msgpack_object *tree,
                               moonq_error *error) {
    if (extension->via.ext.type != NESTED_TREE) {
        return error_set(error, MOONQ_INVALID, "MessagePack extension types are not supported");
    }
    return value_unpack((struct slice){extension->via.ext.ptr, extension->via.ext.size}, arena, tree, error);
}

static bool can_be_key(const msgpack_object *key) {
    if (key->type == MSGPACK_OBJECT_FLOAT32 || key->type == MSGPACK_OBJECT_FLOAT64) {
        return !isnan(key->via.f64);
    }
    return value_is_string(key) || key->type == MSGPACK_OBJECT_BOOLEAN ||
           key->type == MSGPACK_OBJECT_POSITIVE_INTEGER || key->type == MSGPACK_OBJECT_NEGATIVE_INTEGER;
}

/* `arena` is for unpacking nested extensions. If it is NULL, extensions are refused. */
static moonq_code check_tree(const msgpack_object *tree, msgpack_zone *arena, moonq_error *error) {
    moonq_code code = MOONQ_OK;
    if (tree->type == MSGPACK_OBJECT_EXT && arena) {
        msgpack_object nested;
        code = value_unpack_nested(tree, arena, &nested, error);
        return code ? code : check_tree(&nested, NULL, error);
    }
    if (tree->type == MSGPACK_OBJECT_EXT) {
        return error_set(error, MOONQ_INVALID, "MessagePack extension types are not supported");
    }
    for (uint32_t i = 0; tree->type == MSGPACK_OBJECT_ARRAY && i < tree->via.array.size && !code; i++) {
        code = check_tree(&tree->via.array.ptr[i], arena, error);
    }
    for (uint32_t i = 0; tree->type == MSGPACK_OBJECT_MAP && i < tree->via.map.size && !code; i++) {
        if (!can_be_key(&tree->via.map.ptr[i].key)) {
            return error_set(error, MOONQ_INVALID, "a map's keys must be strings, numbers or booleans");
        }
        code = check_tree(&tree->via.map.ptr[i].val, arena, error);
    }
    return code;
}

moonq_code value_read_msgpack(struct slice bytes, msgpack_zone *arena, msgpack_object *tree, moonq_error *error) {
    moonq_code code = value_unpack(bytes, arena, tree, error);
    return code ? code : check_tree(tree, NULL, error);
}

moonq_code value_check_stored(struct slice bytes, msgpack_zone *arena, moonq_error *error) {
    msgpack_object tree;
    moonq_code code = value_unpack(bytes, arena, &tree, error);
    return code ? code : check_tree(&tree, arena, error);
}

static moonq_code check_packed(struct slice bytes, bool allows_extensions, moonq_error *error) {
    msgpack_zone arena;
    if (!msgpack_zone_init(&arena, SMALL_ARENA)) {
        return error_no_memory(error);
    }
    msgpack_object tree;
    moonq_code code = value_unpack(bytes, &arena, &tree, error);
    code = code ? code : check_tree(&tree, allows_extensions ? &arena : NULL, error);
    msgpack_zone_destroy(&arena);
    return code;
}

moonq_code value_check_msgpack(struct slice bytes, moonq_error *error) {
    return check_packed(bytes, false, error);
}

moonq_code value_check(struct slice bytes, moonq_error *error) {
    return check_packed(bytes, true, error);
}

const msgpack_object *value_get(const msgpack_object *map, struct slice key) {
    for (uint32_t i = 0; map->type == MSGPACK_OBJECT_MAP && i < map->via.map.size; i++) {
        const msgpack_object *candidate = &map->via.map.ptr[i].key;
        if (value_is_string(candidate) && candidate->via.str.size == key.size &&
            memcmp(candidate->via.str.ptr, key.data, key.size) == 0) {
            return &map->via.map.ptr[i].val;
        }
    }
    return NULL;
}

bool value_key_is_identifier(struct slice text) {
    for (size_t i = 0; i < text.size; i++) {
        if (!isalnum((unsigned char)text.data[i]) && text.data[i] != '_') {
            return false;
        }
    }
    return text.size > 0 && text.size <= 64 && !isdigit((unsigned char)text.data[0]);
}

char *arena_copy(msgpack_zone *arena, struct slice text) {
    char *copy = arena_array(arena, text.size + 1, 1);
    if (copy && text.size > 0) {
        memcpy(copy, text.data, text.size);
    }
    return copy;
}

void *arena_array(msgpack_zone *arena, size_t count, size_t item_size) {
    void *memory = msgpack_zone_malloc(arena, count * item_size);
    return memory ? memset(memory, 0, count * item_size) : NULL;
}
