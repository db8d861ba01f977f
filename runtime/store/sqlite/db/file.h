/* Opening the file: making sure that it is moonq's, creating it, and bringing its format up to date. */
#ifndef MOONQ_STORE_SQLITE_DB_FILE_H
#define MOONQ_STORE_SQLITE_DB_FILE_H

#include "core/settings.h"
#include "store/sqlite/db/locks.h"

#include <dirent.h>
#include <sys/types.h>

struct file {
    struct database database;
    struct lockfile lockfile;
    struct vfs vfs;
    DIR *folder; /* until it has been synced */
    /* For the list of the files that are open. */
    LIST_ENTRY(file) link;
    pid_t opener;
    dev_t device;
    ino_t inode;
};

/* Takes a zeroed file, which must not move and is to be closed even after a failure. Blocks, and opens every descriptor
 * that the store will need. */
moonq_code file_open(struct file *file, const struct store_settings *settings, moonq_error *error);
void file_close(struct file *file);

/* Sets a fatal error if a later version of moonq has migrated the file. */
void file_check_format(struct file *file);

/* Before the first write, makes sure that a power cut cannot lose the name of the WAL. */
void file_sync_folder(struct file *file);

/* Whether the disk is so full that what is left should go to finishing jobs. */
bool file_disk_is_nearly_full(struct file *file);

#endif
