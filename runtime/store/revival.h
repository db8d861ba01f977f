/* Making a record of what a shared store has kept. Nothing is trusted: a part that cannot be read is left out and
 * named.
 */
#ifndef MOONQ_STORE_REVIVAL_H
#define MOONQ_STORE_REVIVAL_H

#include "core/job.h"

/* A slice without data is a part that the job does not have. */
struct stored_job {
    struct slice id;
    struct slice task;
    struct slice tag;
    struct slice options; /* see packing.h */
    struct slice payload;
    bool lacks_payload; /* or some of it */
    int64_t priority;
    int64_t enqueued_ns;

    moonq_state state;
    int64_t attempts;
    int64_t started_ns;
    int64_t time_ns; /* when it is due, or has finished */

    struct slice kind; /* of its error, by name */
    struct slice message;
    struct slice traceback;
    struct slice value;
    bool has_progress;
    double fraction;
    struct slice note;
};

/* NULL without memory. The caller gives it its queue. `arena` is cleared. */
moonq_job *job_revive(const struct stored_job *stored, struct catalog *catalog, msgpack_zone *arena,
                      const char **damage);

#endif
