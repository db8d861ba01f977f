/* Time zones, read from the system's tzdata or from $TZDIR. A NULL zone is UTC, and needs no tzdata. Any thread may use
 * a zone. */
#ifndef MOONQ_BASE_TIME_ZONE_H
#define MOONQ_BASE_TIME_ZONE_H

#include "base/error.h"

struct time_zone;

/* Opens a zone by a name such as "Europe/Berlin", ignoring case. An error message is the rest of a sentence that the
 * caller starts with the quoted name. */
moonq_code time_zone_open(const char *name, struct time_zone **zone, moonq_error *error);
void time_zone_close(struct time_zone *zone);

/* The name as tzdata spells it, valid until the zone is closed. `zone` must not be NULL. */
const char *time_zone_name(const struct time_zone *zone);

/* The zone's offset at a Unix time, in seconds ahead of UTC. */
int64_t time_zone_offset(const struct time_zone *zone, int64_t seconds);

#endif
