/* The parent's side of a child process: starting it, enforcing its limits, and killing it. */
#ifndef MOONQ_EXEC_PROCESS_CHILD_H
#define MOONQ_EXEC_PROCESS_CHILD_H

#include "engine/executor/executor.h"
#include "engine/worker/stop_timer.h"
#include "exec/process/protocol.h"
#include "os/processes.h"
#include "os/spawn.h"

struct child {
    struct instance instance;
    struct instance_setup setup;
    struct channel channel;
    struct process process; /* its id is 0 once it has been reaped */
    pid_t thread_id;        /* of the thread that runs tasks; 0 until HELLO has arrived */
    bool has_called;        /* it has made a call since the last command */
    struct process_exit end;
    enum channel_status end_cause; /* why it was killed */

    struct process_memory baseline_memory;
    int64_t next_measurement_ns;
    uint64_t forced_serial;       /* the serial number of the stop state under which it was last stopped by force */
    struct stop_timer stop_timer; /* says when to kill it, if that forced stop has not worked */
};

/* `child` must be zeroed except for its `setup`. Call child_free even after a failure. */
moonq_code child_start(struct child *child, moonq_error *error);
void child_free(struct child *child);

/* From now on, what the child allocates counts against limits.memory. */
void child_start_metering(struct child *child);

/* Measures the child after a command in which it touched new memory. Returns false if it is over its limit. A child
 * that is near the limit is poisoned, so that no later job fails for what this job has left behind. */
bool child_check_memory(struct child *child);

/* Forwards the watchdog's forced stop, and measures the child's memory if that is due. Returns false if the child must
 * be killed. */
bool child_supervise(struct child *child);

/* Kills the child, its process group and the groups of its subprocesses, and poisons the instance. May be called again.
 */
void child_kill(struct child *child, enum channel_status cause);

/* Describes how the child ended, as an error. */
moonq_code child_explain_end(const struct child *child, moonq_error *error);

#endif
