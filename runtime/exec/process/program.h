/* Running a program to its end, for ctx:exec. */
#ifndef MOONQ_EXEC_PROCESS_PROGRAM_H
#define MOONQ_EXEC_PROCESS_PROGRAM_H

#include "os/processes.h"
#include "os/spawn.h"
#include "os/wait_context.h"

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
moonq_code program_finish(struct program *program, const struct wait_context *wait_context, struct process_end *end,
                          moonq_error *error);

#endif
