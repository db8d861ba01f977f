/* The addresses of a state's compiled code, from which the signal handler in force_stop.c tells whether it may jump. */
#ifndef MOONQ_EXEC_LUA_TRACES_H
#define MOONQ_EXEC_LUA_TRACES_H

#include <signal.h>
#include <stddef.h>
#include <stdint.h>

struct code_range {
    uintptr_t start;
    size_t size;
};

/* Indexed by trace number, which LuaJIT reuses. A zeroed table is empty. */
struct traces {
    struct code_range *ranges;
    size_t count;
    volatile sig_atomic_t changing;
};

/* If out of memory, the trace is not recorded, and an endless loop in it leaves the worker stuck. */
void traces_add(struct traces *traces, size_t number, struct code_range range);
void traces_clear(struct traces *traces);

/* The number of the trace that holds this address, or 0. Safe in a signal handler on the state's own thread. */
size_t traces_find(const struct traces *traces, uintptr_t address);

#endif
