#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 128 };

bool buffer_reserve(struct buffer *buffer, size_t extra) {
    if (buffer->failed || extra > SIZE_MAX / 4 - buffer->size) {
        buffer->failed = true;
        return false;
    }
    if (buffer->capacity - buffer->size > extra) {
        return true;
    }
    size_t capacity = buffer->capacity > 0 ? buffer->capacity * 2 : FIRST_CAPACITY;
    if (capacity <= buffer->size + extra) {
        capacity = buffer->size + extra + 1;
    }
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void buffer_format(struct buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (size < 0 || !buffer_reserve(buffer, (size_t)size)) {
        buffer->failed = true;
        return;
    }
    va_start(arguments, format);
    vsnprintf(buffer->data + buffer->size, (size_t)size + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)size;
}

const char *buffer_text(struct buffer *buffer) {
    if (!buffer_reserve(buffer, 0)) {
        return NULL;
    }
    buffer->data[buffer->size] = '\0';
    return buffer->data;
}

moonq_code buffer_take(struct buffer *buffer, char **text, moonq_error *error) {
    if (!buffer_text(buffer)) {
        buffer_free(buffer);
        return error_no_memory(error);
    }
    *text = buffer->data;
    *buffer = (struct buffer){0};
    return MOONQ_OK;
}

void buffer_free(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}
