/* What needs no runtime: names, values, durations and times. */
#include "api/api.h"
#include "base/text.h"
#include "base/units.h"
#include "value/json.h"

#include <stdio.h>

const char *moonq_version(void) {
    return MOONQ_VERSION;
}

static const char *name_among(const char *const *names, unsigned count, unsigned index) {
    return index < count ? names[index] : "?";
}

const char *moonq_code_name(moonq_code code) {
    return name_among(CODE_NAMES, CODE_COUNT, code);
}

const char *moonq_state_name(moonq_state state) {
    return name_among(STATE_NAMES, RECORD_STATE_COUNT, state);
}

const char *moonq_kind_name(moonq_kind kind) {
    return name_among(KIND_NAMES, KIND_COUNT, kind);
}

moonq_value moonq_json(const char *text) {
    return (moonq_value){MOONQ_JSON, text, slice_of(text).size};
}

moonq_value moonq_msgpack(const void *data, size_t size) {
    return (moonq_value){MOONQ_MSGPACK, data, size};
}

moonq_value moonq_bytes(const void *data, size_t size) {
    return (moonq_value){MOONQ_BYTES, data, size};
}

static moonq_code write_as(const msgpack_object *tree, moonq_format format, struct buffer *output, moonq_error *error) {
    if (format == MOONQ_JSON) {
        return json_write(output, tree, error);
    }
    if (format == MOONQ_MSGPACK) {
        value_pack_tree(output, tree);
    } else if (format == MOONQ_BYTES && value_is_string(tree)) {
        buffer_append(output, tree->via.str.ptr, tree->via.str.size);
    } else {
        return error_set(error, MOONQ_INVALID, "%s",
                         format == MOONQ_BYTES ? "the value is not a string" : "no such format");
    }
    return MOONQ_OK;
}

moonq_code moonq_convert(moonq_value value, moonq_format format, char **data, size_t *size, moonq_error *error) {
    REQUIRE(data);
    *data = NULL;
    msgpack_zone arena;
    if (!msgpack_zone_init(&arena, MSGPACK_ZONE_CHUNK_SIZE)) {
        return error_no_memory(error);
    }
    struct buffer packed = {0};
    struct buffer output = {0};
    msgpack_object tree;
    moonq_code code = value_read(value, &packed, &arena, &tree, error);
    if (!code) {
        code = write_as(&tree, format, &output, error);
    }
    if (!code && size) {
        *size = output.size;
    }
    if (!code) {
        code = buffer_take(&output, data, error);
    }
    buffer_free(&output);
    buffer_free(&packed);
    msgpack_zone_destroy(&arena);
    return code;
}

moonq_code moonq_view_bytes(moonq_value value, moonq_value *bytes, moonq_error *error) {
    REQUIRE(bytes);
    *bytes = moonq_bytes(NULL, 0);
    if (value.format == MOONQ_JSON) {
        return error_set(error, MOONQ_INVALID, "JSON has escapes, so its bytes need moonq_convert");
    }
    msgpack_zone arena;
    if (!msgpack_zone_init(&arena, sizeof(msgpack_object))) {
        return error_no_memory(error);
    }
    msgpack_object tree;
    moonq_code code = value_read(value, NULL, &arena, &tree, error);
    msgpack_zone_destroy(&arena);
    if (code || !value_is_string(&tree)) {
        return code ? code : error_set(error, MOONQ_INVALID, "the value is not a string");
    }
    *bytes = moonq_bytes(tree.via.str.ptr, tree.via.str.size);
    return MOONQ_OK;
}

moonq_code moonq_parse_duration(const char *text, int64_t *duration_ns, moonq_error *error) {
    REQUIRE(text);
    REQUIRE(duration_ns);
    const char *problem = duration_parse(text, duration_ns);
    return problem ? error_set(error, MOONQ_INVALID, "%s %s", quote(text).text, problem) : MOONQ_OK;
}

moonq_code moonq_parse_time(const char *text, int64_t *time_ns, moonq_error *error) {
    REQUIRE(text);
    REQUIRE(time_ns);
    const char *problem = timestamp_parse(text, time_ns);
    return problem ? error_set(error, MOONQ_INVALID, "%s %s", quote(text).text, problem) : MOONQ_OK;
}

const char *moonq_format_time(int64_t time_ns, char text[MOONQ_TIME_SIZE]) {
    if (text) {
        struct unit_text full = timestamp_format(max_i64(time_ns, 0));
        const char *end = strstr(full.text, ".000000Z");
        end = end ? end : strchr(full.text, 'Z');
        snprintf(text, MOONQ_TIME_SIZE, "%.*sZ", (int)(end - full.text), full.text);
    }
    return text;
}
