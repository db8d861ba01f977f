/* Finds the resources that a trial has not released. Unlike a leak checker, this also sees memory that is still
 * reachable. */
#ifndef MOONQ_SPEC_SWEEP_LEAKS_H
#define MOONQ_SPEC_SWEEP_LEAKS_H

/* No other thread may be running. */
void leaks_begin(void);
/* Fails the trial unless its memory, descriptors, threads and child processes are all gone. */
void leaks_expect_none(void);

/* For heap blocks, mappings and Lua states. Both ignore NULL, and the first returns `address`. */
void *leaks_track(void *address, void *call_site);
void leaks_untrack(const void *address);

#endif
