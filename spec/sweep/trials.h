/* Runs a scenario once for each point. The trials run in child processes (runners), so that a crash ends only one
 * trial, and several run at once, because many trials mostly wait. */
#ifndef MOONQ_SPEC_SWEEP_TRIALS_H
#define MOONQ_SPEC_SWEEP_TRIALS_H

#include "faults.h"
#include "scenarios.h"

extern const char *const ORIGIN_NAMES[ORIGIN_COUNT];

struct trial_stats {
    long injected;
    long failed; /* each has been reported on standard error */
};

/* Runs the scenario in this process without faults, and counts its calls. `scratch` is a folder for the trials. */
void trials_prepare(const struct scenario *scenario, const char *scratch, long counts[ORIGIN_COUNT]);
struct trial_stats trials_run(const struct point *points, long count);

#endif
