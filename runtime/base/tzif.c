#include "base/tzif.h"

#include "base/calendar.h"
#include "base/text.h"

#include <stdlib.h>

enum { MOST_OFFSET_HOURS = 24, MOST_CHANGE_HOURS = 167, LAST_WEEK = 5, JULIAN_FIRST_OF_MARCH = 60 };

/* ---- Reading the yearly rule ---- */

static bool read_number(const char **text, int least, int most, int *number) {
    *number = text_take_number(text, 3);
    return *number >= least && *number <= most;
}

/* Letters, or anything between angle brackets, as in "<+03>". */
static bool skip_abbreviation(const char **text) {
    if (!text_take(text, "<")) {
        return text_take_letters(text).size > 0;
    }
    *text += strcspn(*text, ">");
    return text_take(text, ">");
}

/* A sign, hours, and optional minutes and seconds. */
static bool read_time(const char **text, int most_hours, int *total_seconds) {
    int hours = 0;
    int minutes = 0;
    int seconds = 0;
    bool is_negative = !text_take(text, "+") && text_take(text, "-");
    bool is_valid = read_number(text, 0, most_hours, &hours) &&
                    (!text_take(text, ":") || read_number(text, 0, 59, &minutes)) &&
                    (!text_take(text, ":") || read_number(text, 0, 59, &seconds));
    *total_seconds = (hours * SECONDS_PER_HOUR + minutes * SECONDS_PER_MINUTE + seconds) * (is_negative ? -1 : 1);
    return is_valid;
}

/* POSIX writes how far a zone is behind UTC. */
static bool read_offset(const char **text, int *offset) {
    bool is_valid = read_time(text, MOST_OFFSET_HOURS, offset);
    *offset = -*offset;
    return is_valid;
}

static bool read_day(const char **text, struct yearly_change *change) {
    if (text_take(text, "M")) {
        change->form = CHANGE_ON_WEEKDAY;
        return read_number(text, 1, 12, &change->month) && text_take(text, ".") &&
               read_number(text, 1, LAST_WEEK, &change->week) && text_take(text, ".") &&
               read_number(text, 0, DAYS_PER_WEEK - 1, &change->day);
    }
    bool is_julian = text_take(text, "J");
    change->form = is_julian ? CHANGE_ON_JULIAN_DAY : CHANGE_ON_DAY_OF_YEAR;
    return read_number(text, is_julian ? 1 : 0, 365, &change->day);
}

static bool read_change(const char **text, struct yearly_change *change) {
    change->seconds = 2 * SECONDS_PER_HOUR;
    return text_take(text, ",") && read_day(text, change) &&
           (!text_take(text, "/") || read_time(text, MOST_CHANGE_HOURS, &change->seconds));
}

bool tz_rule_parse(const char *text, struct tz_rule *rule) {
    *rule = (struct tz_rule){0};
    if (!skip_abbreviation(&text) || !read_offset(&text, &rule->standard_offset)) {
        return false;
    }
    if (*text == '\0') {
        rule->daylight_offset = rule->standard_offset;
        return true;
    }
    rule->daylight_offset = rule->standard_offset + SECONDS_PER_HOUR;
    return skip_abbreviation(&text) && (*text == ',' || read_offset(&text, &rule->daylight_offset)) &&
           read_change(&text, &rule->start) && read_change(&text, &rule->end) && *text == '\0';
}

/* ---- Applying the yearly rule ---- */

static int64_t day_of_change(const struct yearly_change *change, int year) {
    if (change->form == CHANGE_ON_DAY_OF_YEAR) {
        return calendar_day_of_date((struct date){year, 1, change->day + 1});
    }
    if (change->form == CHANGE_ON_JULIAN_DAY) {
        struct date from_january = {year, 1, change->day};
        struct date from_march = {year, 3, change->day - JULIAN_FIRST_OF_MARCH + 1};
        return calendar_day_of_date(change->day < JULIAN_FIRST_OF_MARCH ? from_january : from_march);
    }
    int64_t first_day = calendar_day_of_date((struct date){year, change->month, 1});
    int days = (change->day - calendar_weekday(first_day) + DAYS_PER_WEEK) % DAYS_PER_WEEK;
    days += (change->week - 1) * DAYS_PER_WEEK;
    return first_day + (days < calendar_days_in_month(year, change->month) ? days : days - DAYS_PER_WEEK);
}

/* A change can fall days outside its own year, so the neighbouring years are asked too. */
static int64_t latest_change(const struct yearly_change *change, int offset_before, int64_t seconds) {
    for (int year = calendar_date_of_day(calendar_day_of_time(seconds)).year + 1;; year--) {
        int64_t moment = day_of_change(change, year) * SECONDS_PER_DAY + change->seconds - offset_before;
        if (moment <= seconds) {
            return moment;
        }
    }
}

/* Daylight time that lasts all year is written as ending at the moment when it starts again. */
int tz_rule_offset(const struct tz_rule *rule, int64_t seconds) {
    if (rule->daylight_offset == rule->standard_offset) {
        return rule->standard_offset;
    }
    int64_t start = latest_change(&rule->start, rule->standard_offset, seconds);
    int64_t end = latest_change(&rule->end, rule->daylight_offset, seconds);
    return start >= end ? rule->daylight_offset : rule->standard_offset;
}

/* ---- The file ---- */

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
