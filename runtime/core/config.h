/* A configuration as the host program gave it: a list of sources that have not been read yet. config/resolve.h reads
 * them into a struct settings, at startup and again at each reload. */
#ifndef MOONQ_CORE_CONFIG_H
#define MOONQ_CORE_CONFIG_H

#include "core/settings.h"

enum source_kind {
    SOURCE_FILE,         /* name: its path */
    SOURCE_YAML,         /* name: what messages call it; text: YAML */
    SOURCE_LUA_TABLE,    /* text: MessagePack */
    SOURCE_ASSIGNMENT,   /* name: a dotted key; text: its value */
    SOURCE_SCRIPT,       /* name: what messages call it; text: Lua */
    SOURCE_NATIVE_TASK,  /* name: the task; text: a struct native_task */
    SOURCE_SERVED_QUEUE, /* name: the queue */
};

/* One allocation, which includes `name` and `text`. Both end in a NUL. */
struct source {
    enum source_kind kind;
    const char *name;
    struct slice text;
};

/* A zeroed configuration is empty. */
struct moonq_config {
    struct ring sources;
    char *working_folder; /* absolute, ending in a slash; NULL: the process's working directory when read */
    struct host_settings host;
};

/* Adds a source, with a copy of `name` and `text`. */
moonq_code config_add(moonq_config *config, enum source_kind kind, const char *name, struct slice text,
                      moonq_error *error);
/* Makes the current working directory the base of relative paths. If the shell reached that directory through a
 * symbolic link, the path keeps the link, so that a reload follows the link to its new target. */
moonq_code config_fix_working_folder(moonq_config *config, moonq_error *error);
/* After a failure, `copy` is empty. */
moonq_code config_copy(const moonq_config *config, moonq_config *copy, moonq_error *error);
/* Prepares `config` for a reload. It takes from `earlier` the working directory, the host settings, and each native
 * task that it does not define itself. */
moonq_code config_inherit(moonq_config *config, const moonq_config *earlier, moonq_error *error);
void config_close(moonq_config *config);

#endif
