/* Base64 with the standard alphabet and padding. Both functions append to `output`. */
#ifndef MOONQ_VALUE_BASE64_H
#define MOONQ_VALUE_BASE64_H

#include "base/buffer.h"

void base64_encode(struct slice bytes, struct buffer *output);

/* Returns false if `text` is not Base64. */
bool base64_decode(struct slice text, struct buffer *output);

#endif
