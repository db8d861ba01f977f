/* The phases for a custom store, which runs behind the broker adapter. Such a store can neither pause a queue nor tell
 * how a job ended, so each job must either have run successfully or still be a message in the store. */
#ifndef MOONQ_SPEC_SWEEP_CUSTOM_STORE_PHASES_H
#define MOONQ_SPEC_SWEEP_CUSTOM_STORE_PHASES_H

#include "moonq.h"

/* Adds the store, and the tasks of these phases. Returns false after a failure. */
bool custom_store_configure(moonq_config *config);

void custom_phase_open(void);
void custom_phase_enqueue(void);
void custom_phase_run(void);
void custom_phase_extend(void);
void custom_phase_retry(void);
void custom_phase_reload(void);
void custom_phase_close(void);

#endif
