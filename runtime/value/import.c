/* Reads a caller's moonq_value, which may be JSON, MessagePack or bytes. */
#include "value/json.h"

static moonq_code check_view(moonq_value value, moonq_error *error) {
    if (value.format != MOONQ_MSGPACK && value.format != MOONQ_JSON && value.format != MOONQ_BYTES) {
        return error_set(error, MOONQ_INVALID, "the value's format is not a moonq_format");
    }
    if (!value.data && value.size > 0) {
        return error_set(error, MOONQ_INVALID, "the value has a size but no data");
    }
    return value.size > INT32_MAX ? error_set(error, MOONQ_INVALID, "the value is larger than 2GiB") : MOONQ_OK;
}

moonq_code value_read(moonq_value value, struct buffer *bytes, msgpack_zone *arena, msgpack_object *tree,
                      moonq_error *error) {
    struct slice input = {value.data, value.size};
    moonq_code code = check_view(value, error);
    if (code) {
        return code;
    }
    if (value.format == MOONQ_BYTES) {
        *tree = value_string(input);
        return MOONQ_OK;
    }
    if (value.format == MOONQ_JSON) {
        code = json_to_msgpack(input, bytes, error);
        return code ? code : value_unpack(buffer_slice(bytes), arena, tree, error);
    }
    return value_read_msgpack(input, arena, tree, error);
}

moonq_code value_import(moonq_value value, struct buffer *output, moonq_error *error) {
    struct slice input = {value.data, value.size};
    moonq_code code = check_view(value, error);
    if (code) {
        return code;
    }
    if (value.format == MOONQ_JSON) {
        code = json_to_msgpack(input, output, error);
    } else if (value.format == MOONQ_BYTES) {
        msgpack_packer packer = value_packer(output);
        value_pack_string(&packer, input);
    } else if (input.size > 0) {
        code = value_check_msgpack(input, error);
        buffer_append(output, input.data, code ? 0 : input.size);
    }
    return !code && output->failed ? error_no_memory(error) : code;
}
