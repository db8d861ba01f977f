/* The Gregorian calendar from the year 1 on. Days count from 1 January 1970, and are negative before that date. This
 * replaces gmtime and timegm, which count leap seconds if the process's TZ does. */
#ifndef MOONQ_BASE_CALENDAR_H
#define MOONQ_BASE_CALENDAR_H

#include <stdint.h>

enum { SECONDS_PER_MINUTE = 60, SECONDS_PER_HOUR = 3600, SECONDS_PER_DAY = 86400, DAYS_PER_WEEK = 7 };

struct date {
    int year;
    int month; /* from 1 */
    int day;   /* from 1 */
};

int calendar_days_in_month(int year, int month);

/* A day past the end of the month counts on into the next. */
int64_t calendar_day_of_date(struct date date);
struct date calendar_date_of_day(int64_t day);

/* The day that contains a Unix time. */
int64_t calendar_day_of_time(int64_t seconds);

/* Sunday is 0. */
int calendar_weekday(int64_t day);

#endif
