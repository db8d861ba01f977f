#include "base/tzif.h"

#include "base/calendar.h"

#include <stdlib.h>

enum { HEADER_SIZE = 44, VERSION_POSITION = 4, COUNTS_POSITION = 20, TYPE_SIZE = 6, LONGEST_RULE = 255 };

/* In the order of the header. */
enum count { UT_FLAGS, STANDARD_FLAGS, LEAP_SECONDS, TRANSITIONS, TYPES, ABBREVIATION_BYTES, COUNT_COUNT };

static int64_t read_signed(const unsigned char *bytes, size_t size) {
    uint64_t value = bytes[0] & 0x80 ? UINT64_MAX : 0;
    for (size_t i = 0; i < size; i++) {
        value = value << 8 | bytes[i];
    }
    return (int64_t)value;
}

static int64_t transition_time(const struct tzif *tzif, size_t transition) {
    return read_signed(tzif->times + transition * tzif->time_size, tzif->time_size);
}

static int64_t type_offset(const struct tzif *tzif, size_t type) {
    return read_signed(tzif->types + type * TYPE_SIZE, 4);
}

static bool is_consistent(const struct tzif *tzif, uint64_t type_count) {
    for (size_t i = 0; i < tzif->transition_count; i++) {
        if (tzif->type_indexes[i] >= type_count || (i > 0 && transition_time(tzif, i) < transition_time(tzif, i - 1))) {
            return false;
        }
    }
    for (size_t i = 0; i < type_count; i++) {
        if (llabs(type_offset(tzif, i)) > 26 * (int64_t)SECONDS_PER_HOUR) {
            return false;
        }
    }
    return type_count > 0;
}

/* Reads a header and its data, and moves `rest` past them. */
static bool read_block(struct slice *rest, size_t time_size, struct tzif *tzif) {
    const unsigned char *header = (const unsigned char *)rest->data;
    if (rest->size < HEADER_SIZE || memcmp(header, "TZif", 4) != 0) {
        return false;
    }
    uint64_t counts[COUNT_COUNT];
    for (size_t i = 0; i < COUNT_COUNT; i++) {
        counts[i] = (uint32_t)read_signed(header + COUNTS_POSITION + i * 4, 4);
    }
    uint64_t size = HEADER_SIZE + counts[TRANSITIONS] * (time_size + 1) + counts[TYPES] * TYPE_SIZE +
                    counts[ABBREVIATION_BYTES] + counts[LEAP_SECONDS] * (time_size + 4) + counts[STANDARD_FLAGS] +
                    counts[UT_FLAGS];
    if (size > rest->size) {
        return false;
    }
    *tzif = (struct tzif){.transition_count = (size_t)counts[TRANSITIONS], .time_size = time_size};
    tzif->times = header + HEADER_SIZE;
    tzif->type_indexes = tzif->times + tzif->transition_count * time_size;
    tzif->types = tzif->type_indexes + tzif->transition_count;
    tzif->counts_leap_seconds = counts[LEAP_SECONDS] > 0;
    *rest = (struct slice){rest->data + size, rest->size - (size_t)size};
    return is_consistent(tzif, counts[TYPES]);
}

/* The rule stands between two newlines, and may be empty. */
static bool read_footer(struct slice rest, struct tzif *tzif) {
    const char *end = rest.size > 0 && rest.data[0] == '\n' ? memchr(rest.data + 1, '\n', rest.size - 1) : NULL;
    size_t length = end ? (size_t)(end - rest.data) - 1 : 0;
    if (!end || length > LONGEST_RULE) {
        return false;
    }
    char text[LONGEST_RULE + 1] = "";
    memcpy(text, rest.data + 1, length);
    tzif->has_rule = length > 0;
    return !tzif->has_rule || tz_rule_parse(text, &tzif->rule);
}

/* Version 1 has 32-bit times. Later versions follow those with the same in 64 bits, and a footer. */
bool tzif_parse(struct slice file, struct tzif *tzif) {
    struct slice rest = file;
    if (!read_block(&rest, 4, tzif)) {
        return false;
    }
    return file.data[VERSION_POSITION] == '\0' || (read_block(&rest, 8, tzif) && read_footer(rest, tzif));
}

static size_t count_transitions_up_to(const struct tzif *tzif, int64_t seconds) {
    size_t low = 0;
    size_t high = tzif->transition_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (transition_time(tzif, middle) <= seconds) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

int64_t tzif_offset(const struct tzif *tzif, int64_t seconds) {
    size_t passed = count_transitions_up_to(tzif, seconds);
    if (passed == tzif->transition_count && tzif->has_rule) {
        return tz_rule_offset(&tzif->rule, seconds);
    }
    return type_offset(tzif, passed == 0 ? 0 : tzif->type_indexes[passed - 1]);
}
