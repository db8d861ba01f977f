/* SQLite's "unix" VFS with its locks replaced by those of ofd.h. It locks the same bytes for the same purposes, so
 * other programs can share the file, and it changes nothing for any other connection of this process. */
#ifndef MOONQ_STORE_SQLITE_DB_VFS_H
#define MOONQ_STORE_SQLITE_DB_VFS_H

#include "base/ring.h"
#include "store/sqlite/db/ofd.h"

#include <sqlite3.h>

/* Each connection has a VFS of its own. */
struct vfs {
    sqlite3_vfs interface;
    char name[32];
    sqlite3_vfs *system; /* NULL until it is registered */

    /* The database file. */
    sqlite3_io_methods methods;
    const sqlite3_io_methods *system_methods;
    const char *path;
    struct ofd locks;
    int level; /* SQLITE_LOCK_NONE and so on */

    /* The WAL's index, which is the file that ends in -shm. */
    char *index_path;
    struct ofd index;
    bool uses_index;
    unsigned exclusive_slots; /* a bit for each lock of the index that SQLite holds exclusively */
    struct ring regions;
    size_t region_size;
};

/* Takes a zeroed struct, which must not move. Returns one of SQLite's codes. */
int vfs_register(struct vfs *vfs);
/* After its connection has been closed. Accepts one that is not registered. */
void vfs_unregister(struct vfs *vfs);

#endif
