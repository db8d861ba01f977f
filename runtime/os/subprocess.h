/* Runs a program to its end and collects its output, for ctx:exec. */
#ifndef MOONQ_OS_SUBPROCESS_H
#define MOONQ_OS_SUBPROCESS_H

#include "os/processes.h"
#include "os/spawn.h"
#include "os/wait_context.h"

struct subprocess {
    char *const *arguments; /* the first is the program's name or path */
    char *const *environment;
    const char *folder; /* may be NULL */
    struct slice input;
    size_t output_limit; /* for both outputs together */
    int64_t grace_ns;    /* from SIGTERM to SIGKILL */
    struct buffer *outputs[2];

    /* Set by subprocess_start. */
    struct process process;
    int pipes[2];
};

/* MOONQ_NOT_FOUND if the program or the folder is missing. After success, subprocess_finish must follow. */
moonq_code subprocess_start(struct subprocess *subprocess, moonq_error *error);

/* Fills the outputs until the program has exited. Other processes of its group keep running until moonq exits. If the
 * wait is cancelled or times out, or the output is too large (MOONQ_INVALID), the whole group is terminated first. */
moonq_code subprocess_finish(struct subprocess *subprocess, const struct wait_context *wait_context,
                             struct process_exit *end, moonq_error *error);

#endif
