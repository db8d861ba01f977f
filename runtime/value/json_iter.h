/* Taking a JSON array or object apart without reading what is in it, so that each part keeps its exact text. The parts
 * are not checked. */
#ifndef MOONQ_VALUE_JSON_ITER_H
#define MOONQ_VALUE_JSON_ITER_H

#include "moonq.h"

struct items {
    const char *next;
    const char *end;
    char closer;
    bool is_over;
    bool is_broken; /* it has ended early, wrongly, or before other text */
};

/* `opener` is [ or {. Returns false if the text begins with anything else. */
bool items_open(struct items *items, moonq_value text, char opener);
/* Gives an array's next item, or an object's next `"key": value`. Returns false at the end. */
bool items_next(struct items *items, moonq_value *item);

#endif
