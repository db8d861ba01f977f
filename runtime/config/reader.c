/* Reading maps and lists, and saying where a mistake is. */
#include "config/reader.h"

#include "base/text.h"
#include "config/environment.h"

#include <stdarg.h>

static void append_place(struct buffer *text, const struct reader *reader, const struct node *node) {
    if (reader->origin && node->line > 0) {
        buffer_format(text, "%s:%zu:%zu: ", reader->origin, node->line, node->column);
    }
}

static void append_scope(struct buffer *text, const struct scope *innermost) {
    for (const struct scope *scope = innermost; scope; scope = scope->outer) {
        buffer_format(text, " %s %s", scope == innermost ? "in" : "of", scope->kind);
        if (scope->name) {
            buffer_format(text, " %s", quote(scope->name).text);
        }
    }
}

static moonq_code finish_message(const struct reader *reader, struct buffer *text) {
    const char *message = buffer_text(text);
    moonq_code code = message ? error_set(reader->error, MOONQ_INVALID, "%s", message) : error_no_memory(reader->error);
    buffer_free(text);
    return code;
}

const char *reader_place(const struct reader *reader, const struct node *node) {
    struct buffer text = {0};
    append_place(&text, reader, node);
    const char *place = text.failed ? NULL : arena_copy(reader->arena, buffer_slice(&text));
    buffer_free(&text);
    return place;
}

moonq_code reader_fail(const struct reader *reader, const struct node *node, const char *format, ...) {
    char problem[sizeof reader->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    struct buffer text = {0};
    append_place(&text, reader, node);
    if (reader->field) {
        text_append_printable(&text, slice_of(reader->field->key));
        append_scope(&text, reader->scope);
        buffer_append_text(&text, ": ");
    }
    buffer_append_text(&text, problem);
    return finish_message(reader, &text);
}

/* Word processors and chat programs insert curly quotes, and YAML reads them as part of the value. */
static bool starts_with_curly_quote(struct slice text) {
    return text.size >= 3 && memcmp(text.data, "\xE2\x80", 2) == 0 && ((unsigned char)text.data[2] & 0xF8) == 0x98;
}

moonq_code reader_refuse(const struct reader *reader, const struct node *node, const char *problem) {
    static const char *const KINDS[] = {[NODE_NULL] = "an empty value", [NODE_LIST] = "a list", [NODE_MAP] = "a map"};
    if (node->kind == NODE_PLAIN || node->kind == NODE_STRING) {
        const char *advice = starts_with_curly_quote(node->text) ? "; replace its curly quotes with straight ones" : "";
        return reader_fail(reader, node, "%s %s%s", text_quote(node->text).text, problem, advice);
    }
    if (node->kind == NODE_NUMBER) {
        return reader_fail(reader, node, "%.15g %s", node->number, problem);
    }
    const char *truth = node->number != 0 ? "true" : "false";
    return reader_fail(reader, node, "%s %s", node->kind == NODE_BOOLEAN ? truth : KINDS[node->kind], problem);
}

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
    struct buffer text = {0};
    append_place(&text, reader, key);
    buffer_format(&text, "unknown key %s", text_quote(name).text);
    append_scope(&text, reader->scope);
    buffer_append_text(&text, colon ? "; put a space after the colon" : advise_on_key(wanted, first).text);
    return finish_message(reader, &text);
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
