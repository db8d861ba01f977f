/* Builds nodes from libyaml's events. An alias shares the nodes of its anchor, but counts against the limits on size
 * and depth as if it were expanded, so that a small document cannot make its readers walk a huge one. */
#include "base/ring.h"
#include "base/text.h"
#include "config/node.h"
#include "core/hash.h"
#include "core/name_table.h"

#include <yaml.h>

/* A node's weight estimates its size: WEIGHT_OF_A_NODE for each node within it, plus the bytes of their text. */
enum { DEEPEST = 64, LARGEST_EXPANSION = 16 << 20, WEIGHT_OF_A_NODE = 16 };

struct anchor {
    struct node *node;
    size_t weight;
    int height; /* the levels below the node */
};

struct builder {
    yaml_parser_t parser;
    yaml_event_t event; /* the current event */
    struct slice text;
    const char *origin;
    msgpack_zone *arena;
    struct name_table anchors; /* of struct anchor */
    size_t weight;             /* of the document so far, fully expanded */
    int deepest;               /* level reached, fully expanded, in the node being built */
    bool follows_dollar;       /* the last event was a scalar that ends in $ */
    moonq_error *error;
};

static moonq_code build(struct builder *builder, int depth, struct node **built);

static moonq_code fail_at(const struct builder *builder, size_t line, size_t column, const char *problem,
                          const char *detail) {
    return error_set(builder->error, MOONQ_INVALID, "%s:%zu:%zu: %s%s", builder->origin, line, column, problem, detail);
}

static moonq_code fail(const struct builder *builder, const char *problem, const char *detail) {
    yaml_mark_t mark = builder->event.start_mark;
    return fail_at(builder, mark.line + 1, mark.column + 1, problem, detail);
}

static moonq_code explain_bad_byte(const struct builder *builder) {
    size_t line = 1;
    size_t column = 1;
    for (size_t i = 0; i < builder->parser.problem_offset && i < builder->text.size; i++) {
        line += builder->text.data[i] == '\n';
        column = builder->text.data[i] == '\n' ? 1 : column + 1;
    }
    return fail_at(builder, line, column, builder->parser.problem, "; save the file as UTF-8 text");
}

/* The usual mistake behind what libyaml has refused, or NULL. */
static const char *guess_mistake(const struct builder *builder) {
    const yaml_parser_t *parser = &builder->parser;
    bool is_scanning = parser->error == YAML_SCANNER_ERROR && parser->buffer.pointer;
    int character = is_scanning ? *parser->buffer.pointer : '\0';
    const char *context = parser->context ? parser->context : "";
    if (strstr(context, "an alias")) {
        return "; put a value that starts with * in quotes";
    }
    if (strstr(context, "an anchor") || strstr(context, "a tag")) {
        return "; put a value that starts with & or ! in quotes";
    }
    if (character == '\t') {
        return "; indent with spaces, not tabs";
    }
    if (strstr(context, "the next token") && (character == '@' || character == '%')) {
        return character == '@' ? "; put a value that starts with @ in quotes"
                                : "; put a value that starts with % in quotes";
    }
    if (strstr(parser->problem, "mapping values are not allowed")) {
        return "; check the indentation, or put a value that has a colon and a space in quotes";
    }
    if (strstr(parser->problem, "escape")) {
        return "; put a value that has a backslash in single quotes";
    }
    return builder->follows_dollar && strstr(context, "flow") ? "; inside [...] or {...}, put ${NAME} in quotes" : NULL;
}

static moonq_code explain_syntax(const struct builder *builder) {
    const yaml_parser_t *parser = &builder->parser;
    if (parser->error == YAML_MEMORY_ERROR) {
        return error_no_memory(builder->error);
    }
    if (parser->error == YAML_READER_ERROR) {
        return explain_bad_byte(builder);
    }
    char detail[160] = "";
    const char *mistake = guess_mistake(builder);
    if (parser->context) {
        snprintf(detail, sizeof detail, " %s that starts on line %zu", parser->context, parser->context_mark.line + 1);
    }
    return fail_at(builder, parser->problem_mark.line + 1, parser->problem_mark.column + 1, parser->problem,
                   mistake ? mistake : detail);
}

static moonq_code advance(struct builder *builder) {
    const yaml_event_t *last = &builder->event;
    size_t length = last->type == YAML_SCALAR_EVENT ? last->data.scalar.length : 0;
    builder->follows_dollar = length > 0 && last->data.scalar.value[length - 1] == '$';
    yaml_event_delete(&builder->event);
    return yaml_parser_parse(&builder->parser, &builder->event) ? MOONQ_OK : explain_syntax(builder);
}

static moonq_code check_limits(struct builder *builder, size_t weight, int depth) {
    builder->weight += weight;
    builder->deepest = depth > builder->deepest ? depth : builder->deepest;
    if (depth > DEEPEST) {
        return fail(builder, "the document is nested deeper than the limit of 64", "");
    }
    return builder->weight > LARGEST_EXPANSION
               ? fail(builder, "aliases expand the document past the limit of 16MiB", "")
               : MOONQ_OK;
}

static moonq_code build_alias(struct builder *builder, int depth, struct node **built) {
    const char *name = (const char *)builder->event.data.alias.anchor;
    const struct anchor *anchor = name_table_get(&builder->anchors, NULL, name);
    if (!anchor) {
        moonq_code code = fail(builder, "no anchor before this alias is named ", quote(name).text);
        error_suffix(builder->error, "; put a value that starts with * in quotes");
        return code;
    }
    *built = anchor->node;
    return check_limits(builder, anchor->weight, depth + anchor->height);
}

static moonq_code build_scalar(struct builder *builder, struct node *node) {
    const yaml_event_t *event = &builder->event;
    struct slice text = {(const char *)event->data.scalar.value, event->data.scalar.length};
    const char *tag = (const char *)event->data.scalar.tag;
    if (tag && strncmp(tag, "tag:yaml.org,2002:", 18) != 0) {
        moonq_code code = fail(builder, "moonq does not know the tag ", quote(tag).text);
        error_suffix(builder->error, "; put a value that starts with ! in quotes");
        return code;
    }
    bool plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && !(tag && strcmp(tag, YAML_STR_TAG) == 0);
    bool null = text.size == 0 || slice_equals(text, "~") || slice_equals(text, "null") || slice_equals(text, "Null") ||
                slice_equals(text, "NULL");
    node->kind = NODE_STRING;
    if (plain) {
        node->kind = null ? NODE_NULL : NODE_PLAIN;
    }
    node->text = (struct slice){arena_copy(builder->arena, text), text.size};
    return node->text.data ? check_limits(builder, text.size, 0) : error_no_memory(builder->error);
}

static moonq_code build_items(struct builder *builder, int depth, struct ring *items) {
    moonq_code code = advance(builder);
    while (!code && builder->event.type != YAML_SEQUENCE_END_EVENT && builder->event.type != YAML_MAPPING_END_EVENT) {
        struct node *item = NULL;
        code = build(builder, depth + 1, &item);
        if (!code) {
            code = ring_push(items, item) ? advance(builder) : error_no_memory(builder->error);
        }
    }
    return code;
}

/* The members of a map as they are being collected. */
struct members {
    struct ring items;
    struct id_table keys; /* of struct seen_key, by hash. A name_table would cut a key short at a NUL. */
};

struct seen_key {
    struct id_entry entry;
    const struct node *key;
};

static const struct node *find_key(const struct members *members, struct job_id hash, struct slice text) {
    for (const struct id_entry *entry = id_table_find(&members->keys, hash); entry; entry = entry->next) {
        const struct node *key = ((const struct seen_key *)entry)->key;
        if (slice_compare(key->text, text) == 0) {
            return key;
        }
    }
    return NULL;
}

static bool is_merge_key(const struct node *key) {
    return key->kind == NODE_PLAIN && slice_equals(key->text, "<<");
}

static moonq_code add_member(struct builder *builder, struct members *members, struct node *const *pair, bool merged) {
    const struct node *key = pair[0];
    if (!key->text.data) {
        return fail_at(builder, key->line, key->column, "a key must be plain text", "");
    }
    struct job_id hash = hash_bytes(key->text);
    const struct node *earlier = find_key(members, hash, key->text);
    if (earlier && merged) {
        return MOONQ_OK;
    }
    if (earlier) {
        return error_set(builder->error, MOONQ_INVALID, "%s:%zu:%zu: repeated key %s; it is also on line %zu",
                         builder->origin, key->line, key->column, text_quote(key->text).text, earlier->line);
    }
    struct seen_key *seen = arena_array(builder->arena, 1, sizeof *seen);
    if (!seen || !ring_push(&members->items, pair[0]) || !ring_push(&members->items, pair[1])) {
        return error_no_memory(builder->error);
    }
    *seen = (struct seen_key){.entry.id = hash, .key = key};
    id_table_add(&members->keys, &seen->entry);
    return MOONQ_OK;
}

static moonq_code merge(struct builder *builder, struct members *members, const struct node *source) {
    if (source->kind != NODE_MAP && source->kind != NODE_LIST) {
        return fail_at(builder, source->line, source->column, "<< takes a map or a list of maps", "");
    }
    moonq_code code = MOONQ_OK;
    size_t step = source->kind == NODE_MAP ? 2 : 1;
    for (size_t i = 0; i < source->item_count && !code; i += step) {
        code = step == 2 ? add_member(builder, members, &source->items[i], true)
                         : merge(builder, members, source->items[i]);
    }
    return code;
}

/* A map's own keys win over merged ones, wherever the merge stands. */
static moonq_code resolve_members(struct builder *builder, struct ring *items) {
    struct members members = {0};
    struct node **pairs = (struct node **)items->items;
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; i < items->count && !code; i += 2) {
        code = is_merge_key(pairs[i]) ? MOONQ_OK : add_member(builder, &members, &pairs[i], false);
    }
    for (size_t i = 0; i < items->count && !code; i += 2) {
        code = is_merge_key(pairs[i]) ? merge(builder, &members, pairs[i + 1]) : MOONQ_OK;
    }
    id_table_close(&members.keys);
    ring_free(items);
    *items = members.items;
    return code;
}

static moonq_code build_collection(struct builder *builder, int depth, struct node *node) {
    struct ring items = {0};
    node->kind = builder->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    moonq_code code = build_items(builder, depth, &items);
    if (!code && node->kind == NODE_MAP) {
        code = resolve_members(builder, &items);
    }
    node->items = arena_array(builder->arena, items.count, sizeof(struct node *));
    if (!code && !node->items) {
        code = error_no_memory(builder->error);
    }
    for (; !code && node->item_count < items.count; node->item_count++) {
        node->items[node->item_count] = ring_at(&items, node->item_count);
    }
    ring_free(&items);
    return code;
}

static const char *anchor_of(const yaml_event_t *event) {
    if (event->type == YAML_SCALAR_EVENT) {
        return (const char *)event->data.scalar.anchor;
    }
    bool is_map = event->type == YAML_MAPPING_START_EVENT;
    return (const char *)(is_map ? event->data.mapping_start.anchor : event->data.sequence_start.anchor);
}

static moonq_code add_anchor(struct builder *builder, const char *name, struct anchor anchor) {
    struct anchor *kept = arena_array(builder->arena, 1, sizeof *kept);
    if (!kept || !name_table_set(&builder->anchors, NULL, name, kept)) {
        return error_no_memory(builder->error);
    }
    *kept = anchor;
    return MOONQ_OK;
}

static moonq_code build(struct builder *builder, int depth, struct node **built) {
    if (builder->event.type == YAML_ALIAS_EVENT) {
        return build_alias(builder, depth, built);
    }
    struct slice anchor_name = slice_of(anchor_of(&builder->event));
    const char *name = anchor_name.data ? arena_copy(builder->arena, anchor_name) : "";
    struct node *node = arena_array(builder->arena, 1, sizeof *node);
    if (!node || !name) {
        return error_no_memory(builder->error);
    }
    node->line = builder->event.start_mark.line + 1;
    node->column = builder->event.start_mark.column + 1;
    *built = node;
    size_t weight_before = builder->weight;
    int deepest_before = builder->deepest;
    builder->deepest = 0;
    moonq_code code = check_limits(builder, WEIGHT_OF_A_NODE, depth);
    if (!code) {
        code = builder->event.type == YAML_SCALAR_EVENT ? build_scalar(builder, node)
                                                        : build_collection(builder, depth, node);
    }
    if (!code && *name) {
        code =
            add_anchor(builder, name, (struct anchor){node, builder->weight - weight_before, builder->deepest - depth});
    }
    return code ? code : check_limits(builder, 0, deepest_before);
}

/* Empty documents, such as the one after a closing "---", count for nothing. */
static moonq_code build_stream(struct builder *builder, struct node **root) {
    moonq_code code = advance(builder);
    while (!code && builder->event.type != YAML_STREAM_END_EVENT) {
        bool starts_document = builder->event.type == YAML_DOCUMENT_START_EVENT;
        struct node *document = NULL;
        code = advance(builder);
        if (!code && starts_document) {
            code = build(builder, 0, &document);
        }
        if (code || !document || document->kind == NODE_NULL) {
            continue;
        }
        if ((*root)->kind != NODE_NULL) {
            return fail_at(builder, document->line, document->column, "a second document starts here; use one", "");
        }
        *root = document;
    }
    return code;
}

moonq_code node_from_yaml(struct slice text, const char *origin, msgpack_zone *arena, struct node **root,
                          moonq_error *error) {
    if (text.size > LARGEST_YAML) {
        return error_set(error, MOONQ_INVALID, "%s: is larger than the limit of 1MiB", origin);
    }
    struct builder builder = {.text = text, .origin = origin, .arena = arena, .error = error};
    *root = arena_array(arena, 1, sizeof **root);
    if (!*root || !yaml_parser_initialize(&builder.parser)) {
        return error_no_memory(error);
    }
    yaml_parser_set_input_string(&builder.parser, (const unsigned char *)(text.data ? text.data : ""), text.size);
    moonq_code code = build_stream(&builder, root);
    yaml_event_delete(&builder.event);
    yaml_parser_delete(&builder.parser);
    name_table_close(&builder.anchors, NULL);
    return code;
}
