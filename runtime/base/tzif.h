/* A parser for the files of tzdata, which are in the TZif format of RFC 8536. */
#ifndef MOONQ_BASE_TZIF_H
#define MOONQ_BASE_TZIF_H

#include "base/buffer.h"
#include "base/tz_rule.h"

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
