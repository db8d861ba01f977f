/* A job's inputs: the results of its dependencies, each prefixed with its size. They are not packed as one MessagePack
 * array, because each result may already have the greatest depth allowed. */
#ifndef MOONQ_CORE_INPUTS_H
#define MOONQ_CORE_INPUTS_H

#include "base/buffer.h"

static inline void inputs_append(struct buffer *inputs, struct slice result) {
    uint32_t size = (uint32_t)result.size;
    buffer_append(inputs, &size, sizeof size);
    buffer_append(inputs, result.data, result.size);
}

/* Removes and returns the first result of `*rest`, which must not be empty. */
static inline struct slice inputs_take(struct slice *rest) {
    uint32_t size;
    memcpy(&size, rest->data, sizeof size);
    struct slice result = {rest->data + sizeof size, size};
    *rest = (struct slice){result.data + size, rest->size - sizeof size - size};
    return result;
}

#endif
