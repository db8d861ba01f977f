#include "http/bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The capacity always has a byte to spare, for vsnprintf's terminator. */
bool bytes_reserve(struct bytes *bytes, size_t extra) {
    if (bytes->failed || bytes->capacity - bytes->size > extra) {
        return !bytes->failed;
    }
    size_t needed = bytes->size + extra + 1;
    size_t capacity = needed > 2 * bytes->capacity ? needed : 2 * bytes->capacity;
    char *data = realloc(bytes->data, capacity);
    if (!data) {
        bytes->failed = true;
        return false;
    }
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

void bytes_append(struct bytes *bytes, const char *data, size_t size) {
    if (size > 0 && bytes_reserve(bytes, size)) {
        memcpy(bytes->data + bytes->size, data, size);
        bytes->size += size;
    }
}

void bytes_format(struct bytes *bytes, const char *format, ...) {
    for (size_t size = 0; bytes_reserve(bytes, size);) {
        size_t room = bytes->capacity - bytes->size;
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(bytes->data + bytes->size, room, format, arguments);
        va_end(arguments);
        bytes->failed = length < 0;
        size = (size_t)length;
        if (size < room) {
            bytes->size += size;
            return;
        }
    }
}

void bytes_clear(struct bytes *bytes) {
    bytes->size = 0;
    bytes->failed = false;
}

void bytes_free(struct bytes *bytes) {
    free(bytes->data);
    *bytes = (struct bytes){0};
}
