/* A fixture is the configuration that a trial runs with, such as a store. This file opens the trial's runtime, and
 * checks that each call on it fails only in an allowed way. */
#ifndef MOONQ_SPEC_SWEEP_FIXTURE_H
#define MOONQ_SPEC_SWEEP_FIXTURE_H

#include "moonq.h"

struct fixture {
    const char *name;
    const char *yaml; /* overrides project/moonq.yaml */
    bool is_durable;
    /* Adds what YAML cannot. It may be NULL, and returns false after a failure. */
    bool (*configure)(moonq_config *config);
};

extern const struct fixture *fixture;
extern moonq_runtime *runtime;
extern moonq_error failure;

/* Far longer than anything should take. */
#define TEST_TIMEOUT (50 * MOONQ_SECOND)

/* Wraps a call that is given `&failure`, and returns whether it succeeded. The call may fail only for lack of a
 * resource, with a message, and either after a fault or on a store that can be slow. Any other failure ends the trial.
 */
#define TRY(call) fixture_check((failure.code = MOONQ_OK, (call)), #call)
bool fixture_check(moonq_code code, const char *call);
/* The same for a function that returns NULL without memory. */
bool fixture_check_allocated(const void *object);

/* Repeats a call until it succeeds. Use it after the faults have ended: a store may take a while to recover from them.
 */
#define RETRY_UNTIL_OK(call)                                                                                           \
    while (!TRY(call)) {                                                                                               \
        fixture_pause();                                                                                               \
    }
void fixture_pause(void);

/* Frees `text`, after checking that it equals the text of the same name in the trial without faults. */
void fixture_compare(const char *name, char *text);

/* `yaml` overrides the fixture's. NULL after a failure. */
moonq_config *fixture_configure(const char *yaml);
bool fixture_try_open(const char *yaml);
void fixture_open(const char *yaml);

#endif
