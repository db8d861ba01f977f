/* What a settle does to a job in a shared store, which keeps a copy of its own apart from the claim's. */
#ifndef MOONQ_STORE_FATE_H
#define MOONQ_STORE_FATE_H

#include "store/common.h"

/* The job as a settle leaves it. */
struct fate {
    moonq_state state;
    uint32_t attempts;
    int64_t started_ns;
    int64_t time_ns; /* when it is due, or has finished */
    bool takes_report;
};

/* Set `is_superseded` first. */
struct fate fate_of(const struct store_settle *settle, int64_t wall_ns);

/* Once the batch's holdings, progress and settles have been stored as of its `now`, and `refused` is set: does the same
 * to the claims, and announces the jobs that have finished. */
void fates_conclude(struct claims *claims, const struct store_listener *listener, struct store_batch *batch);

#endif
