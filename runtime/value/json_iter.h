/* Iterates over a JSON array or object without parsing its items, so that each keeps its exact text. The items
 * are not checked. */
#ifndef MOONQ_VALUE_JSON_ITER_H
#define MOONQ_VALUE_JSON_ITER_H

#include "moonq.h"

struct json_iter {
    const char *next;
    const char *end;
    char closer;
    bool is_over;
    bool is_broken; /* it has ended early, wrongly, or before other text */
};

/* `opener` is [ or {. Returns false if the text begins with anything else. */
bool json_iter_open(struct json_iter *iter, moonq_value text, char opener);
/* Gives an array's next item, or an object's next `"key": value`. Returns false at the end. */
bool json_iter_next(struct json_iter *iter, moonq_value *item);

#endif
