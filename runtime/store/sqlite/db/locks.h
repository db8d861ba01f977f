/* The locks between processes. */
#ifndef MOONQ_STORE_SQLITE_DB_LOCKS_H
#define MOONQ_STORE_SQLITE_DB_LOCKS_H

#include "base/ring.h"
#include "store/sqlite/db/database.h"

#include <fcntl.h>
#include <sys/queue.h>

/* ---- ofd.c ----
 * A descriptor for locks that belong to its open file description.
 *
 * A process loses its ordinary POSIX locks on a file when any of its code closes any descriptor of that file. These
 * locks stay, and they conflict with ordinary ones as if they were another process's. But a forked child would keep
 * them alive after its parent's death, so it inherits neither these descriptors nor their mappings. */

/* A zeroed struct is closed. An open struct must not move. */
struct ofd {
    bool is_open;
    int descriptor;
    LIST_ENTRY(ofd) link;
};

/* With a `model`, a missing file is created with that file's mode and owner. Returns 0 or an errno. */
int ofd_open(struct ofd *ofd, const char *path, const char *model);
/* Frees its locks. Does nothing if it is closed already. */
void ofd_close(struct ofd *ofd);

/* `type` is F_RDLCK, F_WRLCK or F_UNLCK. It does not wait. Returns 0, EAGAIN for a conflict, or another errno. */
int ofd_lock(const struct ofd *ofd, int type, int64_t start, int64_t length);
/* The type of a lock that anyone else has in the range, or F_UNLCK. A failure counts as F_WRLCK. */
int ofd_find_lock(const struct ofd *ofd, int64_t start, int64_t length);

/* A shared, writable mapping for munmap(), or NULL with errno set. */
void *ofd_map(const struct ofd *ofd, int64_t start, size_t length);

/* ---- vfs.c ----
 * SQLite's "unix" VFS with its locks replaced by those of ofd.c. It locks the same bytes for the same purposes, so
 * other programs can share the file, and it changes nothing for any other connection of this process. */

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

/* ---- lockfile.c ----
 * The lock file beside the database. Processes queue in it for the write lock, which they get in the order in which
 * they asked, and each locks the byte at its id to show that it is alive.
 *
 * SQLite drops its own lock before its automatic checkpoint, so this write lock is held until COMMIT has returned. */

struct lockfile {
    int64_t process;  /* this runtime's id */
    struct ofd locks; /* holds all of this runtime's locks */
    struct ofd probe; /* holds no lock, and so can see this runtime's too */

    bool has_write_lock;
    int64_t ticket;         /* the byte that marks its position among the waiters for the write lock, or 0 */
    int64_t free_since_ns;  /* since when the write lock has been free although others are ahead; or 0 */
    int64_t first_counted;  /* earlier tickets belong to processes that seem frozen */
    int64_t skips_until_ns; /* when those tickets count again */
};

/* These report a failure through the database. */
void lockfile_open(struct lockfile *lockfile, struct database *database);
/* Waits for the write lock until the OS time `until_ns`, and then fails as busy. The ticket stays until
 * lockfile_unlock. */
bool lockfile_lock(struct lockfile *lockfile, struct database *database, int64_t until_ns);
/* Shows that the long request with this number is being worked on, until it is released or the process dies. */
void lockfile_hold(struct lockfile *lockfile, struct database *database, int64_t number);

/* Drops the write lock, or the ticket for it. */
void lockfile_unlock(struct lockfile *lockfile);
bool lockfile_shows_alive(const struct lockfile *lockfile, int64_t process);
/* Both accept 0, which nobody holds. */
void lockfile_release(struct lockfile *lockfile, int64_t number);
bool lockfile_shows_held(const struct lockfile *lockfile, int64_t number);
/* Accepts a lock file that was never opened. */
void lockfile_close(struct lockfile *lockfile);

#endif
