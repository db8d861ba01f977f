/* One reading of the configuration and the code. A reload makes the next, and each worker moves on to it between two
 * jobs, so a job sees one edition from its start to its outcome. */
#ifndef MOONQ_ENGINE_EDITION_H
#define MOONQ_ENGINE_EDITION_H

#include "base/footprint.h"
#include "base/shelf.h"
#include "core/rulebook.h"
#include "engine/log.h"

struct attempt;
struct session;

struct edition {
    struct settings *settings;
    struct rulebook rulebook;
    int64_t read_at_ns; /* on the clock of file systems */
    /* By real path, so that every job and every state gets the same code whatever the disk holds now. */
    struct shelf modules;
    struct shelf required_modules;  /* only the paths, as they were asked for */
    struct buffer recalled_modules; /* the terminated paths of those that the edition before had required */
    _Atomic bool has_begun_copying;
    _Atomic bool has_every_module; /* of the folders that hold modules */
    _Atomic bool has_met_shortage; /* a module could not be read for lack of memory or descriptors */
    _Atomic bool is_replaced;
    _Atomic size_t references;
};

/* Takes `settings` in every case. Their queues must be the catalog's. */
moonq_code edition_new(struct settings *settings, struct catalog *catalog, struct edition **edition,
                       moonq_error *error);
struct edition *edition_retain(struct edition *edition);
/* Accepts NULL. */
void edition_release(struct edition *edition);

/* The job's merged policy, which may have been written to `scratch`. */
static inline const struct policy *edition_policy(const struct edition *edition, const moonq_job *job,
                                                  struct policy *scratch) {
    return rulebook_policy(&edition->rulebook, job->task, job->queue, job_options(job), scratch);
}

/* Copies the Lua files of the folders that hold modules, up to a limit, or until the attempt is asked to stop. */
void edition_copy_modules(struct edition *edition, struct footprint *footprint, const struct attempt *attempt);
/* Appends the text of a Lua module. One that has not been copied is read now, unless it has changed and the edition has
 * been replaced. MOONQ_NOT_FOUND if the path holds no file. */
moonq_code edition_read_module(struct edition *edition, const char *path, struct buffer *text, moonq_error *error);
/* Notes the module's file in the footprint. */
void edition_watch_module(const struct edition *edition, const char *path, struct footprint *footprint,
                          bool even_if_absent);
/* For one that does not compile, so that mending the file is enough. */
void edition_forget_module(struct edition *edition, const char *path);
/* A task may require a module only when it runs. With this, a reload can try those too. */
moonq_code edition_recall_modules(struct edition *edition, struct edition *previous, moonq_error *error);

/* These take a session that has loaded the edition's scripts. */

/* Checks the names of tasks that the configuration uses. */
moonq_code edition_check(const struct edition *edition, const struct session *session, struct catalog *catalog,
                         moonq_error *error);
/* Makes the edition's tasks the ones that jobs may name. */
void edition_enter_tasks(const struct edition *edition, const struct session *session, struct catalog *catalog);

/* Points out listed tasks that nothing defines, which are often misspelt. It follows edition_enter_tasks. */
void edition_warn(const struct edition *edition, const struct catalog *catalog, struct log *log);

#endif
