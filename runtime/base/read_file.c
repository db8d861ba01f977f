/* buffer_read_file. It is apart from buffer.c because its message needs units.c, which is built on buffers. */
#include "base/buffer.h"
#include "base/units.h"

#include <errno.h>
#include <stdio.h>

enum { READ_SIZE = 16384 };

static moonq_code refuse_file(int number, moonq_error *error) {
    moonq_code code = number == ENOENT ? MOONQ_NOT_FOUND : MOONQ_INVALID;
    code = errno_is_shortage(number) ? MOONQ_UNAVAILABLE : code;
    return error_set(error, code, "cannot be read: %s", strerror(number));
}

static moonq_code read_stream(struct buffer *buffer, FILE *file, size_t limit, moonq_error *error) {
    while (!feof(file)) {
        if (!buffer_reserve(buffer, READ_SIZE)) {
            return error_no_memory(error);
        }
        buffer->size += fread(buffer->data + buffer->size, 1, READ_SIZE, file);
        if (ferror(file)) {
            return refuse_file(errno, error);
        }
        if (buffer->size > limit) {
            return error_set(error, MOONQ_INVALID, "is larger than the limit of %s", size_format(limit).text);
        }
    }
    return MOONQ_OK;
}

moonq_code buffer_read_file(struct buffer *buffer, const char *path, size_t limit, moonq_error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return refuse_file(errno, error);
    }
    moonq_code code = read_stream(buffer, file, limit, error);
    fclose(file);
    return code;
}
