/* Reads and writes JSON's strings and numbers, and the names NaN, Infinity and -Infinity, which JSON lacks. */
#ifndef MOONQ_VALUE_JSON_SCALARS_H
#define MOONQ_VALUE_JSON_SCALARS_H

#include "value/value.h"

/* Appends an integer, the shortest decimal that reads back equal, or else NaN, Infinity or -Infinity. */
void json_number_write(struct buffer *output, const msgpack_object *number);

/* The length of the longest JSON number at the start of `text`, or 0. */
size_t json_number_length(struct slice text);

/* Reads a JSON number. Returns false if it is an integer beyond 64 bits, if it is too large for a double, or if
 * `scratch`, whose contents it replaces, has failed. */
bool json_number_read(struct slice text, struct buffer *scratch, msgpack_object *number);

/* Reads NaN, Infinity or -Infinity. Returns false for any other text. */
bool json_number_read_name(struct slice text, msgpack_object *number);

/* Appends `text`, which must be UTF-8, in quotes. */
void json_string_write(struct buffer *output, struct slice text);

/* Appends what the escape at the start of `text` stands for, and returns the escape's length. Returns 0 if it is
 * invalid, as half of a surrogate pair is. */
size_t json_string_unescape(struct slice text, struct buffer *output);

#endif
