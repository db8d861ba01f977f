/* The reader's error messages, which say where a mistake is. */
#include "base/text.h"
#include "config/reader.h"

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

moonq_code reader_refuse_key(const struct reader *reader, const struct node *key, struct slice name,
                             const char *advice) {
    struct buffer text = {0};
    append_place(&text, reader, key);
    buffer_format(&text, "unknown key %s", text_quote(name).text);
    append_scope(&text, reader->scope);
    buffer_append_text(&text, advice);
    return finish_message(reader, &text);
}
