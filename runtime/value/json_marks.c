#include "value/json_marks.h"

#include "base/text.h"
#include "value/json_scalars.h"

static const char ALPHABET[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(struct slice bytes, struct buffer *output) {
    for (size_t start = 0; start < bytes.size; start += 3) {
        size_t count = bytes.size - start < 3 ? bytes.size - start : 3;
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++) {
            group |= (uint32_t)(unsigned char)bytes.data[start + i] << (16 - 8 * i);
        }
        char letters[4] = {'=', '=', '=', '='};
        for (size_t i = 0; i <= count; i++) {
            letters[i] = ALPHABET[(group >> (18 - 6 * i)) & 63];
        }
        buffer_append(output, letters, sizeof letters);
    }
}

/* Appends to `output`. Returns false if `text` is not Base64. */
static bool base64_decode(struct slice text, struct buffer *output) {
    if (text.size % 4 != 0) {
        return false;
    }
    size_t length = text.size;
    while (length > 0 && text.size - length < 2 && text.data[length - 1] == '=') {
        length--;
    }
    uint32_t bits = 0;
    unsigned bit_count = 0;
    for (size_t i = 0; i < length; i++) {
        const char *letter = memchr(ALPHABET, text.data[i], sizeof ALPHABET - 1);
        if (!letter) {
            return false;
        }
        bits = bits << 6 | (uint32_t)(letter - ALPHABET);
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            buffer_append_byte(output, (char)(bits >> bit_count));
        }
    }
    return true;
}

static bool read_base64(struct slice text, struct buffer *bytes, msgpack_object *string) {
    bytes->size = 0;
    if (!base64_decode(text, bytes)) {
        return false;
    }
    *string = value_string(buffer_slice(bytes));
    return true;
}

bool json_unmark_value(struct slice key, struct slice text, struct buffer *bytes, msgpack_object *value) {
    if (slice_equals(key, JSON_BASE64_MARK)) {
        return read_base64(text, bytes, value);
    }
    return slice_equals(key, JSON_NUMBER_MARK) && json_number_read_name(text, value);
}

static bool remove_prefix(struct slice *text, const char *prefix) {
    size_t length = strlen(prefix);
    if (text->size <= length || memcmp(text->data, prefix, length) != 0) {
        return false;
    }
    *text = (struct slice){text->data + length, text->size - length};
    return true;
}

static bool read_number_key(struct slice text, struct buffer *scratch, msgpack_object *key) {
    if (json_number_length(text) == text.size) {
        return json_number_read(text, scratch, key);
    }
    return !slice_equals(text, "NaN") && json_number_read_name(text, key);
}

bool json_unmark_key(struct slice text, struct buffer *bytes, msgpack_object *key) {
    if (text.size == 0 || text.data[0] != '$') {
        return false;
    }
    if (remove_prefix(&text, JSON_BASE64_MARK ":")) {
        /* No other key is ever written this way, so any other is a user's own text. */
        return read_base64(text, bytes, key) && bytes->size > 0 &&
               (bytes->data[0] == '$' || !text_is_utf8(buffer_slice(bytes)));
    }
    if (remove_prefix(&text, JSON_BOOLEAN_MARK ":")) {
        *key = value_boolean(slice_equals(text, "true"));
        return key->via.boolean || slice_equals(text, "false");
    }
    return remove_prefix(&text, JSON_NUMBER_MARK ":") && read_number_key(text, bytes, key);
}
