/* JSON's strings and their escapes. */
#ifndef MOONQ_VALUE_JSON_STRINGS_H
#define MOONQ_VALUE_JSON_STRINGS_H

#include "base/buffer.h"

/* Appends `text`, which must be UTF-8, in quotes. */
void json_string_write(struct buffer *output, struct slice text);

/* Appends what the escape at the start of `text` stands for, and returns the escape's length. Returns 0 if it is
 * invalid, as half of a surrogate pair is. */
size_t json_string_unescape(struct slice text, struct buffer *output);

#endif
