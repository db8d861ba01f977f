#include "exec/lua/object_layout.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The last place of either field, which is the one in a LuaJIT with GC64. */
enum { LAST_CODE_OFFSET = 40, LAST_ARRAY_SIZE_OFFSET = 48 };

/* 0 until the field has been found. Every state finds the same. */
static atomic_size_t code_offset;
static atomic_size_t array_size_offset;

static bool holds(lua_State *state, int index, size_t offset, const void *value, size_t size) {
    return memcmp((const char *)lua_topointer(state, index) + offset, value, size) == 0;
}

static size_t find_code(lua_State *state) {
    lua_CFunction code = lua_error;
    lua_pushcfunction(state, code);
    size_t offset = sizeof code;
    while (offset <= LAST_CODE_OFFSET && !holds(state, -1, offset, &code, sizeof code)) {
        offset += sizeof code;
    }
    lua_pop(state, 1);
    return offset <= LAST_CODE_OFFSET ? offset : 0;
}

/* It takes two samples, because a part of an address could equal one size. */
static size_t find_array_size(lua_State *state) {
    const uint32_t sizes[] = {21, 23};
    lua_createtable(state, (int)sizes[0] - 1, 0);
    lua_createtable(state, (int)sizes[1] - 1, 0);
    size_t offset = sizeof *sizes;
    while (offset <= LAST_ARRAY_SIZE_OFFSET && !(holds(state, -2, offset, &sizes[0], sizeof *sizes) &&
                                                 holds(state, -1, offset, &sizes[1], sizeof *sizes))) {
        offset += sizeof *sizes;
    }
    lua_pop(state, 2);
    return offset <= LAST_ARRAY_SIZE_OFFSET ? offset : 0;
}

void object_layout_probe(lua_State *state) {
    if (!code_offset || !array_size_offset) {
        code_offset = find_code(state);
        array_size_offset = find_array_size(state);
    }
}

lua_CFunction *object_layout_code_of(lua_State *state, int index) {
    size_t offset = code_offset;
    return offset && lua_iscfunction(state, index) ? (void *)((char *)lua_topointer(state, index) + offset) : NULL;
}

size_t object_layout_array_size(lua_State *state, int index) {
    size_t offset = array_size_offset;
    uint32_t size = 0;
    if (offset) {
        memcpy(&size, (const char *)lua_topointer(state, index) + offset, sizeof size);
    }
    return size;
}
