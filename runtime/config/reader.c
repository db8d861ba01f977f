/* Reading maps and lists. */
#include "config/reader.h"

#include "base/text.h"
#include "config/environment.h"

moonq_code expect_map(const struct reader *reader, const struct node *node) {
    bool is_map = node->kind == NODE_MAP || (!node_is_scalar(node) && node->item_count == 0);
    if (is_map) {
        return MOONQ_OK;
    }
    return reader_fail(reader, node, "expected a map of keys and values, not %s",
                       node_is_scalar(node) ? "a single value" : "a list");
}

moonq_code read_each(struct reader *reader, const struct node *node, void *target) {
    field_reader read = reader->field->read_item;
    if (node_is_scalar(node) || (node->kind == NODE_MAP && node->item_count > 0)) {
        return read(reader, node, target);
    }
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; i < node->item_count && !code; i++) {
        code = environment_defer(reader, node->items[i]) ? MOONQ_OK : read(reader, node->items[i], target);
    }
    return code;
}

moonq_code read_each_member(struct reader *reader, const struct node *node, void *target) {
    moonq_code code = expect_map(reader, node);
    for (size_t i = 0; i < node->item_count && !code; i += 2) {
        const char *name;
        code = read_name(reader, node->items[i], &name);
        code = code ? code : reader->field->read_member(reader, name, &node->items[i], target);
    }
    return code;
}

/* A row of a table of fields, and the struct that its offset counts from. */
struct cursor {
    const struct field *field;
    char *base;
};

static bool skip_to_key(struct cursor *cursor) {
    while (!cursor->field->key && cursor->field->more) {
        *cursor = (struct cursor){cursor->field->more, cursor->base + cursor->field->offset};
    }
    return cursor->field->key != NULL;
}

/* The row for the key, whose own key is NULL if there is none. */
static struct cursor find_field(struct cursor cursor, const struct node *key) {
    while (skip_to_key(&cursor) && !slice_equals(key->text, cursor.field->key)) {
        cursor.field++;
    }
    return cursor;
}

static struct quoted advise_on_key(struct slice wanted, struct cursor cursor) {
    enum { MOST_KEYS = 64 };
    const char *keys[MOST_KEYS];
    size_t count = 0;
    for (; skip_to_key(&cursor) && count < MOST_KEYS; cursor.field++) {
        keys[count++] = cursor.field->key;
    }
    return text_advise(wanted, keys, count);
}

static moonq_code refuse_key(struct reader *reader, const struct node *key, struct cursor first) {
    struct slice wanted;
    moonq_code code = read_text(reader, key, &wanted);
    if (code) {
        return code;
    }
    /* What follows a colon is a value that lacks its space, and may be a password. */
    struct slice name = key->text.data ? key->text : wanted;
    const char *colon = memchr(name.data, ':', name.size);
    name.size = colon ? (size_t)(colon + 1 - name.data) : name.size;
    return reader_refuse_key(reader, key, name,
                             colon ? "; put a space after the colon" : advise_on_key(wanted, first).text);
}

/* YAML reads {cron: 0,30 * * * *} as the value "0", and then a key without a value. */
static bool is_cut_at_comma(const struct node *map, size_t position, struct cursor first) {
    struct node *const *pair = &map->items[position];
    if (position + 2 >= map->item_count || pair[1]->kind != NODE_PLAIN || pair[1]->line == 0) {
        return false;
    }
    const struct node *next_key = pair[2];
    bool stands_alone = pair[3]->kind == NODE_NULL && pair[3]->text.size == 0 && !strchr(next_key->text.data, ':');
    return next_key->line == pair[1]->line && stands_alone && !find_field(first, next_key).field->key;
}

static moonq_code read_member(struct reader *reader, const struct node *map, size_t position, struct cursor first) {
    const struct node *key = map->items[position];
    const struct node *value = map->items[position + 1];
    bool is_top_level = reader->settings && !reader->scope;
    struct cursor cursor = find_field(first, key);
    if (!cursor.field->key) {
        bool holds_anchors = is_top_level && key->text.data && strncmp(key->text.data, "x-", 2) == 0;
        return holds_anchors ? MOONQ_OK : refuse_key(reader, key, first);
    }
    /* JSON writers give null for an option that they leave unset. */
    if (value->kind == NODE_NULL && value->object) {
        return MOONQ_OK;
    }
    reader->field = cursor.field;
    if (is_cut_at_comma(map, position, first)) {
        return reader_fail(reader, value, "inside {...} a comma ends the value; put the whole value in quotes");
    }
    if (is_top_level) {
        environment_begin_key(reader, cursor.field->key, value);
    }
    if (environment_defer(reader, value)) {
        return MOONQ_OK;
    }
    return cursor.field->read(reader, value, cursor.base + cursor.field->offset);
}

moonq_code read_fields(struct reader *reader, const struct node *map, const char *kind, const char *name,
                       const struct field *fields, void *target) {
    const struct scope scope = {kind, name, reader->scope};
    const struct field *outer_field = reader->field;
    moonq_code code = expect_map(reader, map);
    reader->scope = kind ? &scope : reader->scope;
    for (size_t i = 0; i < map->item_count && !code; i += 2) {
        code = read_member(reader, map, i, (struct cursor){fields, target});
    }
    reader->scope = scope.outer;
    reader->field = outer_field;
    return code;
}

moonq_code read_section(struct reader *reader, const struct node *node, void *target) {
    return read_fields(reader, node, reader->field->key, NULL, reader->field->more, target);
}
