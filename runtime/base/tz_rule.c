#include "base/tz_rule.h"

#include "base/calendar.h"
#include "base/text.h"

enum { MOST_OFFSET_HOURS = 24, MOST_CHANGE_HOURS = 167, LAST_WEEK = 5, JULIAN_FIRST_OF_MARCH = 60 };

/* ---- Reading ---- */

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

/* ---- Applying ---- */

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
