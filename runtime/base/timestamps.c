/* Points in time, as text. */
#include "base/calendar.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"

#include <math.h>
#include <stdio.h>

static const char NOT_A_TIME[] = "is not a time; write it like 2030-01-31T09:00:00Z";
static const char OUT_OF_RANGE[] = "is outside the years 1970 to 2199";
static const int64_t END_OF_2199 = 7258118400;

/* These move `*text` past what they read, and return NULL or what is wrong. */

static bool take_date_separator(const char **text) {
    return text_take(text, "-") || text_take(text, "/") || text_take(text, ".");
}

/* "2030-01-31", "2030/1/31" or "20300131". */
static const char *read_date(const char **text, int64_t *day) {
    const char *start = *text;
    struct date date = {.year = text_take_number(text, 4)};
    bool is_year_first = *text - start == 4;
    bool has_separators = take_date_separator(text);
    date.month = text_take_number(text, 2);
    if (has_separators != take_date_separator(text)) {
        return NOT_A_TIME;
    }
    date.day = text_take_number(text, 2);
    if (date.year < 0 || date.month < 0 || date.day < 0 || text_is_digit(**text) || !is_year_first) {
        bool is_other_order = has_separators && !is_year_first && date.day >= 0;
        return is_other_order ? "does not begin with its year, so it is ambiguous; write it like 2030-01-31T09:00:00Z"
                              : NOT_A_TIME;
    }
    if (date.month < 1 || date.month > 12 || date.day < 1 || date.day > calendar_days_in_month(date.year, date.month)) {
        return "is not a time: there is no such date";
    }
    *day = calendar_day_of_date(date);
    return NULL;
}

/* Digits past the ninth are dropped, because rounding could carry into the next second. */
static const char *read_fraction(const char **text, int64_t *fraction_ns) {
    const char *start = *text;
    for (int64_t scale = MOONQ_SECOND / 10; text_is_digit(**text); (*text)++) {
        *fraction_ns += (**text - '0') * scale;
        scale /= 10;
    }
    return *text > start ? NULL : NOT_A_TIME;
}

/* "T09:00:00.25", " 9:00" or "T090000". A leap second counts as the first of the next minute. */
static const char *read_time_of_day(const char **text, int *seconds, int64_t *fraction_ns) {
    text_skip_blanks(text);
    text_take(text, "T");
    int hour = text_take_number(text, 2);
    if (hour < 0) {
        return "has no time of day; write it like 2030-01-31T09:00:00Z";
    }
    bool has_colons = text_take(text, ":");
    int minute = text_take_number(text, 2);
    bool has_seconds = has_colons ? text_take(text, ":") : text_is_digit(**text);
    int second = has_seconds ? text_take_number(text, 2) : 0;
    if (hour > 23 || minute < 0 || minute > 59 || second < 0 || second > 60) {
        return NOT_A_TIME;
    }
    *seconds = hour * SECONDS_PER_HOUR + minute * SECONDS_PER_MINUTE + second;
    bool has_fraction = has_seconds && (text_take(text, ".") || text_take(text, ","));
    return has_fraction ? read_fraction(text, fraction_ns) : NULL;
}

/* "+02:00", "+0200" or "+2". */
static const char *read_offset(const char **text, int *offset) {
    int sign = **text == '-' ? -1 : 1;
    const char *start = ++*text;
    int hours = text_take_number(text, 2);
    bool has_colon = text_take(text, ":");
    int minutes = has_colon || text_is_digit(**text) ? text_take_number(text, 2) : 0;
    bool has_three_digits = !has_colon && *text - start == 3;
    *offset = sign * (hours * SECONDS_PER_HOUR + minutes * SECONDS_PER_MINUTE);
    return hours < 0 || hours > 23 || minutes < 0 || minutes > 59 || has_three_digits ? NOT_A_TIME : NULL;
}

static bool take_utc(const char **text) {
    bool is_there = text_take(text, "UTC") || text_take(text, "GMT") || text_take(text, "Z");
    text_skip_blanks(text);
    return is_there;
}

static const char *explain_missing_zone(const char *text) {
    if (*text == '\0') {
        return "has no time zone, so it is ambiguous; end it with Z, UTC or an offset such as +02:00";
    }
    if (text_is_digit(*text)) {
        return "has an offset without a sign; write it like +02:00, and in a URL write the + as %2B";
    }
    struct slice word = text_take_letters(&text);
    if (text_equals_ignoring_case(word, "AM") || text_equals_ignoring_case(word, "PM")) {
        return "uses AM or PM; give the hour from 0 to 23, as in 2030-01-31T21:00:00Z";
    }
    return word.size > 0 ? "ends in the name of a zone; end it with Z, UTC or an offset such as +02:00" : NOT_A_TIME;
}

/* "Z", "UTC", "+02:00", "GMT+0200" or "+0000 UTC", and nothing after it. */
static const char *read_zone(const char *text, int *offset) {
    const char *start = text;
    text_skip_blanks(&text);
    bool has_name = take_utc(&text);
    if (*text != '+' && *text != '-') {
        if (has_name && *text == '\0') {
            return NULL;
        }
        return has_name || text_is_digit(*start) ? NOT_A_TIME : explain_missing_zone(text);
    }
    const char *problem = read_offset(&text, offset);
    text_skip_blanks(&text);
    if (*offset == 0) {
        take_utc(&text);
    }
    return *text == '\0' ? problem : NOT_A_TIME;
}

const char *timestamp_parse(const char *text, int64_t *wall_ns) {
    int64_t day = 0;
    int second_of_day = 0;
    int64_t fraction_ns = 0;
    int offset = 0;
    text_skip_blanks(&text);
    const char *problem = read_date(&text, &day);
    if (!problem) {
        problem = read_time_of_day(&text, &second_of_day, &fraction_ns);
    }
    if (!problem) {
        problem = read_zone(text, &offset);
    }
    if (problem) {
        return problem;
    }
    int64_t seconds = day * SECONDS_PER_DAY + second_of_day - offset;
    if (seconds < 0 || seconds >= END_OF_2199) {
        return OUT_OF_RANGE;
    }
    *wall_ns = seconds * MOONQ_SECOND + fraction_ns;
    return NULL;
}

const char *timestamp_from_seconds(double seconds, int64_t *wall_ns) {
    if (!(seconds >= 0 && seconds < (double)END_OF_2199)) {
        return OUT_OF_RANGE;
    }
    *wall_ns = llroundl(ceill((long double)seconds * MOONQ_SECOND));
    return NULL;
}

struct unit_text timestamp_format(int64_t wall_ns) {
    struct timespec time = time_to_timespec(wall_ns);
    int64_t day = calendar_day_of_time(time.tv_sec);
    struct date date = calendar_date_of_day(day);
    unsigned second = (unsigned)(time.tv_sec - day * SECONDS_PER_DAY);
    struct unit_text result;
    snprintf(result.text, sizeof result.text, "%04d-%02d-%02dT%02u:%02u:%02u.%06dZ", date.year, date.month, date.day,
             second / SECONDS_PER_HOUR, second % SECONDS_PER_HOUR / SECONDS_PER_MINUTE, second % SECONDS_PER_MINUTE,
             (int)(time.tv_nsec / 1000));
    return result;
}
