/* Time zones, from the system's tzdata, or that in $TZDIR. NULL is UTC, which needs none. Any thread may use a zone. */
#ifndef MOONQ_BASE_TIME_ZONE_H
#define MOONQ_BASE_TIME_ZONE_H

#include "base/error.h"

struct time_zone;

/* Takes a name such as "Europe/Berlin", in any case. The message reads on from the quoted name. */
moonq_code time_zone_open(const char *name, struct time_zone **zone, moonq_error *error);
void time_zone_close(struct time_zone *zone);

/* As tzdata spells it. It lasts as long as the zone, which must not be NULL. */
const char *time_zone_name(const struct time_zone *zone);

/* The seconds by which its clocks are ahead of UTC, at this many seconds since 1970. */
int64_t time_zone_offset(const struct time_zone *zone, int64_t seconds);

#endif
