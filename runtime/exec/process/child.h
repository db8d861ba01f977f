/* A worker's child process, as the worker sees it: how it starts, is watched and ends. */
#ifndef MOONQ_EXEC_PROCESS_CHILD_H
#define MOONQ_EXEC_PROCESS_CHILD_H

#include "engine/executor.h"
#include "exec/process/protocol.h"
#include "os/processes.h"
#include "os/spawn.h"

struct child {
    struct instance instance;
    struct instance_setup setup;
    struct channel channel;
    pid_t process; /* 0 once it has been reaped */
    struct kill_pipe *kill_pipe;
    pid_t thread_id; /* 0 until it has greeted */
    bool has_called; /* since its last order */
    struct process_end end;
    enum passage last_passage; /* what its end was put down to */

    struct process_memory first_memory;
    int64_t next_measurement_ns;
    uint64_t forced_serial; /* of the last watch under which it was stopped by force */
    int64_t kill_ns;        /* when that force's time is up */
};

/* For a zeroed child that has its `setup`. Free it even after a failure. */
moonq_code child_start(struct child *child, moonq_error *error);
void child_free(struct child *child);

/* From now on, what it allocates counts against limits.memory. */
void child_start_metering(struct child *child);

/* For a child that has touched new memory in an order that it has now finished. Returns false if it is past its limit.
 * One that is near it is spoiled, so that no later job is blamed for what this one has left behind. */
bool child_review_memory(struct child *child);

/* Passes on the watchdog's force, and measures the child's memory if that is due. Returns false if it is to be ended.
 */
bool child_may_go_on(struct child *child);

/* Kills it, its group and the groups of its programs, unless that has been done. Spoils the session. */
void child_end(struct child *child, enum passage cause);

/* Says how it ended. */
moonq_code child_explain_end(const struct child *child, moonq_error *error);

/* ---- calls.c ---- */

/* Does what the child asks, and answers if the call needs that. Anything but a call is garbled. */
enum passage calls_serve(struct child *child, struct message *call);

#endif
