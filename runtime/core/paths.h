/* Resolves the paths in a configuration. Each folder's symbolic links are resolved once, when the configuration is
 * read. So neither a later chdir nor a deployment that switches a `current` link can mix the code of two releases in
 * one generation. */
#ifndef MOONQ_CORE_PATHS_H
#define MOONQ_CORE_PATHS_H

#include "core/settings.h"
#include "core/watch_list.h"

/* A folder's path as written (`name`), and with its links resolved (`real`). Both are absolute and end in a slash. */
struct resolved_folder {
    const char *name;
    const char *real;
    bool is_working_folder;
    bool holds_modules;
    struct resolved_folder *next;
};

/* These two are called while the settings are being read, and fail only without memory. */

/* Call this first. `folder` is absolute, or NULL to leave relative paths as they are. */
bool paths_set_working_folder(struct settings *settings, const char *folder);
/* Records the folder's current real path, if the folder exists. */
bool paths_resolve_folder(struct settings *settings, struct slice folder, bool holds_modules);

/* These two replace the buffer's contents, and return them. NULL without memory. */

/* The absolute path with its symbolic links unresolved. Use it to watch for changes. */
const char *paths_absolute(const struct settings *settings, struct slice path, struct buffer *result);
/* The absolute path through the recorded real folders. Use it to read files. */
const char *paths_real(const struct settings *settings, struct slice path, struct buffer *result);

/* These two return a string in the settings' arena, or NULL without memory. */

/* `convert` is paths_absolute or paths_real. */
const char *paths_copy(struct settings *settings, struct slice path,
                       const char *(*convert)(const struct settings *, struct slice, struct buffer *));
/* Adds a file or folder to the watch list, records the folder that holds it, and returns the path to read it by. */
const char *paths_locate(struct settings *settings, struct watch_list *watch_list, const char *path);

/* The path up to and including its last slash. */
struct slice paths_folder_of(struct slice path);

static inline bool paths_is_within(const char *path, const char *folder) {
    return strncmp(path, folder, strlen(folder)) == 0;
}

#endif
