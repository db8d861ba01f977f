/* Time zones and the calendar, beside the C library's reading of the same. */
#include "base/calendar.h"
#include "base/time_zone.h"
#include "base/tzif.h"
#include "check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define ZONE_SOURCE "/usr/share/zoneinfo/tzdata.zi"

static int64_t noon_of(int year, int month, int day) {
    return calendar_day_of_date((struct date){year, month, day}) * SECONDS_PER_DAY + 12 * (int64_t)SECONDS_PER_HOUR;
}

TEST(the_calendar_agrees_with_the_c_library) {
    for (int64_t day = -1000; day < 120000; day++) {
        struct tm expected;
        gmtime_r(&(time_t){day * SECONDS_PER_DAY}, &expected);
        struct date date = calendar_date_of_day(day);
        CHECK(date.year == expected.tm_year + 1900 && date.month == expected.tm_mon + 1);
        CHECK_EQUAL(expected.tm_mday, date.day);
        CHECK_EQUAL(expected.tm_wday, calendar_weekday(day));
        CHECK_EQUAL(day, calendar_day_of_date(date));
    }
}

static void expect_same_offset(const struct time_zone *zone, int64_t moment) {
    struct tm expected;
    CHECK(localtime_r(&(time_t){moment}, &expected));
    if (time_zone_offset(zone, moment) != expected.tm_gmtoff) {
        check_fail(__FILE__, __LINE__, "%s at %" PRId64 " is %" PRId64 " seconds ahead, not %ld", time_zone_name(zone),
                   moment, time_zone_offset(zone, moment), expected.tm_gmtoff);
    }
}

static void expect_same_change(const struct time_zone *zone, int64_t before, int64_t after) {
    int64_t offset = time_zone_offset(zone, before);
    while (after - before > 1) {
        int64_t middle = before + (after - before) / 2;
        *(time_zone_offset(zone, middle) == offset ? &before : &after) = middle;
    }
    expect_same_offset(zone, before);
    expect_same_offset(zone, after);
}

static void expect_same_year(const struct time_zone *zone, int year) {
    for (int month = 1; month < 12; month += 2) {
        int64_t start = noon_of(year, month, 1);
        int64_t end = noon_of(year, month, 63);
        expect_same_offset(zone, start);
        if (time_zone_offset(zone, start) != time_zone_offset(zone, end)) {
            expect_same_change(zone, start, end);
        }
    }
}

/* From 2040 on a zone only repeats its rule, so a few of those years stand for the rest. */
static void expect_same_zone(const char *name) {
    struct time_zone *zone;
    CHECK_OK(time_zone_open(name, &zone, &failure));
    char setting[128];
    snprintf(setting, sizeof setting, ":%s", name);
    CHECK(setenv("TZ", setting, true) == 0);
    tzset();
    for (int year = 1970; year <= 2199; year += year < 2040 ? 1 : 53) {
        expect_same_year(zone, year);
    }
    expect_same_year(zone, 2100);
    time_zone_close(zone);
}

static void expect_same_zones(const char *form) {
    char command[128];
    snprintf(command, sizeof command, "PATH=$PATH:/usr/sbin zic -b %s -d \"$SCRATCH\" " ZONE_SOURCE, form);
    CHECK(system(command) == 0);
    const char *folder = getenv("SCRATCH");
    CHECK(folder && setenv("TZDIR", folder, true) == 0);
    FILE *source = fopen(ZONE_SOURCE, "re");
    CHECK(source);
    int count = 0;
    for (char line[256], name[64]; fgets(line, sizeof line, source);) {
        if (sscanf(line, "Z %63s", name) == 1) {
            expect_same_zone(name);
            count++;
        }
    }
    fclose(source);
    CHECK(count > 300);
}

TEST(every_slim_zone_agrees_with_the_c_library) {
    expect_same_zones("slim");
}

TEST(every_fat_zone_agrees_with_the_c_library) {
    expect_same_zones("fat");
}

static int offset_by_rule(const char *text, int64_t moment) {
    struct tz_rule rule;
    CHECK(tz_rule_parse(text, &rule));
    return tz_rule_offset(&rule, moment);
}

TEST(a_rule_may_count_days_with_or_without_the_leap_day) {
    CHECK_EQUAL(0, offset_by_rule("AAA0BBB,J60,J300", noon_of(2028, 2, 29)));
    CHECK_EQUAL(3600, offset_by_rule("AAA0BBB,J60,J300", noon_of(2028, 3, 1)));
    CHECK_EQUAL(0, offset_by_rule("AAA0BBB,59,300", noon_of(2028, 2, 28)));
    CHECK_EQUAL(3600, offset_by_rule("AAA0BBB,59,300", noon_of(2028, 2, 29)));
}

TEST(a_rule_may_keep_daylight_time_all_year) {
    for (int64_t moment = noon_of(2027, 12, 30); moment < noon_of(2028, 1, 2); moment += 900) {
        CHECK_EQUAL(-4 * 3600, offset_by_rule("EST5EDT,0/0,J365/25", moment));
    }
}

TEST(a_zone_file_that_is_cut_short_is_refused_and_a_damaged_one_is_read_safely) {
    struct buffer file = {0};
    struct tzif tzif;
    CHECK_OK(buffer_read_file(&file, "/usr/share/zoneinfo/Europe/Dublin", 1 << 20, &failure));
    char *bytes = malloc(file.size);
    CHECK(bytes);
    for (size_t position = 0; position < file.size; position++) {
        memcpy(bytes, file.data, file.size);
        CHECK(!tzif_parse((struct slice){bytes, position}, &tzif));
        bytes[position] = (char)(bytes[position] ^ (1 << position % 8));
        if (tzif_parse((struct slice){bytes, file.size}, &tzif)) {
            CHECK(llabs(tzif_offset(&tzif, 0)) <= 26 * (int64_t)SECONDS_PER_HOUR);
            CHECK(llabs(tzif_offset(&tzif, noon_of(2100, 1, 1))) <= 26 * (int64_t)SECONDS_PER_HOUR);
        }
    }
    free(bytes);
    buffer_free(&file);
}
