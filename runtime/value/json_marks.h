/* The marked forms, which stand for what JSON lacks:
 *
 *   {"$base64": "/w=="}            a string that is not UTF-8
 *   {"$number": "NaN"}             NaN, Infinity or -Infinity
 *   "$base64:/w=="                 a key that is not UTF-8, or that would itself be read as a marked form
 *   "$number:1", "$boolean:true"   a key of that type
 *
 * The two json_unmark functions recognise them, for the reader and also for the writer, which must keep a user's own
 * text from being taken for one. Both replace the contents of `bytes`, and a string that they give points into it.
 * Their result means nothing if `bytes` has failed. */
#ifndef MOONQ_VALUE_JSON_MARKS_H
#define MOONQ_VALUE_JSON_MARKS_H

#include "value/value.h"

#define JSON_BASE64_MARK "$base64"
#define JSON_NUMBER_MARK "$number"
#define JSON_BOOLEAN_MARK "$boolean"

/* Whether an object whose only member is `key` with the string `text` is a marked form. If so, gives its `value`. */
bool json_unmark_value(struct slice key, struct slice text, struct buffer *bytes, msgpack_object *value);

/* Whether `text` is a marked key. If so, gives the `key` that it stands for. */
bool json_unmark_key(struct slice text, struct buffer *bytes, msgpack_object *key);

/* Appends Base64 with the standard alphabet and padding. */
void base64_encode(struct slice bytes, struct buffer *output);

#endif
