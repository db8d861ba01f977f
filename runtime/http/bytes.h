/* Growable bytes, for the bodies of requests and replies. A zeroed one is empty. A failed allocation sets `failed` and
 * makes later appends do nothing, so a writer checks once, at its end. */
#ifndef MOONQ_HTTP_BYTES_H
#define MOONQ_HTTP_BYTES_H

#include <stdbool.h>
#include <stddef.h>

struct bytes {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

/* Makes room, so that appending this many more cannot fail. */
bool bytes_reserve(struct bytes *bytes, size_t extra);
void bytes_append(struct bytes *bytes, const char *data, size_t size);
void bytes_format(struct bytes *bytes, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Empties it, forgets a failure and keeps the memory. */
void bytes_clear(struct bytes *bytes);
void bytes_free(struct bytes *bytes);

#endif
