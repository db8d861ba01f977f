#include "value/json_iter.h"

#include <string.h>

static const char *skip_space(const char *next, const char *end) {
    while (next < end && *next != '\0' && strchr(" \t\r\n", *next)) {
        next++;
    }
    return next;
}

/* `last` is where the closer should be. */
static void finish(struct items *items, const char *last) {
    items->is_over = true;
    items->is_broken = last == items->end || *last != items->closer || skip_space(last + 1, items->end) != items->end;
}

bool items_open(struct items *items, moonq_value text, char opener) {
    const char *end = (const char *)text.data + text.size;
    const char *first = skip_space(text.data, end);
    if (first == end || *first != opener) {
        return false;
    }
    *items = (struct items){skip_space(first + 1, end), end, opener == '[' ? ']' : '}'};
    if (items->next < end && *items->next == items->closer) {
        finish(items, items->next);
    }
    return true;
}

/* The first comma or closing bracket that is neither nested nor in a string, or the end. */
static const char *find_boundary(const char *next, const char *end) {
    size_t depth = 0;
    for (bool is_in_string = false; next < end; next++) {
        if (is_in_string) {
            is_in_string = *next != '"';
            next += *next == '\\' && next + 1 < end;
        } else if (depth == 0 && (*next == ',' || *next == ']' || *next == '}')) {
            break;
        } else {
            is_in_string = *next == '"';
            depth += *next == '[' || *next == '{';
            depth -= *next == ']' || *next == '}';
        }
    }
    return next;
}

bool items_next(struct items *items, moonq_value *item) {
    if (items->is_over) {
        return false;
    }
    const char *boundary = find_boundary(items->next, items->end);
    *item = (moonq_value){MOONQ_JSON, items->next, (size_t)(boundary - items->next)};
    if (boundary < items->end && *boundary == ',') {
        items->next = skip_space(boundary + 1, items->end);
    } else {
        finish(items, boundary);
    }
    return true;
}
