/* The files and folders that a runtime has read its configuration and code from, and how each looked then. Any thread
 * may use it. A zeroed one is empty. */
#ifndef MOONQ_CORE_WATCH_LIST_H
#define MOONQ_CORE_WATCH_LIST_H

#include "core/name_table.h"
#include "os/sync.h"

#include <dirent.h>

struct watch_list {
    struct lock lock;
    struct name_table paths; /* under `lock` */
};

/* Call it before reading, so that no change can slip in between. The path need not exist, and one that is known keeps
 * its earlier look. Without memory it goes unnoted. */
void watch_list_add(struct watch_list *watch_list, const char *path);

/* Whether any path looks different now. In a folder, only the names of its scripts count. */
bool watch_list_has_changed(struct watch_list *watch_list);

/* Accepts how every path looks now. */
void watch_list_refresh(struct watch_list *watch_list);

void watch_list_close(struct watch_list *watch_list);

/* Like scandir, for the scripts in a folder, in order of name. */
int folder_scan_scripts(const char *folder, struct dirent ***entries);

#endif
