/* Logging the failed jobs that keep.failed has deleted. A flood of them costs a line a second. Any thread may call any
 * of this. Zeroed drops are empty. */
#ifndef MOONQ_ENGINE_DROPS_H
#define MOONQ_ENGINE_DROPS_H

#include "log/log.h"

struct drops {
    _Atomic uint64_t unlogged;
    _Atomic int64_t next_line_ns; /* real steady time */
};

/* These two call the host's logger, so no lock may be held. */
void drops_flush(struct drops *drops, struct log *log);
void drops_log_if_due(struct drops *drops, struct log *log);

#endif
