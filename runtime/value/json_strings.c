#include "value/json_strings.h"

#include <stdlib.h>

enum { UNIT_LENGTH = 6, HIGH_SURROGATE = 0xD800, LOW_SURROGATE = 0xDC00, SURROGATE_MASK = 0xFC00 };

static const char ESCAPED[] = "\"\\/\b\f\n\r\t";
static const char ESCAPE_LETTERS[] = "\"\\/bfnrt";

static void write_escape(struct buffer *output, unsigned char character) {
    const char *special = memchr(ESCAPED, character, sizeof ESCAPED - 1);
    if (special) {
        buffer_append_byte(output, '\\');
        buffer_append_byte(output, ESCAPE_LETTERS[special - ESCAPED]);
    } else {
        buffer_format(output, "\\u%04x", character);
    }
}

void json_string_write(struct buffer *output, struct slice text) {
    const unsigned char *bytes = (const unsigned char *)text.data;
    size_t written = 0;
    buffer_append_byte(output, '"');
    for (size_t i = 0; i < text.size; i++) {
        /* Terminals obey the controls from U+0080 to U+009F too. */
        bool high_control = bytes[i] == 0xC2 && bytes[i + 1] < 0xA0;
        if (bytes[i] < 0x20 || bytes[i] == 0x7F || bytes[i] == '"' || bytes[i] == '\\' || high_control) {
            buffer_append(output, bytes + written, i - written);
            i += high_control;
            write_escape(output, bytes[i]);
            written = i + 1;
        }
    }
    if (written < text.size) {
        buffer_append(output, bytes + written, text.size - written);
    }
    buffer_append_byte(output, '"');
}

/* Reads the \uXXXX at `start`, if there is one. */
static bool read_unit(struct slice text, size_t start, uint32_t *unit) {
    if (text.size < start + UNIT_LENGTH || memcmp(text.data + start, "\\u", 2) != 0) {
        return false;
    }
    char digits[5] = "";
    memcpy(digits, text.data + start + 2, 4);
    *unit = (uint32_t)strtoul(digits, NULL, 16);
    return strspn(digits, "0123456789abcdefABCDEF") == 4;
}

static void append_utf8(struct buffer *output, uint32_t character) {
    static const unsigned char LEADS[] = {0x00, 0xC0, 0xE0, 0xF0};
    int continuations = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    buffer_append_byte(output, (char)(LEADS[continuations] | character >> (6 * continuations)));
    for (int i = continuations - 1; i >= 0; i--) {
        buffer_append_byte(output, (char)(0x80 | (character >> (6 * i) & 0x3F)));
    }
}

size_t json_string_unescape(struct slice text, struct buffer *output) {
    const char *letter = text.size > 1 ? memchr(ESCAPE_LETTERS, text.data[1], sizeof ESCAPE_LETTERS - 1) : NULL;
    if (letter) {
        buffer_append_byte(output, ESCAPED[letter - ESCAPE_LETTERS]);
        return 2;
    }
    uint32_t first;
    if (!read_unit(text, 0, &first) || (first & SURROGATE_MASK) == LOW_SURROGATE) {
        return 0;
    }
    if ((first & SURROGATE_MASK) != HIGH_SURROGATE) {
        append_utf8(output, first);
        return UNIT_LENGTH;
    }
    uint32_t second;
    if (!read_unit(text, UNIT_LENGTH, &second) || (second & SURROGATE_MASK) != LOW_SURROGATE) {
        return 0;
    }
    append_utf8(output, 0x10000 + ((first - HIGH_SURROGATE) << 10) + (second - LOW_SURROGATE));
    return (size_t)2 * UNIT_LENGTH;
}
