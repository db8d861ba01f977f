/* Where the paths in a configuration lead. Neither a later chdir nor a symbolic link that is switched later changes
 * that, so all the code of one reading comes from one release. */
#ifndef MOONQ_CORE_PATHS_H
#define MOONQ_CORE_PATHS_H

#include "core/settings.h"
#include "core/watch_list.h"

/* A folder as it was named, and where that led at the time. Both are absolute and end in a slash. */
struct resolved_folder {
    const char *name;
    const char *real;
    bool is_working_folder;
    bool holds_modules;
    struct resolved_folder *next;
};

/* These two are for settings that are being read, and fail only without memory. */

/* Comes first. `folder` is absolute, or NULL to leave relative paths as they are. */
bool paths_set_working_folder(struct settings *settings, const char *folder);
/* Records where the folder leads now, if it exists. */
bool paths_resolve_folder(struct settings *settings, struct slice folder, bool holds_modules);

/* These two replace the buffer's contents, and return them. NULL without memory. */

/* The absolute path, which follows symbolic links as they are when it is used. It suits watching for a change. */
const char *paths_absolute(const struct settings *settings, struct slice path, struct buffer *result);
/* The absolute path through the recorded folders. It suits reading. */
const char *paths_real(const struct settings *settings, struct slice path, struct buffer *result);

/* These two give a text in the settings' zone, or NULL without memory. */

/* `convert` is paths_absolute or paths_real. */
const char *paths_copy(struct settings *settings, struct slice path,
                       const char *(*convert)(const struct settings *, struct slice, struct buffer *));
/* Notes a file or folder in the footprint, records the folder that holds it, and gives the path to read it by. */
const char *paths_locate(struct settings *settings, struct watch_list *watch_list, const char *path);

/* All up to the last slash, and including it. */
struct slice paths_folder_of(struct slice path);

static inline bool paths_is_within(const char *path, const char *folder) {
    return strncmp(path, folder, strlen(folder)) == 0;
}

#endif
