/* One reading of the configuration and the code. A reload makes the next, and each worker moves on to it between two
 * jobs, so a job sees one edition from its start to its outcome. */
#ifndef MOONQ_ENGINE_GENERATION_H
#define MOONQ_ENGINE_GENERATION_H

#include "core/blob_map.h"
#include "core/policy_table.h"
#include "core/watch_list.h"
#include "log/log.h"

struct attempt;
struct instance;

struct generation {
    struct settings *settings;
    struct policy_table policy_table;
    int64_t read_at_ns; /* on the clock of file systems */
    /* By real path, so that every job and every state gets the same code whatever the disk holds now. */
    struct blob_map modules;
    struct blob_map required_modules; /* only the paths, as they were asked for */
    struct buffer recalled_modules;   /* the terminated paths of those that the edition before had required */
    _Atomic bool has_begun_copying;
    _Atomic bool has_every_module; /* of the folders that hold modules */
    _Atomic bool has_met_shortage; /* a module could not be read for lack of memory or descriptors */
    _Atomic bool is_replaced;
    _Atomic size_t references;
};

/* Takes `settings` in every case. Their queues must be the catalog's. */
moonq_code generation_new(struct settings *settings, struct catalog *catalog, struct generation **generation,
                          moonq_error *error);
struct generation *generation_retain(struct generation *generation);
/* Accepts NULL. */
void generation_release(struct generation *generation);

/* The job's merged policy, which may have been written to `scratch`. */
static inline const struct policy *generation_policy(const struct generation *generation, const moonq_job *job,
                                                     struct policy *scratch) {
    return policy_table_policy(&generation->policy_table, job->task, job->queue, job_options(job), scratch);
}

/* Copies the Lua files of the folders that hold modules, up to a limit, or until the attempt is asked to stop. */
void generation_copy_modules(struct generation *generation, struct watch_list *watch_list,
                             const struct attempt *attempt);
/* Appends the text of a Lua module. One that has not been copied is read now, unless it has changed and the edition has
 * been replaced. MOONQ_NOT_FOUND if the path holds no file. */
moonq_code generation_read_module(struct generation *generation, const char *path, struct buffer *text,
                                  moonq_error *error);
/* Notes the module's file in the footprint. */
void generation_watch_module(const struct generation *generation, const char *path, struct watch_list *watch_list,
                             bool even_if_absent);
/* For one that does not compile, so that mending the file is enough. */
void generation_forget_module(struct generation *generation, const char *path);
/* A task may require a module only when it runs. With this, a reload can try those too. */
moonq_code generation_recall_modules(struct generation *generation, struct generation *previous, moonq_error *error);

/* These take a session that has loaded the edition's scripts. */

/* Checks the names of tasks that the configuration uses. */
moonq_code generation_check(const struct generation *generation, const struct instance *instance,
                            struct catalog *catalog, moonq_error *error);
/* Makes the edition's tasks the ones that jobs may name. */
void generation_enter_tasks(const struct generation *generation, const struct instance *instance,
                            struct catalog *catalog);

/* Points out listed tasks that nothing defines, which are often misspelt. It follows generation_enter_tasks. */
void generation_warn(const struct generation *generation, const struct catalog *catalog, struct log *log);

#endif
