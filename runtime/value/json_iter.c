#include "value/json_iter.h"

#include <string.h>

static const char *skip_space(const char *next, const char *end) {
    while (next < end && *next != '\0' && strchr(" \t\r\n", *next)) {
        next++;
    }
    return next;
}

/* `last` is where the closer should be. */
static void finish(struct json_iter *iter, const char *last) {
    iter->is_over = true;
    iter->is_broken = last == iter->end || *last != iter->closer || skip_space(last + 1, iter->end) != iter->end;
}

bool json_iter_open(struct json_iter *iter, moonq_value text, char opener) {
    const char *end = (const char *)text.data + text.size;
    const char *first = skip_space(text.data, end);
    if (first == end || *first != opener) {
        return false;
    }
    *iter = (struct json_iter){skip_space(first + 1, end), end, opener == '[' ? ']' : '}'};
    if (iter->next < end && *iter->next == iter->closer) {
        finish(iter, iter->next);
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

bool json_iter_next(struct json_iter *iter, moonq_value *item) {
    if (iter->is_over) {
        return false;
    }
    const char *boundary = find_boundary(iter->next, iter->end);
    *item = (moonq_value){MOONQ_JSON, iter->next, (size_t)(boundary - iter->next)};
    if (boundary < iter->end && *boundary == ',') {
        iter->next = skip_space(boundary + 1, iter->end);
    } else {
        finish(iter, boundary);
    }
    return true;
}
