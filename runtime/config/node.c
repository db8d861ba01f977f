#include "config/node.h"

static struct node *new_node(enum node_kind kind, size_t item_count, msgpack_zone *arena) {
    struct node *node = arena_array(arena, 1, sizeof *node + item_count * sizeof(struct node *));
    if (node) {
        *node = (struct node){.kind = kind, .items = (struct node **)(node + 1), .item_count = item_count};
    }
    return node;
}

static struct node *new_text(enum node_kind kind, struct slice text, msgpack_zone *arena) {
    struct node *node = new_node(kind, 0, arena);
    char *copy = arena_copy(arena, text);
    if (!node || !copy) {
        return NULL;
    }
    node->text = (struct slice){copy, text.size};
    return node;
}

static struct node *new_number(enum node_kind kind, double number, msgpack_zone *arena) {
    struct node *node = new_node(kind, 0, arena);
    if (node) {
        node->number = number;
    }
    return node;
}

static const msgpack_object *item_of(const msgpack_object *tree, size_t position) {
    if (tree->type == MSGPACK_OBJECT_ARRAY) {
        return &tree->via.array.ptr[position];
    }
    const msgpack_object_kv *member = &tree->via.map.ptr[position / 2];
    return position % 2 == 0 ? &member->key : &member->val;
}

static struct node *new_collection(enum node_kind kind, size_t count, const msgpack_object *tree, msgpack_zone *arena) {
    struct node *node = new_node(kind, count, arena);
    for (size_t i = 0; node && i < count; i++) {
        node->items[i] = node_from_tree(item_of(tree, i), arena);
        if (!node->items[i]) {
            return NULL;
        }
    }
    return node;
}

static struct node *convert(const msgpack_object *tree, msgpack_zone *arena) {
    switch (tree->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return new_number(NODE_BOOLEAN, tree->via.boolean, arena);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return new_number(NODE_NUMBER, (double)tree->via.u64, arena);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return new_number(NODE_NUMBER, (double)tree->via.i64, arena);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return new_number(NODE_NUMBER, tree->via.f64, arena);
    case MSGPACK_OBJECT_STR:
    case MSGPACK_OBJECT_BIN:
        return new_text(NODE_STRING, value_string_of(tree), arena);
    case MSGPACK_OBJECT_ARRAY:
        return new_collection(NODE_LIST, tree->via.array.size, tree, arena);
    case MSGPACK_OBJECT_MAP:
        return new_collection(NODE_MAP, (size_t)tree->via.map.size * 2, tree, arena);
    default:
        return new_node(NODE_NULL, 0, arena);
    }
}

struct node *node_from_tree(const msgpack_object *tree, msgpack_zone *arena) {
    struct node *node = convert(tree, arena);
    if (node) {
        node->object = tree;
    }
    return node;
}

struct node *node_from_assignment(const char *dotted_key, const char *value, msgpack_zone *arena) {
    enum { MOST_LEVELS = 8 };
    struct node *root = NULL;
    struct node **place = &root;
    for (int level = 1; dotted_key; level++) {
        size_t length = level < MOST_LEVELS ? strcspn(dotted_key, ".") : strlen(dotted_key);
        struct node *map = new_node(NODE_MAP, 2, arena);
        struct node *key = new_text(NODE_STRING, (struct slice){dotted_key, length}, arena);
        if (!map || !key) {
            return NULL;
        }
        map->items[0] = key;
        *place = map;
        place = &map->items[1];
        dotted_key = dotted_key[length] == '.' ? dotted_key + length + 1 : NULL;
    }
    *place = new_text(NODE_PLAIN, slice_of(value), arena);
    return *place ? root : NULL;
}
