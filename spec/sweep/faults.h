/* Decides which calls fail. A point is one call to fail, and a trial is one run of a scenario with one point. The plan
 * is in a memory-mapped file, so that a runtime's child processes follow it too. */
#ifndef MOONQ_SPEC_SWEEP_FAULTS_H
#define MOONQ_SPEC_SWEEP_FAULTS_H

#include <stdbool.h>
#include <stddef.h>

enum origin {
    ORIGIN_MOONQ,       /* moonq asks for memory, a thread, a descriptor or a process */
    ORIGIN_LIBRARIES,   /* a library that allocator.c names asks for memory */
    ORIGIN_LUA,         /* a Lua state grows */
    ORIGIN_ARENAS,      /* a MessagePack value is unpacked into an arena that is full */
    ORIGIN_DESCRIPTORS, /* no call is counted: the kernel grants one descriptor less than the point's number */
    ORIGIN_COUNT
};

struct point {
    enum origin origin;
    long number; /* from 1; with 0 the calls are only counted */
    bool lasts;  /* every later call fails too, of any origin, until faults_end */
};

enum { DEEPEST_TRACE = 14 };

struct plan {
    struct point point;
    _Atomic bool is_armed;
    _Atomic bool was_injected;
    _Atomic long counts[ORIGIN_COUNT];
    int depth;
    void *trace[DEEPEST_TRACE]; /* of the first call that failed */
};

/* Makes the file if there is none. */
struct plan *plan_map(const char *path);
void faults_follow(struct plan *plan);

void faults_begin(void);
void faults_end(void);
/* Whether a call has been failed, or under a limit on descriptors may have been. */
bool faults_were_injected(void);

/* While this is on, only a sample of this thread's calls are points. After a lasting fault, all of them still fail. */
void faults_sample(bool is_on);

/* Counts a call. If the call must fail, sets errno to `reason` and returns true. */
bool fault_inject(enum origin origin, int reason);

#endif
