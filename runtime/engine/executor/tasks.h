/* The names of tasks: those that an instance's scripts define, and those that the configuration uses. */
#ifndef MOONQ_ENGINE_EXECUTOR_TASKS_H
#define MOONQ_ENGINE_EXECUTOR_TASKS_H

#include "engine/executor/executor.h"

/* For an executor that is loading scripts: enters a task in the catalog and in the instance's `support`. */
moonq_code instance_declare(struct instance *instance, const struct instance_setup *setup, struct slice name,
                            enum task_support support, struct task **task, moonq_error *error);

/* These two take an instance that has loaded the generation's scripts. */

/* Fails if the configuration names a task that is not known. */
moonq_code tasks_check(const struct generation *generation, const struct instance *instance, struct catalog *catalog,
                       moonq_error *error);
/* Makes the generation's tasks the ones that new jobs may name. */
void tasks_publish(const struct generation *generation, const struct instance *instance, struct catalog *catalog);

/* After tasks_publish: warns of listed tasks that nothing defines, which are often misspelt. */
void tasks_warn_of_undefined(const struct generation *generation, const struct catalog *catalog, struct log *log);

#endif
