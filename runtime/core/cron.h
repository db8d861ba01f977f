/* Five-field cron expressions, and when they fire. Times are seconds since 1970. */
#ifndef MOONQ_CORE_CRON_H
#define MOONQ_CORE_CRON_H

#include "base/time_zone.h"

enum cron_field { CRON_MINUTE, CRON_HOUR, CRON_DAY, CRON_MONTH, CRON_WEEKDAY, CRON_FIELD_COUNT };

struct cron {
    uint64_t values[CRON_FIELD_COUNT]; /* a bit for each; Sunday is 0 */
    bool takes_either_day;             /* both day fields are restricted, and one match is enough */
    bool follows_elapsed_time;         /* rather than naming hours of the day */
};

/* Also refuses an expression that can never fire. The message reads on from the quoted text. */
moonq_code cron_parse(const char *text, struct cron *cron, moonq_error *error);

/* The first tick after that time. Where the clocks change, a named hour fires once if it is repeated, and at once after
 * the change if it is skipped. */
int64_t cron_next(const struct cron *cron, const struct time_zone *zone, int64_t after);

#endif
