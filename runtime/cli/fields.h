/* Reading the members of a JSON record in place. A parser would refuse or alter some payloads, such as those with an
 * integer above 2^63. Each value lies within text that ends in a NUL, and what is absent or null has no bytes. */
#ifndef MOONQ_CLI_FIELDS_H
#define MOONQ_CLI_FIELDS_H

#include "value/json_iter.h"

/* Anything but an array, for '[', or an object, for '{', has no items. */
struct items fields_open(moonq_value value, char opener);
/* Gives an object's next member. The key keeps its quotes. */
bool fields_next(struct items *members, moonq_value *key, moonq_value *value);
bool fields_key_is(moonq_value key, const char *name);

moonq_value fields_get(moonq_value object, const char *name);

/* The bytes of a string, for free(). NULL if it is none. */
char *fields_text(moonq_value string);
/* Likewise, but cut to fit, and empty if it is none. Returns `text`. */
char *fields_copy_text(moonq_value string, char *text, size_t size);
/* These give 0 or false for anything else. */
uint64_t fields_count(moonq_value number);
int64_t fields_time_ns(moonq_value string);
bool fields_truth(moonq_value boolean);

#endif
