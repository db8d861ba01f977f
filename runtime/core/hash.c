#include "core/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* These numbers go into the stored hashes. */
enum { TAG_NIL, TAG_BOOLEAN, TAG_UNSIGNED, TAG_NEGATIVE, TAG_FLOAT, TAG_ARRAY, TAG_MAP };

struct job_id hash_bytes(struct slice bytes) {
    XXH128_hash_t hash = XXH3_128bits(bytes.size > 0 ? bytes.data : "", bytes.size);
    return (struct job_id){hash.high64, hash.low64};
}

struct job_id hash_pair(struct job_id first, struct job_id second) {
    char bytes[2 * ID_BYTES];
    id_to_bytes(first, bytes);
    id_to_bytes(second, bytes + ID_BYTES);
    return hash_bytes((struct slice){bytes, sizeof bytes});
}

struct job_id hash_add_member(struct job_id set, struct job_id member) {
    return (struct job_id){set.origin + member.origin, set.sequence + member.sequence};
}

static struct job_id hash_array(const msgpack_object_array *array) {
    struct job_id hash = {TAG_ARRAY, array->size};
    for (uint32_t i = 0; i < array->size; i++) {
        hash = hash_pair(hash, hash_value(&array->ptr[i]));
    }
    return hash;
}

static struct job_id hash_map(const msgpack_object_map *map) {
    struct job_id hash = {TAG_MAP, map->size};
    for (uint32_t i = 0; i < map->size; i++) {
        hash = hash_add_member(hash, hash_pair(hash_value(&map->ptr[i].key), hash_value(&map->ptr[i].val)));
    }
    return hash;
}

/* A scalar fits into the 128 bits as it is. */
struct job_id hash_value(const msgpack_object *value) {
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return (struct job_id){TAG_NIL};
    case MSGPACK_OBJECT_BOOLEAN:
        return (struct job_id){TAG_BOOLEAN, value->via.boolean};
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return (struct job_id){TAG_UNSIGNED, value->via.u64};
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return (struct job_id){TAG_NEGATIVE, value->via.u64};
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return (struct job_id){TAG_FLOAT, value->via.u64};
    case MSGPACK_OBJECT_ARRAY:
        return hash_array(&value->via.array);
    case MSGPACK_OBJECT_MAP:
        return hash_map(&value->via.map);
    case MSGPACK_OBJECT_EXT:
        return hash_bytes((struct slice){value->via.ext.ptr, value->via.ext.size});
    default:
        return hash_bytes(value_string_of(value));
    }
}

uint64_t hash_name(const char *name) {
    /* The loader puts this variable at a random address. */
    static const char seed;
    return XXH3_64bits_withSeed(name, strlen(name), (uintptr_t)&seed);
}
