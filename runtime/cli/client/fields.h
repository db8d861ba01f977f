/* Reads the members of a JSON answer in place. A parser would refuse or alter some payloads, and an answer nests
 * them deeper than the parser allows. Each value lies within text that ends in a NUL. A value that is absent or null
 * has no bytes. */
#ifndef MOONQ_CLI_CLIENT_FIELDS_H
#define MOONQ_CLI_CLIENT_FIELDS_H

#include "value/json_iter.h"

/* Starts on an array's items, for '[', or an object's members, for '{'. Any other value has none. */
struct json_iter fields_open(moonq_value value, char opener);
/* Gives an object's next member. The key keeps its quotes. */
bool fields_next(struct json_iter *members, moonq_value *key, moonq_value *value);
bool fields_key_is(moonq_value key, const char *name);

/* Whether two values are written alike. */
bool fields_equal(moonq_value one, moonq_value other);

moonq_value fields_get(moonq_value object, const char *name);

/* The bytes of a string, for free(). NULL for any other value. */
char *fields_text(moonq_value string);
/* Copies a string, cut to fit. Any other value gives empty text. Returns `text`. */
char *fields_copy_text(moonq_value string, char *text, size_t size);
/* These give 0 or false for a value of another type. */
uint64_t fields_count(moonq_value number);
int64_t fields_time_ns(moonq_value string);
bool fields_boolean(moonq_value boolean);

#endif
