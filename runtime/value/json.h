/* Converts between JSON and MessagePack. A value that JSON cannot express, such as NaN or a binary string, is written
 * in a marked form that reads back unchanged: see json_scalars.h. */
#ifndef MOONQ_VALUE_JSON_H
#define MOONQ_VALUE_JSON_H

#include "base/stoppable.h"
#include "value/value.h"

/* Appends one JSON value as MessagePack. A repeated key is refused as ambiguous. */
moonq_code json_to_msgpack(struct slice text, struct buffer *output, moonq_error *error);

/* Reads one JSON value as a tree that points into `text` and `arena`. */
moonq_code json_read(struct slice text, stop_flag *stop, msgpack_zone *arena, msgpack_object *tree, moonq_error *error);

/* Splits a JSON object that wraps a payload into two MessagePack values. The member under `key`, if present, is
 * appended to `member`, and the wrapper does not count towards its depth limit. The rest of the object is appended to
 * `others`. */
moonq_code json_split(struct slice text, const char *key, struct buffer *member, struct buffer *others,
                      moonq_error *error);

/* Appends a tree on one line, with sorted keys and the shortest numbers that read back equal. Keys that are numbers or
 * booleans become text, unless two keys of their map would then be the same. */
moonq_code json_write(struct buffer *output, const msgpack_object *tree, moonq_error *error);

/* Like json_write, but any failure sets `output->failed`. */
void json_append(struct buffer *output, msgpack_object tree);

/* Like json_write, for a value that is still packed. */
moonq_code json_from_msgpack(struct slice bytes, struct buffer *output, moonq_error *error);

/* Like json_from_msgpack, for other programs, which do not know the marked forms. It refuses a number or a key that
 * would need a mark, and the message gives the path to it, starting from `name`. If `name` is NULL, it is
 * json_from_msgpack. */
moonq_code json_from_msgpack_strictly(struct slice bytes, const char *name, stop_flag *stop, struct buffer *output,
                                      moonq_error *error);

/* Like json_write, into a new string that the caller must free(). */
moonq_code json_to_text(const msgpack_object *tree, char **text, moonq_error *error);

#endif
