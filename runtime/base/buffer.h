/* Byte slices and growable byte buffers.
 *
 * A zeroed buffer is empty and ready for use. A failed allocation sets `failed` and makes later appends do nothing, so
 * a writer checks for failure once, at the end. */
#ifndef MOONQ_BASE_BUFFER_H
#define MOONQ_BASE_BUFFER_H

#include "base/error.h"

#include <string.h>

/* A view of bytes that something else owns. They need not end in a NUL. */
struct slice {
    const char *data;
    size_t size;
};

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

/* The slice of a C string. NULL gives an empty slice whose `data` is NULL. */
static inline struct slice slice_of(const char *text) {
    return (struct slice){text, text ? strlen(text) : 0};
}

static inline bool slice_equals(struct slice slice, const char *text) {
    return slice.size == strlen(text) && (!slice.data || memcmp(slice.data, text, slice.size) == 0);
}

/* Orders slices by their bytes, with a result like memcmp's. */
static inline int slice_compare(struct slice left, struct slice right) {
    size_t shared = left.size < right.size ? left.size : right.size;
    int order = shared > 0 ? memcmp(left.data, right.data, shared) : 0;
    return order != 0 ? order : (left.size > right.size) - (left.size < right.size);
}

static inline struct slice buffer_slice(const struct buffer *buffer) {
    return (struct slice){buffer->data, buffer->size};
}

/* Makes sure that `extra` more bytes and a NUL terminator fit. Returns false without memory. */
bool buffer_reserve(struct buffer *buffer, size_t extra);

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size) {
    bool fits = buffer->capacity - buffer->size > size && !buffer->failed;
    if (size > 0 && (fits || buffer_reserve(buffer, size))) {
        memcpy(buffer->data + buffer->size, data, size);
        buffer->size += size;
    }
}

static inline void buffer_append_text(struct buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

static inline void buffer_append_byte(struct buffer *buffer, char byte) {
    buffer_append(buffer, &byte, 1);
}

/* Empties the buffer and keeps its memory. */
static inline void buffer_clear(struct buffer *buffer) {
    buffer->size = 0;
    buffer->failed = false;
}

void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/* The contents as a C string that the buffer still owns, or NULL if an allocation has failed. */
const char *buffer_text(struct buffer *buffer);

/* Returns the contents in `*text` as a C string, which the caller must free(). The buffer is zeroed, even on failure.
 */
moonq_code buffer_take(struct buffer *buffer, char **text, moonq_error *error);

/* Appends a whole file, refusing one of more than `limit` bytes. The message does not name the file. */
moonq_code buffer_read_file(struct buffer *buffer, const char *path, size_t limit, moonq_error *error);

void buffer_free(struct buffer *buffer);

#endif
