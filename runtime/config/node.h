/* A parsed document, whether it came from YAML, JSON, a Lua table or a flag. One validator (config/reader.h) reads them
 * all in this form. Nodes are allocated in an arena. */
#ifndef MOONQ_CONFIG_NODE_H
#define MOONQ_CONFIG_NODE_H

#include "value/value.h"

enum node_kind {
    NODE_NULL,
    NODE_PLAIN, /* text without quotes, which may stand for a number or a boolean */
    NODE_STRING,
    NODE_NUMBER,
    NODE_BOOLEAN,
    NODE_LIST,
    NODE_MAP
};

struct node {
    enum node_kind kind;
    struct slice text;   /* terminated; numbers and booleans have none */
    double number;       /* 0 or 1 for a boolean */
    struct node **items; /* in a map, keys and values alternate */
    size_t item_count;
    size_t line; /* from 1, or 0 outside YAML */
    size_t column;
    const msgpack_object *object; /* the tree that the node was made from, if it came from JSON or Lua */
};

static inline bool node_is_scalar(const struct node *node) {
    return node->kind != NODE_NULL && node->kind != NODE_LIST && node->kind != NODE_MAP;
}

/* Both return NULL without memory. */
struct node *node_from_tree(const msgpack_object *tree, msgpack_zone *arena);
/* ("retry.count", "3") gives {retry: {count: 3}}. */
struct node *node_from_assignment(const char *dotted_key, const char *value, msgpack_zone *arena);

enum { LARGEST_YAML = 1 << 20 };

/* Parses one YAML document and resolves its aliases and merges. Messages start with `origin`, line and column. */
moonq_code node_from_yaml(struct slice text, const char *origin, msgpack_zone *arena, struct node **root,
                          moonq_error *error);

#endif
