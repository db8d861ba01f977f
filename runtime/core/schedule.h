/* A job that is enqueued again and again. Times are wall times. */
#ifndef MOONQ_CORE_SCHEDULE_H
#define MOONQ_CORE_SCHEDULE_H

#include "base/buffer.h"
#include "core/cron.h"

struct schedule {
    const char *name;  /* first, for settings_find */
    const char *place; /* for messages */
    const char *task;
    struct slice payload;
    const char *cron_text; /* NULL if it has a period instead */
    struct cron cron;
    const char *time_zone_name;
    const struct time_zone *zone;
    int64_t every_ns;
    int64_t skips_missed;
    int64_t overlaps;
};

/* NEVER past the last time that can be told. A period counts from 1970, so that every process has the same ticks. */
int64_t schedule_next_ns(const struct schedule *schedule, int64_t after_ns);

/* The last tick up to `until_ns`, given that `tick_ns` is one such. */
int64_t schedule_latest_ns(const struct schedule *schedule, int64_t tick_ns, int64_t until_ns);

/* Changes when the ticks do. It is stored, so the way it is made must stay. */
int64_t schedule_fingerprint(const struct schedule *schedule);

#endif
