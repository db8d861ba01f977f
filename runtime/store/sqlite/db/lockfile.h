/* The lock file beside the database. Processes queue in it for the write lock, which they get in the order in which
 * they asked, and each locks the byte at its id to show that it is alive.
 *
 * SQLite drops its own lock before its automatic checkpoint, so this write lock is held until COMMIT has returned. */
#ifndef MOONQ_STORE_SQLITE_DB_LOCKFILE_H
#define MOONQ_STORE_SQLITE_DB_LOCKFILE_H

#include "store/sqlite/db/database.h"
#include "store/sqlite/db/ofd.h"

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
