#include "base/calendar.h"

#include <stdbool.h>

enum { FEBRUARY = 2, THURSDAY = 4, DAYS_IN_400_YEARS = 146097 };

int calendar_days_in_month(int year, int month) {
    static const int DAYS[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    bool is_leap_year = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return DAYS[month - 1] + (month == FEBRUARY && is_leap_year);
}

static int64_t leap_years_before(int64_t year) {
    return (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
}

static int64_t first_day_of_year(int64_t year) {
    return (year - 1970) * 365 + leap_years_before(year) - leap_years_before(1970);
}

int64_t calendar_day_of_date(struct date date) {
    int64_t day = first_day_of_year(date.year) + date.day - 1;
    for (int month = 1; month < date.month; month++) {
        day += calendar_days_in_month(date.year, month);
    }
    return day;
}

struct date calendar_date_of_day(int64_t day) {
    /* The mean length of a year gives one that is at most one too early. */
    struct date date = {.year = (int)(1970 + day * 400 / DAYS_IN_400_YEARS) + 1, .month = 1};
    while (first_day_of_year(date.year) > day) {
        date.year--;
    }
    date.day = (int)(day - first_day_of_year(date.year)) + 1;
    while (date.day > calendar_days_in_month(date.year, date.month)) {
        date.day -= calendar_days_in_month(date.year, date.month);
        date.month++;
    }
    return date;
}

int64_t calendar_day_of_time(int64_t seconds) {
    return seconds / SECONDS_PER_DAY - (seconds % SECONDS_PER_DAY < 0);
}

int calendar_weekday(int64_t day) {
    return (int)((day % DAYS_PER_WEEK + DAYS_PER_WEEK + THURSDAY) % DAYS_PER_WEEK);
}
