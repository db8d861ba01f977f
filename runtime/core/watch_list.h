/* The files and folders that a runtime has read its configuration and code from, each with a stamp of its state at that
 * time. Polling the list tells when to reload. Any thread may use it. A zeroed list is empty. */
#ifndef MOONQ_CORE_WATCH_LIST_H
#define MOONQ_CORE_WATCH_LIST_H

#include "core/name_table.h"
#include "os/sync.h"

#include <dirent.h>

struct watch_list {
    struct lock lock;
    struct name_table paths; /* under `lock` */
};

/* Call this before reading the path, so that no change is missed. The path need not exist. A path that is already
 * listed keeps its earlier stamp. Without memory, the path is not watched. */
void watch_list_add(struct watch_list *watch_list, const char *path);

/* Whether any path has changed since it was stamped. For a folder, only the names of its scripts count. */
bool watch_list_has_changed(struct watch_list *watch_list);

/* Stamps every path again, so that the changes so far are ignored. */
void watch_list_refresh(struct watch_list *watch_list);

void watch_list_close(struct watch_list *watch_list);

/* Like scandir, for the scripts in a folder, in order of name. */
int folder_scan_scripts(const char *folder, struct dirent ***entries);

#endif
