/* What runs tasks. The engine knows an executor by this interface alone.
 *
 * A session belongs to one worker thread. The engine arms that worker's attempt around every method that can run a
 * user's code, and replaces a session that is spoiled. */
#ifndef MOONQ_ENGINE_EXECUTOR_H
#define MOONQ_ENGINE_EXECUTOR_H

#include "core/decision.h"
#include "engine/engine_ops.h"
#include "engine/generation.h"

#include <signal.h>

enum task_support { TASK_ABSENT, TASK_PRESENT, TASK_PRESENT_WITH_RETRY_IF };

struct instance {
    uint8_t *support; /* an enum task_support for each task index below `support_count` */
    size_t support_count;
    volatile sig_atomic_t poisoned; /* code was stopped in the middle, so nothing in the session can be trusted */
    size_t size;                    /* roughly, the bytes that closing it must free */
    bool needs_gc;                  /* the last job left something that the next should not pay for */

    /* The engine's own. */
    const struct executor *executor;
    bool started; /* on_start has run */
};

/* What the pointers lead to outlives the session. */
struct instance_setup {
    const struct settings *settings; /* the edition's */
    struct generation *generation;
    struct catalog *catalog;
    struct watch_list *watch_list;
    struct attempt *attempt;
    const struct engine_ops *ops;
    options_reader read_options; /* for ctx:enqueue */
    uint32_t seed;               /* for the scripts' random numbers */
    bool owns_process;           /* nothing else runs in it */
};

/* What a task written in C is given. */
struct moonq_context {
    struct attempt *attempt;
    struct outcome *outcome;
};

struct executor {
    size_t stack_size; /* for a worker's thread */

    moonq_code (*open)(const struct instance_setup *setup, struct instance **instance, moonq_error *error);
    /* Loads the scripts, and enters the names of their tasks in the catalog. */
    moonq_code (*load)(struct instance *instance, moonq_error *error);
    /* Runs the on_start functions. */
    moonq_code (*start)(struct instance *instance, moonq_error *error);
    /* Runs the attempt's job. If it was stopped, the outcome is a failure that may tell where. */
    void (*run)(struct instance *instance, struct outcome *outcome);
    moonq_code (*collect_garbage)(struct instance *instance, moonq_error *error);
    /* Asks the task's retry_if. */
    moonq_code (*wants_retry)(struct instance *instance, const struct task *task, const struct job_result *failure,
                              uint32_t attempt, bool *wanted, moonq_error *error);
    /* Runs the on_stop functions, even in a spoiled session. */
    moonq_code (*stop)(struct instance *instance, moonq_error *error);
    void (*close)(struct instance *instance);

    /* Called in a signal handler on the worker's thread, again and again until the code has stopped. It may leave
     * the handler by a jump if `may_jump`. NULL if it is enough that the signal ends a system call. */
    void (*interrupt)(struct instance *instance, uintptr_t program_counter, bool may_jump);
};

/* Enters a task that a script defines in the catalog, and in the session's `support`. */
moonq_code instance_declare(struct instance *instance, const struct instance_setup *setup, struct slice name,
                            enum task_support support, struct task **task, moonq_error *error);

static inline enum task_support instance_support(const struct instance *instance, const struct task *task) {
    return task->index < instance->support_count ? (enum task_support)instance->support[task->index] : TASK_ABSENT;
}

#endif
