/* The files of tzdata, in the TZif format of RFC 8536. */
#ifndef MOONQ_BASE_TZIF_H
#define MOONQ_BASE_TZIF_H

#include "base/buffer.h"
#include "base/tz_rule.h"

/* It points into the file's bytes, where numbers are big-endian. */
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

/* Returns false if it is not a whole and valid TZif file. The bytes must outlive `tzif`. */
bool tzif_parse(struct slice file, struct tzif *tzif);

/* The seconds by which clocks are ahead of UTC, at this many seconds since 1970. */
int64_t tzif_offset(const struct tzif *tzif, int64_t seconds);

#endif
