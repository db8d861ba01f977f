/* The JSON parser. moonq has its own because payloads need what JSON libraries tend to refuse or alter: keys that hold
 * a NUL, integers from 2^63 up, and numbers that read the same in every locale. */
#include "base/text.h"
#include "value/json.h"
#include "value/json_scalars.h"

#include <ctype.h>
#include <stdlib.h>

enum { ARENA_SIZE = 1000, LONGEST_EXCERPT = 20 };

/* The tree that the parser builds points into the text and the arena. */
struct parser {
    const char *start;
    const char *next;
    const char *end;
    const char *split_key; /* the member of the outermost object whose depth counts from 0, or NULL */
    stop_flag *stop;
    msgpack_zone *arena;
    struct buffer pending; /* the items of the arrays and objects that are open, as msgpack_object */
    struct buffer scratch;
    moonq_error *error;
};

static moonq_code parse_value(struct parser *parser, int depth, msgpack_object *value);

static struct slice rest_of(const struct parser *parser) {
    return (struct slice){parser->next, (size_t)(parser->end - parser->next)};
}

/* ---- Refusals ---- */

static moonq_code refuse(const struct parser *parser, const char *problem) {
    size_t line = 1;
    size_t column = 1;
    for (const char *byte = parser->start; byte < parser->next; byte++) {
        bool begins_character = (*byte & 0xC0) != 0x80;
        line += *byte == '\n';
        column = *byte == '\n' ? 1 : column + begins_character;
    }
    if (line > 1) {
        return error_set(parser->error, MOONQ_INVALID, "invalid JSON at line %zu, column %zu: %s", line, column,
                         problem);
    }
    return error_set(parser->error, MOONQ_INVALID, "invalid JSON at column %zu: %s", column, problem);
}

static bool is_space(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* If the text ends too soon, the error points just after its last token, because the next line may hold another value.
 */
static moonq_code refuse_token(struct parser *parser, const char *expected) {
    struct slice rest = rest_of(parser);
    while (rest.size == 0 && parser->next > parser->start && is_space(parser->next[-1])) {
        parser->next--;
    }
    refuse(parser, expected);
    if (rest.size == 0) {
        error_suffix(parser->error, " is expected, but the text ends");
    } else {
        error_suffix(parser->error, " is expected before %s", text_quote(text_truncate(rest, LONGEST_EXCERPT)).text);
    }
    return MOONQ_INVALID;
}

static moonq_code refuse_depth(const struct parser *parser) {
    return error_set(parser->error, MOONQ_INVALID, "the JSON is nested deeper than the limit of %d", VALUE_MAX_DEPTH);
}

/* ---- Scalars ---- */

/* Passes over white space, and gives the byte after it. The end gives NUL, which begins no token. */
static char peek(struct parser *parser) {
    for (; parser->next < parser->end; parser->next++) {
        if (!is_space(*parser->next)) {
            return *parser->next;
        }
    }
    return '\0';
}

static bool accept_byte(struct parser *parser, char byte) {
    bool is_next = peek(parser) == byte;
    parser->next += is_next;
    return is_next;
}

static bool accept_word(struct parser *parser, const char *word) {
    size_t length = strlen(word);
    bool is_next = rest_of(parser).size >= length && memcmp(parser->next, word, length) == 0;
    parser->next += is_next ? length : 0;
    return is_next;
}

/* Moves a string out of `scratch`, and reports a failure of that buffer. */
static moonq_code keep_scratch(struct parser *parser, msgpack_object *value) {
    bool is_kept = !parser->scratch.failed;
    if (is_kept && value_is_string(value)) {
        value->via.str.ptr = arena_copy(parser->arena, value_string_of(value));
        is_kept = value->via.str.ptr != NULL;
    }
    return is_kept ? MOONQ_OK : error_no_memory(parser->error);
}

/* Takes the bytes of a string up to its end or its next escape. */
static moonq_code take_plain_text(struct parser *parser, struct slice *text) {
    const char *byte = parser->next;
    while (byte < parser->end && *byte != '"' && *byte != '\\' && (unsigned char)*byte >= ' ') {
        byte++;
    }
    *text = (struct slice){parser->next, (size_t)(byte - parser->next)};
    if (!text_is_utf8(*text)) {
        return refuse(parser, "the string is not UTF-8");
    }
    parser->next = byte;
    if (byte == parser->end || *byte == '\n' || *byte == '\r') {
        return refuse(parser, "the string has no closing quote on its line");
    }
    return *byte == '"' || *byte == '\\' ? MOONQ_OK : refuse(parser, "a control character in a string needs an escape");
}

static moonq_code parse_string(struct parser *parser, msgpack_object *value) {
    struct slice text;
    parser->next++;
    parser->scratch.size = 0;
    moonq_code code = take_plain_text(parser, &text);
    bool has_escapes = !code && *parser->next == '\\';
    while (!code && *parser->next == '\\') {
        buffer_append(&parser->scratch, text.data, text.size);
        size_t length = json_string_unescape(rest_of(parser), &parser->scratch);
        parser->next += length;
        code = length > 0 ? take_plain_text(parser, &text)
                          : refuse(parser, "the escape is unknown, or is half of a surrogate pair");
    }
    if (code) {
        return code;
    }
    parser->next++;
    if (!has_escapes) {
        *value = value_string(text);
        return MOONQ_OK;
    }
    buffer_append(&parser->scratch, text.data, text.size);
    *value = value_string(buffer_slice(&parser->scratch));
    return keep_scratch(parser, value);
}

static struct slice word_at(const struct parser *parser) {
    const char *end = parser->next;
    while (end < parser->end && (*end == '-' || isalpha((unsigned char)*end))) {
        end++;
    }
    return (struct slice){parser->next, (size_t)(end - parser->next)};
}

static moonq_code parse_number(struct parser *parser, msgpack_object *value) {
    struct slice text = {parser->next, json_number_length(rest_of(parser))};
    if (text.size == 0 && json_number_read_name(word_at(parser), value)) {
        return refuse(parser, "JSON has no NaN or Infinity; write {\"" JSON_NUMBER_MARK "\": \"NaN\"} or the like");
    }
    if (text.size == 0) {
        return refuse_token(parser, "a value");
    }
    if (!json_number_read(text, &parser->scratch, value)) {
        return parser->scratch.failed ? error_no_memory(parser->error)
                                      : refuse(parser, "the number does not fit in 64 bits");
    }
    parser->next += text.size;
    return MOONQ_OK;
}

/* ---- Arrays and objects ---- */

/* Moves the pending items from `start` on into the arena. Returns NULL without memory. */
static void *take_pending(struct parser *parser, size_t start) {
    size_t size = parser->pending.size - start;
    void *items = parser->pending.failed ? NULL : msgpack_zone_malloc(parser->arena, size);
    parser->pending.size = start;
    return items ? memcpy(items, parser->pending.data + start, size) : NULL;
}

static moonq_code parse_array(struct parser *parser, int depth, msgpack_object *value) {
    size_t start = parser->pending.size;
    *value = (msgpack_object){.type = MSGPACK_OBJECT_ARRAY};
    if (accept_byte(parser, ']')) {
        return MOONQ_OK;
    }
    do {
        msgpack_object item;
        moonq_code code = parse_value(parser, depth + 1, &item);
        if (code) {
            return code;
        }
        buffer_append(&parser->pending, &item, sizeof item);
        value->via.array.size++;
    } while (accept_byte(parser, ','));
    if (!accept_byte(parser, ']')) {
        return refuse_token(parser, "a comma or ]");
    }
    value->via.array.ptr = take_pending(parser, start);
    return value->via.array.ptr ? MOONQ_OK : error_no_memory(parser->error);
}

static int compare_keys(const void *one, const void *other) {
    const msgpack_object *left = &((const msgpack_object_kv *)one)->key;
    const msgpack_object *right = &((const msgpack_object_kv *)other)->key;
    if (left->type != right->type) {
        return left->type < right->type ? -1 : 1;
    }
    if (value_is_string(left)) {
        return slice_compare(value_string_of(left), value_string_of(right));
    }
    if (left->type == MSGPACK_OBJECT_BOOLEAN) {
        return left->via.boolean - right->via.boolean;
    }
    return (left->via.u64 > right->via.u64) - (left->via.u64 < right->via.u64);
}

/* Sorts the members, which brings equal keys together. */
static moonq_code refuse_repeated_keys(const struct parser *parser, msgpack_object_kv *members, size_t count) {
    if (!stoppable_sort(members, count, sizeof *members, compare_keys, parser->stop)) {
        return error_stopped(parser->error);
    }
    for (size_t i = 1; i < count; i++) {
        const msgpack_object *key = &members[i].key;
        if (compare_keys(&members[i - 1], &members[i]) == 0) {
            refuse(parser, "the object that ends here has a duplicate key");
            error_suffix(parser->error, "%s%s", value_is_string(key) ? ", " : "",
                         value_is_string(key) ? text_quote(value_string_of(key)).text : "");
            return MOONQ_INVALID;
        }
    }
    return MOONQ_OK;
}

static moonq_code unmark_keys(struct parser *parser, msgpack_object_kv *members, size_t count) {
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; i < count && !code && !*parser->stop; i++) {
        msgpack_object key;
        if (json_unmark_key(value_string_of(&members[i].key), &parser->scratch, &key)) {
            code = keep_scratch(parser, &key);
            members[i].key = key;
        }
    }
    return code;
}

/* Makes a map of the pending members from `start` on. The parser is at the closing brace. */
static moonq_code finish_map(struct parser *parser, size_t start, msgpack_object *map) {
    if (parser->pending.failed) {
        return error_no_memory(parser->error);
    }
    msgpack_object_kv *members = (msgpack_object_kv *)(parser->pending.data + start);
    size_t count = (parser->pending.size - start) / sizeof *members;
    moonq_code code = unmark_keys(parser, members, count);
    if (code) {
        return code;
    }
    *map = (msgpack_object){.type = MSGPACK_OBJECT_MAP, .via.map = {(uint32_t)count, take_pending(parser, start)}};
    return map->via.map.ptr ? refuse_repeated_keys(parser, members, count) : error_no_memory(parser->error);
}

/* `is_quoted` tells whether the member's value is written as a string. */
static moonq_code parse_member(struct parser *parser, int depth, msgpack_object_kv *member, bool *is_quoted) {
    const char *split_key = parser->split_key;
    moonq_code code = peek(parser) == '"' ? parse_string(parser, &member->key) : refuse_token(parser, "a quoted key");
    if (code || !accept_byte(parser, ':')) {
        return code ? code : refuse_token(parser, "a colon");
    }
    bool is_split = depth == 0 && split_key && slice_equals(value_string_of(&member->key), split_key);
    *is_quoted = peek(parser) == '"';
    parser->split_key = NULL;
    code = parse_value(parser, is_split ? 0 : depth + 1, &member->val);
    parser->split_key = split_key;
    return code;
}

static moonq_code parse_object(struct parser *parser, int depth, msgpack_object *value) {
    size_t start = parser->pending.size;
    msgpack_object_kv member = {0};
    bool is_quoted = false;
    do {
        moonq_code code = parse_member(parser, depth, &member, &is_quoted);
        if (code) {
            return code;
        }
        buffer_append(&parser->pending, &member, sizeof member);
    } while (accept_byte(parser, ','));
    if (peek(parser) != '}') {
        return refuse_token(parser, "a comma or }");
    }
    moonq_code code;
    if (is_quoted && parser->pending.size == start + sizeof member &&
        json_unmark_value(value_string_of(&member.key), value_string_of(&member.val), &parser->scratch, value)) {
        parser->pending.size = start;
        code = keep_scratch(parser, value);
    } else {
        code = finish_map(parser, start, value);
    }
    parser->next++;
    return code;
}

/* A marked form is a scalar, so an object one level too deep must be read before it can be refused. */
static moonq_code parse_nested(struct parser *parser, int depth, msgpack_object *value) {
    if (depth > VALUE_MAX_DEPTH) {
        return refuse_depth(parser);
    }
    moonq_code code = MOONQ_OK;
    *value = value_map(NULL);
    if (*parser->next++ == '[') {
        code = parse_array(parser, depth, value);
    } else if (!accept_byte(parser, '}')) {
        code = parse_object(parser, depth, value);
    }
    bool nests = !code && (value->type == MSGPACK_OBJECT_ARRAY || value->type == MSGPACK_OBJECT_MAP);
    return nests && depth == VALUE_MAX_DEPTH ? refuse_depth(parser) : code;
}

static moonq_code parse_value(struct parser *parser, int depth, msgpack_object *value) {
    if (*parser->stop) {
        return error_stopped(parser->error);
    }
    char first = peek(parser);
    if (first == '"') {
        return parse_string(parser, value);
    }
    if (first == '[' || first == '{') {
        return parse_nested(parser, depth, value);
    }
    if (accept_word(parser, "true") || accept_word(parser, "false")) {
        *value = value_boolean(first == 't');
        return MOONQ_OK;
    }
    if (accept_word(parser, "null")) {
        *value = value_null();
        return MOONQ_OK;
    }
    return parse_number(parser, value);
}

/* ---- Whole texts ---- */

/* Removes the member under `key` from the tree, if it has one, and appends it to `output`. */
static void move_member(msgpack_object *tree, const char *key, struct buffer *output) {
    const msgpack_object *value = value_get(tree, slice_of(key));
    if (!value) {
        return;
    }
    value_pack_tree(output, value);
    msgpack_object_map *map = &tree->via.map;
    size_t index = 0;
    while (&map->ptr[index].val != value) {
        index++;
    }
    map->size--;
    memmove(&map->ptr[index], &map->ptr[index + 1], (map->size - index) * sizeof *map->ptr);
}

static moonq_code read_tree(struct slice text, const char *split_key, stop_flag *stop, msgpack_zone *arena,
                            msgpack_object *tree, moonq_error *error) {
    const char *start = text.data ? text.data : "";
    struct parser parser = {start, start, start + text.size, split_key, stop, arena, .error = error};
    moonq_code code = parse_value(&parser, 0, tree);
    if (!code && (peek(&parser) != '\0' || parser.next != parser.end)) {
        code = refuse_token(&parser, "the end of the text");
    }
    if (!code && parser.scratch.failed) {
        code = error_no_memory(error);
    }
    buffer_free(&parser.scratch);
    buffer_free(&parser.pending);
    return code;
}

moonq_code json_read(struct slice text, stop_flag *stop, msgpack_zone *arena, msgpack_object *tree,
                     moonq_error *error) {
    return read_tree(text, NULL, stop, arena, tree, error);
}

moonq_code json_split(struct slice text, const char *key, struct buffer *member, struct buffer *others,
                      moonq_error *error) {
    msgpack_zone arena;
    if (!msgpack_zone_init(&arena, ARENA_SIZE)) {
        return error_no_memory(error);
    }
    msgpack_object tree;
    moonq_code code = read_tree(text, key, &NEVER_STOPPED, &arena, &tree, error);
    if (!code) {
        if (member) {
            move_member(&tree, key, member);
        }
        value_pack_tree(others, &tree);
        code = others->failed || (member && member->failed) ? error_no_memory(error) : MOONQ_OK;
    }
    msgpack_zone_destroy(&arena);
    return code;
}

moonq_code json_to_msgpack(struct slice text, struct buffer *output, moonq_error *error) {
    return json_split(text, NULL, NULL, output, error);
}
