/* A choice of jobs. A zeroed filter matches them all. */
#ifndef MOONQ_CORE_FILTER_H
#define MOONQ_CORE_FILTER_H

#include "core/job.h"

/* A place among jobs in order of age, in terms that only their store knows. Zero comes before them all. */
struct list_cursor {
    uint64_t major;
    uint64_t minor;
};

/* An empty name matches any. */
struct moonq_filter {
    bool has_id;
    struct job_id id;
    bool has_state;
    moonq_state state;
    char queue[LONGEST_NAME + 1];
    char task[LONGEST_NAME + 1];
    char tag[LONGEST_NAME + 1];
    struct list_cursor page; /* where moonq_read_next_jobs goes on */
};

/* A malformed id is accepted, and matches no job. */
moonq_code filter_set(moonq_filter *filter, struct slice key, struct slice value, moonq_error *error);

/* Looks only at what never changes in a job, so it needs no lock. */
bool filter_matches_in_any_state(const moonq_filter *filter, const moonq_job *job);

bool filter_matches(const moonq_filter *filter, const moonq_job *job);

#endif
