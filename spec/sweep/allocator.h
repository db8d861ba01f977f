/* Replaces malloc for the whole process, so that allocations can be counted and failed. */
#ifndef MOONQ_SPEC_SWEEP_ALLOCATOR_H
#define MOONQ_SPEC_SWEEP_ALLOCATOR_H

/* Until this is called, no allocation is counted. */
void allocator_find_callers(void);

#endif
