/* Which acts are played on which stages. */
#ifndef MOONQ_SPEC_SWEEP_SCENARIOS_H
#define MOONQ_SPEC_SWEEP_SCENARIOS_H

#include "stage.h"

struct scenario {
    const struct stage *stage;
    const char *name;
    void (*act)(void);
    bool sweeps_lua; /* a Lua state does the same on every store */
};

/* Ends with one that has no stage. */
extern const struct scenario SCENARIOS[];

#endif
