/* A parser for the files of tzdata, which are in the TZif format of RFC 8536. */
#ifndef MOONQ_BASE_TZIF_H
#define MOONQ_BASE_TZIF_H

#include "base/buffer.h"

enum change_form {
    CHANGE_ON_WEEKDAY,    /* "M3.5.0" */
    CHANGE_ON_JULIAN_DAY, /* "J60": from 1, and 29 February is not counted */
    CHANGE_ON_DAY_OF_YEAR /* "59": from 0 */
};

struct yearly_change {
    enum change_form form;
    int month;
    int week;    /* 5 is the last */
    int day;     /* of the week, or of the year */
    int seconds; /* from that day's midnight, on the clock as it was before the change */
};

/* The yearly rule at the end of a file, such as "CET-1CEST,M3.5.0,M10.5.0/3". It is written like the TZ variable of
 * POSIX, with the extensions of RFC 8536. Offsets are seconds ahead of UTC. Daylight time may be the one that is
 * behind, as in Ireland. */
struct tz_rule {
    int standard_offset;
    int daylight_offset;
    struct yearly_change start; /* of daylight time; both are unset if the offsets are equal */
    struct yearly_change end;
};

bool tz_rule_parse(const char *text, struct tz_rule *rule);
/* The offset at a Unix time. */
int tz_rule_offset(const struct tz_rule *rule, int64_t seconds);

/* A parsed file. The pointers lead into the file's bytes, where numbers are big-endian. */
struct tzif {
    size_t transition_count;
    size_t time_size;
    const unsigned char *times;        /* of each transition, rising */
    const unsigned char *type_indexes; /* of each transition */
    const unsigned char *types;        /* each begins with its offset */
    bool counts_leap_seconds;
    bool has_rule;
    struct tz_rule rule; /* from the last transition on */
};

/* Returns false unless `file` is a complete and valid TZif file. Its bytes must outlive `tzif`. */
bool tzif_parse(struct slice file, struct tzif *tzif);

/* The offset at a Unix time, in seconds ahead of UTC. */
int64_t tzif_offset(const struct tzif *tzif, int64_t seconds);

#endif
