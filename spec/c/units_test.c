/* Durations, rates, sizes and times. */
#include "base/units.h"
#include "check.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static void expect_cause(const char *text, const char *cause, const char *problem) {
    if (!problem || !strstr(problem, cause)) {
        check_fail(__FILE__, __LINE__, "%s %s, where \"%s\" was expected", text, problem ? problem : "is taken", cause);
    }
}

static int64_t duration_of(const char *text) {
    int64_t duration_ns;
    return duration_parse(text, &duration_ns) ? -1 : duration_ns;
}

TEST(reads_durations_as_people_write_them) {
    CHECK_EQUAL(MILLISECONDS(250), duration_of("250ms"));
    CHECK_EQUAL(MILLISECONDS(1500), duration_of("1.5s"));
    CHECK_EQUAL(MILLISECONDS(100), duration_of(".1s"));
    CHECK_EQUAL(SECONDS(5400), duration_of("1h30m"));
    CHECK_EQUAL(SECONDS(5400), duration_of(" 1 H 30 m "));
    CHECK_EQUAL(SECONDS(172800), duration_of("2d"));
    CHECK_EQUAL(0, duration_of("0"));
}

TEST(refuses_durations_that_are_ambiguous_or_too_long) {
    const char *const BAD[] = {"", "5", "1h30", "s", "-1s", "1.2.3s", "5 parsecs", "1e3s", "99999999999999999999d"};
    for (size_t i = 0; i < sizeof BAD / sizeof *BAD; i++) {
        CHECK_EQUAL(-1, duration_of(BAD[i]));
    }
}

TEST(reads_the_period_of_a_rate_as_a_duration_or_a_unit_alone) {
    int64_t count;
    int64_t period_ns;
    CHECK(!rate_parse("5/.5s", &count, &period_ns) && count == 5 && period_ns == MILLISECONDS(500));
    CHECK(!rate_parse("5 / Min", &count, &period_ns) && period_ns == SECONDS(60));
    CHECK(!rate_parse("5/ms", &count, &period_ns) && period_ns == MILLISECONDS(1));
    CHECK(rate_parse("5/h30m", &count, &period_ns));
}

TEST(writes_durations_and_sizes_in_their_largest_exact_unit) {
    CHECK_TEXT("1h", duration_format(SECONDS(3600)).text);
    CHECK_TEXT("1500ms", duration_format(MILLISECONDS(1500)).text);
    CHECK_TEXT("256MiB", size_format(256 << 20).text);
    CHECK_TEXT("1001B", size_format(1001).text);
}

TEST(reads_sizes_in_any_case) {
    uint64_t bytes;
    CHECK(!size_parse("256mib", &bytes) && bytes == 256 << 20);
    CHECK(!size_parse("1.5 GB", &bytes) && bytes == 1500000000);
    CHECK(!size_parse("512", &bytes) && bytes == 512);
}

TEST(reads_and_writes_rfc_3339) {
    int64_t wall_ns;
    CHECK(!timestamp_parse("2030-01-31T11:00:00.25+02:00", &wall_ns));
    CHECK_TEXT("2030-01-31T09:00:00.250000Z", timestamp_format(wall_ns).text);
    CHECK(!timestamp_parse("2199-12-31T23:59:59.999999999999999999999999Z", &wall_ns));
    CHECK_TEXT("2199-12-31T23:59:59.999999Z", timestamp_format(wall_ns).text);
    CHECK(!timestamp_parse("2028-02-29 00:00:00z", &wall_ns));
    CHECK(timestamp_parse("2030-02-30T00:00:00Z", &wall_ns));
    CHECK(strstr(timestamp_parse("2030-01-31T09:00:00", &wall_ns), "no time zone"));
}

TEST(reads_durations_in_words_and_in_iso_8601) {
    const char *const SAME[][2] = {
        {"5min", "5m"},
        {"5 Minutes", "5m"},
        {"1 hour", "1h"},
        {"2hrs", "2h"},
        {"30 secs", "30s"},
        {"1w", "7d"},
        {"2 weeks", "14d"},
        {"3 days", "3d"},
        {"250 millis", "250ms"},
        {"5\xC2\xB5s", "5us"},
        {"+5m", "5m"},
        {"\t5s\r\n", "5s"},
        {"1 hour, 2 minutes and 3 seconds", "3723s"},
        {"1H30M", "90m"},
        {"1M30S", "90s"},
        {"PT5M", "5m"},
        {"P1DT0.5S", "86400500ms"},
        {"p2w", "14d"},
    };
    for (size_t i = 0; i < COUNT(SAME); i++) {
        CHECK_TEXT(SAME[i][1], duration_format(duration_of(SAME[i][0])).text);
    }
}

TEST(says_why_a_duration_is_refused) {
    const char *const CAUSES[][2] = {
        {"1M", "minutes or months"}, {"1M2D", "minutes or months"},
        {"1mo", "length varies"},    {"2 months", "length varies"},
        {"1y", "length varies"},     {"P1M", "length varies"},
        {"1,5s", "comma"},           {"1,000ms", "comma"},
        {"1:30", "clock"},           {"1h,", "not a duration"},
        {"5mss", "not a duration"},  {"PT", "not a duration"},
        {"P1H", "not a duration"},
    };
    int64_t duration_ns;
    for (size_t i = 0; i < COUNT(CAUSES); i++) {
        expect_cause(CAUSES[i][0], CAUSES[i][1], duration_parse(CAUSES[i][0], &duration_ns));
    }
}

TEST(reads_rates_in_words_or_says_why_not) {
    int64_t count;
    int64_t period_ns;
    CHECK(!rate_parse("100 per second", &count, &period_ns) && count == 100 && period_ns == SECONDS(1));
    CHECK(!rate_parse("5 per 10 minutes", &count, &period_ns) && count == 5 && period_ns == SECONDS(600));
    CHECK(!rate_parse("7/week", &count, &period_ns) && count == 7 && period_ns == SECONDS(604800));
    const char *const CAUSES[][2] = {
        {"5/M", "minutes or months"}, {"5/month", "length varies"}, {"1,000/day", "comma"}, {"0.5/s", "whole number"},
        {"5/60", "no unit"},          {"5/0s", "not a rate"},       {"0/s", "from 1"},
    };
    for (size_t i = 0; i < COUNT(CAUSES); i++) {
        expect_cause(CAUSES[i][0], CAUSES[i][1], rate_parse(CAUSES[i][0], &count, &period_ns));
    }
}

TEST(reads_sizes_by_one_letter_in_1024s_and_in_words) {
    const char *const SAME[][2] = {
        {"512k", "512KiB"},  {"1M", "1MiB"},         {"2g", "2GiB"},        {"256Mi", "256MiB"},
        {"1TiB", "1024GiB"}, {"3 megabytes", "3MB"}, {"100 bytes", "100B"}, {"1kB\n", "1KB"},
    };
    uint64_t bytes;
    for (size_t i = 0; i < COUNT(SAME); i++) {
        CHECK(!size_parse(SAME[i][0], &bytes));
        CHECK_TEXT(SAME[i][1], size_format(bytes).text);
    }
    expect_cause("1,5GB", "comma", size_parse("1,5GB", &bytes));
    expect_cause("5ms", "not a size", size_parse("5ms", &bytes));
}

TEST(reads_times_as_people_and_programs_write_them) {
    const char *const SAME[] = {
        "2030-01-31T09:00Z",
        "2030-01-31 09:00 UTC",
        " 2030-1-31 9:00:00 utc\n",
        "2030/01/31 09:00 GMT",
        "20300131T090000Z",
        "2030-01-31T11:00+02",
        "2030-01-31 03:30:00 -0530",
        "2030-01-31 11:00 UTC+2",
        "2030-01-31 09:00:00 +0000 UTC",
        "2030-01-31T09:00:00,000000000+00:00",
    };
    int64_t wall_ns;
    for (size_t i = 0; i < COUNT(SAME); i++) {
        check_note("%s\n", SAME[i]);
        CHECK(!timestamp_parse(SAME[i], &wall_ns));
        CHECK_TEXT("2030-01-31T09:00:00.000000Z", timestamp_format(wall_ns).text);
    }
}

TEST(says_why_a_time_is_refused) {
    const char *const CAUSES[][2] = {
        {"2030-01-31", "no time of day"},
        {"2030-01-31 09:00", "no time zone"},
        {"01/02/2030 09:00Z", "its year"},
        {"2030-02-29T09:00Z", "no such date"},
        {"2030-01-31 09:00 CET", "name of a zone"},
        {"2030-01-31 9:00 PM UTC", "AM or PM"},
        {"2030-01-31T09:00:00 02:00", "%2B"},
        {"2030-01-31T24:00Z", "not a time"},
        {"2030-01-31T09:00+530", "not a time"},
        {"2030-01-31T09:00.5Z", "not a time"},
        {"1893456000", "not a time"},
        {"tomorrow", "not a time"},
    };
    int64_t wall_ns;
    for (size_t i = 0; i < COUNT(CAUSES); i++) {
        expect_cause(CAUSES[i][0], CAUSES[i][1], timestamp_parse(CAUSES[i][0], &wall_ns));
    }
}
