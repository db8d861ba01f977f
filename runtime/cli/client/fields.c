#include "cli/client/fields.h"

#include "base/calendar.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct json_iter fields_open(moonq_value value, char opener) {
    struct json_iter items;
    return value.size > 0 && json_iter_open(&items, value, opener) ? items : (struct json_iter){.is_over = true};
}

bool fields_equal(moonq_value one, moonq_value other) {
    return one.size == other.size && memcmp(one.data, other.data, one.size) == 0;
}

static const char *skip_key(const char *next, const char *end) {
    for (next++; next < end && *next != '"'; next++) {
        next += *next == '\\' && next + 1 < end;
    }
    return next < end ? next + 1 : end;
}

bool fields_next(struct json_iter *members, moonq_value *key, moonq_value *value) {
    moonq_value member;
    if (!json_iter_next(members, &member) || member.size == 0) {
        return false;
    }
    const char *start = member.data;
    const char *end = start + member.size;
    const char *next = skip_key(start, end);
    *key = (moonq_value){MOONQ_JSON, start, (size_t)(next - start)};
    while (next < end && (*next == ':' || isspace((unsigned char)*next))) {
        next++;
    }
    while (next < end && isspace((unsigned char)end[-1])) {
        end--;
    }
    *value = (moonq_value){MOONQ_JSON, next, (size_t)(end - next)};
    value->size = fields_equal(*value, moonq_json("null")) ? 0 : value->size;
    return true;
}

bool fields_key_is(moonq_value key, const char *name) {
    return key.size == strlen(name) + 2 && memcmp((const char *)key.data + 1, name, key.size - 2) == 0;
}

moonq_value fields_get(moonq_value object, const char *name) {
    struct json_iter members = fields_open(object, '{');
    moonq_value key;
    for (moonq_value value; fields_next(&members, &key, &value);) {
        if (fields_key_is(key, name)) {
            return value;
        }
    }
    return moonq_json("");
}

char *fields_text(moonq_value string) {
    char *text = NULL;
    if (string.size > 0) {
        moonq_convert(string, MOONQ_BYTES, &text, NULL, NULL);
    }
    return text;
}

char *fields_copy_text(moonq_value string, char *text, size_t size) {
    char *whole = fields_text(string);
    snprintf(text, size, "%s", whole ? whole : "");
    free(whole);
    return text;
}

uint64_t fields_count(moonq_value number) {
    return number.size > 0 ? strtoull(number.data, NULL, 10) : 0;
}

/* moonq_parse_time would refuse the years after 2199, which a schedule's ticks can reach. */
int64_t fields_time_ns(moonq_value string) {
    struct tm parts = {0};
    const char *rest = string.size > 0 ? strptime(string.data, "\"%Y-%m-%dT%H:%M:%S", &parts) : NULL;
    int64_t days = calendar_day_of_date((struct date){parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday});
    int64_t seconds = rest ? ((days * 24 + parts.tm_hour) * 60 + parts.tm_min) * 60 + parts.tm_sec : -1;
    if (seconds < 0 || seconds >= MOONQ_FOREVER / MOONQ_SECOND) {
        return 0;
    }
    int64_t time_ns = seconds * MOONQ_SECOND;
    rest += *rest == '.';
    for (int64_t unit_ns = MOONQ_SECOND / 10; isdigit((unsigned char)*rest); unit_ns /= 10) {
        time_ns += (*rest++ - '0') * unit_ns;
    }
    return time_ns;
}

bool fields_boolean(moonq_value boolean) {
    return fields_equal(boolean, moonq_json("true"));
}
