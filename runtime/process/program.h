/* Running a program to its end, for ctx:exec. */
#ifndef MOONQ_PROCESS_PROGRAM_H
#define MOONQ_PROCESS_PROGRAM_H

#include "base/processes.h"
#include "base/spawn.h"
#include "base/vigil.h"

struct program {
    char *const *arguments; /* the first names it */
    char *const *environment;
    const char *folder; /* may be NULL */
    struct slice input;
    size_t output_limit; /* for both outputs together */
    int64_t grace_ns;    /* from SIGTERM to SIGKILL */
    struct buffer *outputs[2];

    /* Set by program_start. */
    struct process process;
    int pipes[2];
};

/* MOONQ_NOT_FOUND if the program or the folder is missing. After success, program_finish must follow. */
moonq_code program_start(struct program *program, moonq_error *error);

/* Fills the outputs until the program has ended. What is left of its process group then runs on, until moonq ends. A
 * failure, which is the vigil's or MOONQ_INVALID for too much output, ends the whole group first. */
moonq_code program_finish(struct program *program, const struct vigil *vigil, struct process_end *end,
                          moonq_error *error);

#endif
