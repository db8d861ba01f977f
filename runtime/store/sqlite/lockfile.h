/* The file beside the database in which processes take turns to write, in the order in which they asked, and show that
 * they are alive.
 *
 * SQLite's own write lock is let go before its automatic checkpoint, so a turn lasts until COMMIT has returned. */
#ifndef MOONQ_STORE_SQLITE_LOCKFILE_H
#define MOONQ_STORE_SQLITE_LOCKFILE_H

#include "store/sqlite/database.h"
#include "store/sqlite/ofd.h"

struct lockfile {
    int64_t process;  /* this runtime's id */
    struct ofd locks; /* has all of this runtime's */
    struct ofd probe; /* has none, and so can see those too */

    bool has_turn;
    int64_t ticket;        /* the byte that marks its position among those who wait for a turn, or 0 */
    int64_t free_since_ns; /* since when nobody has had the turn, though others are ahead; or 0 */
    int64_t first_heeded;  /* earlier tickets belong to processes that do not move */
    int64_t heeds_all_ns;  /* when those get another chance */
};

/* These report a failure through the database. */
void lockfile_open(struct lockfile *lockfile, struct database *database);
/* Waits until the real steady time `until_ns`, and then fails as busy. It keeps its ticket until the turn is ended. */
bool lockfile_take_turn(struct lockfile *lockfile, struct database *database, int64_t until_ns);
/* Shows that the long request with this number is being worked on, until it is released or the process dies. */
void lockfile_hold(struct lockfile *lockfile, struct database *database, int64_t number);

/* Also gives up a ticket. */
void lockfile_end_turn(struct lockfile *lockfile);
bool lockfile_shows_alive(const struct lockfile *lockfile, int64_t process);
/* Both accept 0, which nobody holds. */
void lockfile_release(struct lockfile *lockfile, int64_t number);
bool lockfile_shows_held(const struct lockfile *lockfile, int64_t number);
/* Accepts a zeroed one. */
void lockfile_close(struct lockfile *lockfile);

#endif
