/* The list of scenarios. A scenario is one phase (phases.h) on one fixture (fixture.h). */
#ifndef MOONQ_SPEC_SWEEP_SCENARIOS_H
#define MOONQ_SPEC_SWEEP_SCENARIOS_H

#include "fixture.h"

struct scenario {
    const struct fixture *fixture;
    const char *name;
    void (*phase)(void);
    bool sweeps_lua; /* also fail Lua's allocations; these are the same on every store */
};

/* Ends with a scenario that has no fixture. */
extern const struct scenario SCENARIOS[];

#endif
