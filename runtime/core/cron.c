#include "core/cron.h"

#include "base/calendar.h"
#include "base/text.h"

/* The 29th of February falls on each weekday at least once in 40 years. */
enum { MINUTE = 60, HOUR = 3600, DAY = 86400, DAYS_SEARCHED = 41 * 366, SUNDAY_AGAIN = 7, NONE = -1 };

enum { SHORTEST_NAME = 3, MOST_DIGITS = 9 };

/* ---- Reading ---- */

static const char *const MONTHS[] = {"january", "february", "march",     "april",   "may",      "june",
                                     "july",    "august",   "september", "october", "november", "december"};
static const char *const WEEKDAYS[] = {"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"};

static const struct range {
    const char *name;
    int least;
    int most;
    int cycle;                /* how many different values there are */
    const char *const *names; /* of each of those, or NULL */
} RANGES[CRON_FIELD_COUNT] = {
    {"minute", 0, 59, 60},
    {"hour", 0, 23, 24},
    {"day of the month", 1, 31, 31},
    {"month", 1, 12, 12, MONTHS},
    {"day of the week", 0, SUNDAY_AGAIN, DAYS_PER_WEEK, WEEKDAYS},
};

static const char *const SHORTHANDS[][2] = {
    {"@yearly", "0 0 1 1 *"}, {"@annually", "0 0 1 1 *"}, {"@monthly", "0 0 1 * *"}, {"@weekly", "0 0 * * 0"},
    {"@daily", "0 0 * * *"},  {"@midnight", "0 0 * * *"}, {"@hourly", "0 * * * *"},
};

/* How expressions of other schedulers begin, and what takes their place. */
static const char *const FOREIGN_STARTS[][2] = {
    {"@every", "for a period, use the key every"},
    {"every", "for a period, use the key every"},
    {"@reboot", "for work at start-up, use on_start in a script"},
    {"TZ=", "give the time zone with the key zone"},
    {"CRON_TZ=", "give the time zone with the key zone"},
};

/* These move `*text` past what they read, and give NONE for what is not there. */

/* A name may be cut short, as in "tue", "tues" or "sept". */
static int read_value(const char **text, const struct range *range) {
    struct slice word = text_take_letters(text);
    for (int i = 0; range->names && word.size >= SHORTEST_NAME && i < range->cycle; i++) {
        if (text_starts_ignoring_case(slice_of(range->names[i]), word)) {
            return range->least + i;
        }
    }
    int value = word.size > 0 ? NONE : text_take_number(text, MOST_DIGITS);
    return value >= range->least && value <= range->most ? value : NONE;
}

/* No field begins or ends with a separator, so blanks may stand around one. */
static bool take_separator(const char **text, const char *separator) {
    const char *next = *text;
    text_skip_blanks(&next);
    if (!text_take(&next, separator)) {
        return false;
    }
    text_skip_blanks(&next);
    *text = next;
    return true;
}

static bool is_wildcard(char character) {
    return character == '*' || character == '?';
}

/* A range that falls, such as 22-2, goes on from the start of the field, and so does its step. */
static uint64_t bits_of(int first, int last, int step, const struct range *range) {
    uint64_t bits = 0;
    int end = last < first ? last + range->cycle : last;
    for (int value = first; value <= end; value += step) {
        bits |= UINT64_C(1) << (value > range->most ? value - range->cycle : value);
    }
    return bits;
}

/* Returns the bits of one item of a list, or 0 if it is bad. A step that is too long sets `*advice`. */
static uint64_t read_item(const char **text, const struct range *range, const char **advice) {
    bool is_all = text_take(text, "*") || text_take(text, "?");
    int first = is_all ? range->least : read_value(text, range);
    bool is_range = !is_all && take_separator(text, "-");
    int last = is_range ? read_value(text, range) : range->most;
    bool has_step = take_separator(text, "/");
    int step = has_step ? text_take_number(text, MOST_DIGITS) : 1;
    if (step > range->most + 1) {
        *advice = "a step cannot be longer than its field; for a longer period, use the key every";
        return 0;
    }
    if (first == NONE || last == NONE || step <= 0) {
        return 0;
    }
    return bits_of(first, is_all || is_range || has_step ? last : first, step, range);
}

/* As in Quartz's "L", "15W" and "fri#2", and Jenkins's "H". */
static bool uses_extension(struct slice field) {
    for (const char *text = field.data; text < field.data + field.size; text++) {
        bool starts_word = text == field.data || !text_is_letter(text[-1]);
        bool is_lone_letter = starts_word && (!text_is_letter(text[1]) || text[1] == 'W');
        if (*text == '#' || (is_lone_letter && strchr("LWH", *text))) {
            return true;
        }
    }
    return false;
}

static moonq_code read_field(struct slice field, const struct range *range, uint64_t *values, moonq_error *error) {
    const char *text = field.data;
    const char *advice = uses_extension(field) ? "moonq's cron has no L, W, # or H" : NULL;
    uint64_t bits;
    *values = 0;
    do {
        bits = read_item(&text, range, &advice);
        *values |= bits;
    } while (bits != 0 && take_separator(&text, ","));
    if (bits != 0 && text == field.data + field.size) {
        return MOONQ_OK;
    }
    if (advice) {
        return error_set(error, MOONQ_INVALID, "has a bad %s, %s; %s", range->name, text_quote(field).text, advice);
    }
    return error_set(error, MOONQ_INVALID,
                     "has a bad %s, %s; give *, values from %d to %d%s, ranges, or steps such as */2", range->name,
                     text_quote(field).text, range->least, range->most, range->names ? " or their English names" : "");
}

static struct slice take_field(const char **text) {
    const char *start = *text;
    while (**text) {
        if (take_separator(text, ",") || take_separator(text, "-") || take_separator(text, "/")) {
            continue;
        }
        if (strchr(BLANKS, **text)) {
            break;
        }
        (*text)++;
    }
    return (struct slice){start, (size_t)(*text - start)};
}

/* Returns the number of fields in `text`, which may be more than `fields` holds. */
static size_t split(const char *text, struct slice fields[CRON_FIELD_COUNT]) {
    size_t count = 0;
    for (text_skip_blanks(&text); *text; text_skip_blanks(&text)) {
        fields[count < CRON_FIELD_COUNT ? count : 0] = take_field(&text);
        count++;
    }
    return count;
}

static const char *expand_shorthand(const char *text) {
    for (size_t i = 0; i < sizeof SHORTHANDS / sizeof *SHORTHANDS; i++) {
        const char *rest = text;
        if (take_separator(&rest, SHORTHANDS[i][0]) && *rest == '\0') {
            return SHORTHANDS[i][1];
        }
    }
    return text;
}

static const char *find_foreign_start(const char *text) {
    for (size_t i = 0; i < sizeof FOREIGN_STARTS / sizeof *FOREIGN_STARTS; i++) {
        if (take_separator(&text, FOREIGN_STARTS[i][0])) {
            return FOREIGN_STARTS[i][1];
        }
    }
    return NULL;
}

/* A sixth field is the second in some schedulers and the year in others, so it cannot be guessed. */
static moonq_code refuse_form(const char *advice, size_t field_count, moonq_error *error) {
    if (!advice && field_count > CRON_FIELD_COUNT) {
        advice = "leave out any seconds, year or command; for a period of seconds, use the key every";
    }
    return error_set(error, MOONQ_INVALID,
                     "is neither five fields (minute, hour, day, month, weekday) nor one of @hourly, @daily, "
                     "@weekly, @monthly and @yearly%s%s",
                     advice ? "; " : "", advice ? advice : "");
}

static int64_t next_local_match(const struct cron *cron, int64_t from);

moonq_code cron_parse(const char *text, struct cron *cron, moonq_error *error) {
    struct slice fields[CRON_FIELD_COUNT];
    size_t count = split(expand_shorthand(text), fields);
    const char *advice = find_foreign_start(text);
    if (count != CRON_FIELD_COUNT || advice) {
        return refuse_form(advice, count, error);
    }
    for (size_t i = 0; i < CRON_FIELD_COUNT; i++) {
        moonq_code code = read_field(fields[i], &RANGES[i], &cron->values[i], error);
        if (code) {
            return code;
        }
    }
    cron->values[CRON_WEEKDAY] |= cron->values[CRON_WEEKDAY] >> SUNDAY_AGAIN;
    cron->takes_either_day = !is_wildcard(fields[CRON_DAY].data[0]) && !is_wildcard(fields[CRON_WEEKDAY].data[0]);
    cron->follows_elapsed_time = is_wildcard(fields[CRON_HOUR].data[0]) || cron->values[CRON_HOUR] == (1U << 24) - 1;
    return next_local_match(cron, 0) == NONE ? error_set(error, MOONQ_INVALID, "can never fire: there is no such date")
                                             : MOONQ_OK;
}

/* ---- Firing ---- */

static bool has(const struct cron *cron, enum cron_field field, int64_t value) {
    return cron->values[field] >> value & 1;
}

static bool fires_on(const struct cron *cron, int64_t day) {
    struct date date = calendar_date_of_day(day);
    bool has_day = has(cron, CRON_DAY, date.day);
    bool has_weekday = has(cron, CRON_WEEKDAY, calendar_weekday(day));
    return has(cron, CRON_MONTH, date.month) &&
           (cron->takes_either_day ? has_day || has_weekday : has_day && has_weekday);
}

/* The first matching local time from `from` on, ignoring clock changes, or NONE. West of Greenwich, the first hours of
 * 1970 are negative local times. */
static int64_t next_local_match(const struct cron *cron, int64_t from) {
    int64_t first_day = calendar_day_of_time(from);
    int64_t second = (from - first_day * DAY + MINUTE - 1) / MINUTE * MINUTE;
    for (int64_t day = first_day; day < first_day + DAYS_SEARCHED; day++) {
        for (int64_t end = fires_on(cron, day) ? DAY : 0; second < end; second += MINUTE) {
            if (has(cron, CRON_HOUR, second / HOUR) && has(cron, CRON_MINUTE, second % HOUR / MINUTE)) {
                return day * DAY + second;
            }
        }
        second = 0;
    }
    return NONE;
}

/* The first moment after `from`, and up to `until`, at which the zone's offset changes, or NONE. No zone changes its
 * offset twice in a day. */
static int64_t find_change(const struct time_zone *zone, int64_t from, int64_t until) {
    int64_t offset = time_zone_offset(zone, from);
    int64_t later = from;
    while (zone && later < until && time_zone_offset(zone, later) == offset) {
        from = later;
        later = later + DAY < until ? later + DAY : until;
    }
    if (time_zone_offset(zone, later) == offset) {
        return NONE;
    }
    while (later - from > 1) {
        int64_t middle = from + (later - from) / 2;
        *(time_zone_offset(zone, middle) == offset ? &from : &later) = middle;
    }
    return later;
}

/* Whether this local time has already occurred once, before the clocks were put back. */
static bool is_repeat(const struct time_zone *zone, int64_t moment) {
    int64_t earlier_offset = time_zone_offset(zone, moment - DAY);
    int64_t put_back = earlier_offset - time_zone_offset(zone, moment);
    return put_back > 0 && time_zone_offset(zone, moment - put_back) == earlier_offset;
}

/* Searches one period of constant offset at a time. */
int64_t cron_next(const struct cron *cron, const struct time_zone *zone, int64_t after) {
    for (int64_t from = after + 1, start = after;;) {
        int64_t offset = time_zone_offset(zone, start);
        int64_t local_time = next_local_match(cron, from + offset);
        int64_t change = find_change(zone, start, local_time - offset);
        if (change == NONE && (cron->follows_elapsed_time || !is_repeat(zone, local_time - offset))) {
            return local_time - offset;
        }
        if (change != NONE && !cron->follows_elapsed_time && local_time < change + time_zone_offset(zone, change)) {
            return change;
        }
        start = change == NONE ? local_time - offset : change;
        from = change == NONE ? start + 1 : change;
    }
}
