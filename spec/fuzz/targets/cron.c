/* The input is "EXPRESSION|ZONE|SECONDS", and ticks are followed from that time. */
#include "core/cron.h"
#include "../fuzz.h"

#include <stdlib.h>
#include <time.h>

enum { MINUTE = 60, TICKS_FOLLOWED = 3, MINUTES_SEARCHED = 26 * 60 };

static const uint64_t END_OF_2199 = 7258118400;

static bool allows(const struct cron *cron, enum cron_field field, int value) {
    return cron->values[field] >> value & 1;
}

static bool matches(const struct cron *cron, const struct time_zone *zone, int64_t moment) {
    struct tm wall;
    gmtime_r(&(time_t){moment + time_zone_offset(zone, moment)}, &wall);
    int days = allows(cron, CRON_DAY, wall.tm_mday) + allows(cron, CRON_WEEKDAY, wall.tm_wday);
    return wall.tm_sec == 0 && allows(cron, CRON_MINUTE, wall.tm_min) && allows(cron, CRON_HOUR, wall.tm_hour) &&
           allows(cron, CRON_MONTH, wall.tm_mon + 1) && days >= (cron->takes_either_day ? 1 : 2);
}

/* A named hour that the clocks show again does not fire again. */
static void expect_none_passed_over(const struct cron *cron, const struct time_zone *zone, int64_t after,
                                    int64_t tick) {
    int64_t moment = after - after % MINUTE + MINUTE;
    for (int i = 0; i < MINUTES_SEARCHED && moment < tick; i++) {
        if (matches(cron, zone, moment)) {
            EXPECT(!cron->follows_elapsed_time);
            EXPECT(time_zone_offset(zone, moment - MINUTES_SEARCHED * MINUTE) > time_zone_offset(zone, moment));
        }
        moment += MINUTE;
    }
}

static void follow(const struct cron *cron, const struct time_zone *zone, int64_t after) {
    for (int i = 0; i < TICKS_FOLLOWED; i++) {
        int64_t tick = cron_next(cron, zone, after);
        EXPECT(tick > after);
        EXPECT(matches(cron, zone, tick) || time_zone_offset(zone, tick) > time_zone_offset(zone, tick - 1));
        expect_none_passed_over(cron, zone, after, tick);
        /* Processes that ask at different times must agree. */
        EXPECT(cron_next(cron, zone, tick - 1) == tick);
        EXPECT(cron_next(cron, zone, after + (tick - after) / 2) == tick);
        after = tick;
    }
}

FUZZ_TARGET(cron) {
    char *expression = fuzz_text(fuzz_take_until(&input, '|'));
    char *name = fuzz_text(fuzz_take_until(&input, '|'));
    char *seconds = fuzz_text(input);
    struct cron cron;
    struct time_zone *zone = NULL;
    moonq_error error;
    if (cron_parse(expression, &cron, &error) || time_zone_open(*name ? name : "UTC", &zone, &error)) {
        fuzz_expect_message(error.message);
    } else {
        follow(&cron, zone, (int64_t)(strtoull(seconds, NULL, 10) % END_OF_2199));
    }
    time_zone_close(zone);
    free(seconds);
    free(name);
    free(expression);
}
