/* A generation's copies of Lua modules. If a module were read only when it is first required, a job that outlasts a
 * deploy would get its script from one version and the module from the next. */
#ifndef MOONQ_ENGINE_EXECUTOR_MODULES_H
#define MOONQ_ENGINE_EXECUTOR_MODULES_H

#include "engine/executor/executor.h"

/* Copies the Lua files of the module folders, up to a limit, or until the attempt is asked to stop. */
void modules_copy(struct generation *generation, struct watch_list *watch_list, const struct attempt *attempt);
/* Appends the text of a module, and adds its file to the watch list. A module that has not been copied is read now,
 * unless it has changed and the generation has been replaced. MOONQ_NOT_FOUND if the path holds no file. */
moonq_code modules_read(const struct instance_setup *setup, const char *path, struct buffer *text, moonq_error *error);
/* Drops the copy of a module that does not compile, so that mending the file is enough. */
void modules_forget(const struct instance_setup *setup, const char *path);

#endif
