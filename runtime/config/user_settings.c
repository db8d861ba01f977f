/* Turns `settings` into a value. Plain scalars get the types of YAML 1.2, so "no" and "1:30" stay text. */
#include "config/environment.h"
#include "config/schema.h"

#include <errno.h>
#include <stdlib.h>

static bool is_one_of(const char *text, const char *lower, const char *capitalized, const char *upper) {
    return strcmp(text, lower) == 0 || strcmp(text, capitalized) == 0 || strcmp(text, upper) == 0;
}

static bool integer_parse(const char *text, int64_t *integer) {
    int base = 10;
    if (strncmp(text, "0x", 2) == 0 || strncmp(text, "0o", 2) == 0) {
        base = text[1] == 'x' ? 16 : 8;
        text += 2;
    }
    const char *digits = text + (base == 10 && (*text == '+' || *text == '-'));
    char *end;
    errno = 0;
    *integer = strtoll(text, &end, base);
    return end != text && *end == '\0' && errno == 0 && digits[strspn(digits, "0123456789abcdefABCDEF")] == '\0';
}

static void pack_plain(msgpack_packer *packer, struct slice text) {
    int64_t integer;
    double number;
    bool is_true = is_one_of(text.data, "true", "True", "TRUE");
    if (is_true || is_one_of(text.data, "false", "False", "FALSE")) {
        msgpack_pack_object(packer, value_boolean(is_true));
    } else if (integer_parse(text.data, &integer)) {
        msgpack_pack_int64(packer, integer);
    } else if (number_parse(text.data, &number)) {
        value_pack_number(packer, number);
    } else if (special_number_parse(text.data, &number)) {
        msgpack_pack_double(packer, number);
    } else {
        value_pack_string(packer, text);
    }
}

/* A PIN such as 0042, an account number too long for an integer, or a hash such as 12e4567. As a number it would lose
 * digits. */
static bool looks_like_identifier(struct slice text) {
    int64_t integer;
    return text.size > 1 && strspn(text.data, "0123456789eE") == text.size &&
           (text.data[0] == '0' || !integer_parse(text.data, &integer));
}

/* A value whose variable is unset stays as it was written, for a client's scripts to load with. */
static moonq_code pack_scalar(struct reader *reader, const struct node *node, msgpack_packer *packer) {
    struct slice text = node->text;
    moonq_code code = environment_defer(reader, node) ? MOONQ_OK : read_text(reader, node, &text);
    bool is_text = node->kind != NODE_PLAIN || (environment_applies(reader, node) && looks_like_identifier(text));
    (is_text ? value_pack_string : pack_plain)(packer, text);
    return code;
}

static moonq_code pack_node(struct reader *reader, const struct node *node, int depth, struct buffer *output) {
    msgpack_packer packer = value_packer(output);
    if (node->kind == NODE_NULL) {
        msgpack_pack_nil(&packer);
        return MOONQ_OK;
    }
    if (node->kind != NODE_LIST && node->kind != NODE_MAP) {
        return pack_scalar(reader, node, &packer);
    }
    if (depth == VALUE_MAX_DEPTH) {
        return reader_fail(reader, node, "this is nested deeper than the limit of %d", VALUE_MAX_DEPTH);
    }
    if (node->kind == NODE_MAP) {
        msgpack_pack_map(&packer, node->item_count / 2);
    } else {
        msgpack_pack_array(&packer, node->item_count);
    }
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; i < node->item_count && !code; i++) {
        const struct node *item = node->items[i];
        bool is_null_key = node->kind == NODE_MAP && i % 2 == 0 && item->kind == NODE_NULL;
        code = is_null_key ? reader_fail(reader, item, "a key cannot be null; put it in quotes")
                           : pack_node(reader, item, depth + 1, output);
    }
    return code;
}

moonq_code read_any_value(struct reader *reader, const struct node *node, void *target) {
    struct slice *value = target;
    struct buffer output = {0};
    moonq_code code = MOONQ_OK;
    if (node->kind == NODE_NULL) {
        return code;
    }
    if (node->object) {
        value_pack_tree(&output, node->object);
    } else {
        code = pack_node(reader, node, 0, &output);
    }
    *value = (struct slice){arena_copy(reader->arena, buffer_slice(&output)), output.size};
    if (!code && (output.failed || !value->data)) {
        code = error_no_memory(reader->error);
    }
    buffer_free(&output);
    return code;
}

moonq_code read_user_settings(struct reader *reader, const struct node *node, void *target) {
    moonq_code code = expect_map(reader, node);
    return code ? code : read_any_value(reader, node, target);
}
