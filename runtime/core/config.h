/* A configuration as the host gave it: sources that have not been read yet. */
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

/* One allocation. Both texts are terminated. */
struct source {
    enum source_kind kind;
    const char *name;
    struct slice text;
};

/* A zeroed one is empty. */
struct moonq_config {
    struct ring sources;
    char *working_folder; /* absolute, and ending in a slash; NULL: whichever is the process's at the time */
    struct host_settings host;
};

/* Copies both texts. */
moonq_code config_add(moonq_config *config, enum source_kind kind, const char *name, struct slice text,
                      moonq_error *error);
/* Ties relative paths to the present working directory. If the shell came there through a symbolic link, the link is
 * kept, so that a later reading follows it. */
moonq_code config_fix_working_folder(moonq_config *config, moonq_error *error);
/* After a failure, `copy` is empty. */
moonq_code config_copy(const moonq_config *config, moonq_config *copy, moonq_error *error);
/* Gives `config` the working directory of `earlier`, all that the host set by call in it, and its native tasks unless
 * it has its own of that name. */
moonq_code config_inherit(moonq_config *config, const moonq_config *earlier, moonq_error *error);
void config_close(moonq_config *config);

#endif
