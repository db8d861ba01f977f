/* Five-field cron expressions, and when they fire. Times are seconds since 1970. */
#ifndef MOONQ_CORE_CRON_H
#define MOONQ_CORE_CRON_H

#include "base/time_zone.h"

enum cron_field { CRON_MINUTE, CRON_HOUR, CRON_DAY, CRON_MONTH, CRON_WEEKDAY, CRON_FIELD_COUNT };

struct cron {
    uint64_t values[CRON_FIELD_COUNT]; /* a bit for each; Sunday is 0 */
    bool takes_either_day;             /* both day fields are restricted, and one match is enough */
    bool follows_elapsed_time; /* the hour field is a wildcard or covers all hours, so clock changes neither skip nor
                                  merge ticks */
};

/* Also refuses an expression that can never fire. An error message is the rest of a sentence that the caller starts
 * with the quoted expression. */
moonq_code cron_parse(const char *text, struct cron *cron, moonq_error *error);

/* The first tick later than `after`. When daylight saving time changes the clocks, an expression that names its hours
 * fires once in a repeated hour, and fires right after the change for a skipped hour. */
int64_t cron_next(const struct cron *cron, const struct time_zone *zone, int64_t after);

#endif
