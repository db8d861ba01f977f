/* The write lock, and the locks that show which processes are alive. */
#include "store/sqlite/db/locks.h"

#include "os/clock.h"
#include "os/platform.h"

#include <errno.h>

/* The bytes of the lock file. Byte 1 is left out, because processes of format 1 lock it while they wait. */
enum { BYTE_OF_WRITER = 0, FIRST_PROCESS = 2, PROCESS_BITS = 52 };
static const int64_t FIRST_REQUEST = INT64_C(1) << 60;
/* A ticket is this plus the monotonic time at which it was taken. */
static const int64_t FIRST_TICKET = INT64_C(1) << 62;

static const int64_t RETRY_PERIOD_NS = 250000;
/* A process that is frozen while it waits must not stop the others. Once the write lock has been free for
 * SKIP_AFTER_NS, the earlier tickets are ignored for SKIP_FOR_NS. */
static const int64_t SKIP_AFTER_NS = 25 * MOONQ_MILLISECOND;
static const int64_t SKIP_FOR_NS = 250 * MOONQ_MILLISECOND;

static void fail(struct database *database, int number) {
    database_fail(database, DATABASE_TRANSIENT, MOONQ_UNAVAILABLE, "cannot be used without its lock file: %s",
                  strerror(number));
}

void lockfile_open(struct lockfile *lockfile, struct database *database) {
    const char *model = sqlite3_db_filename(database->connection, "main");
    char *path = sqlite3_mprintf("%s-lock", model);
    if (!path) {
        database_no_memory(database);
        return;
    }
    uint64_t entropy = 0;
    int failure = ofd_open(&lockfile->locks, path, model);
    failure = failure ? failure : ofd_open(&lockfile->probe, path, NULL);
    failure = failure ? failure : platform_random(&entropy, sizeof entropy);
    lockfile->process = FIRST_PROCESS + (int64_t)(entropy >> (64 - PROCESS_BITS));
    failure = failure ? failure : ofd_lock(&lockfile->locks, F_WRLCK, lockfile->process, 1);
    sqlite3_free(path);
    if (failure) {
        fail(database, failure);
    }
}

static bool is_locked(const struct lockfile *lockfile, int64_t start, int64_t length) {
    return length > 0 && ofd_find_lock(&lockfile->probe, start, length) != F_UNLCK;
}

/* ---- The write lock ---- */

static bool must_give_way(struct lockfile *lockfile, int64_t ticket, int64_t now_ns) {
    int64_t first = now_ns < lockfile->skips_until_ns ? lockfile->first_counted : FIRST_TICKET;
    if (!is_locked(lockfile, first, ticket - first)) {
        return false;
    }
    if (is_locked(lockfile, BYTE_OF_WRITER, 1)) {
        lockfile->free_since_ns = 0;
    } else if (lockfile->free_since_ns == 0) {
        lockfile->free_since_ns = now_ns;
    } else if (now_ns - lockfile->free_since_ns >= SKIP_AFTER_NS) {
        lockfile->first_counted = ticket;
        lockfile->skips_until_ns = now_ns + SKIP_FOR_NS;
        return false;
    }
    return true;
}

static void drop_ticket(struct lockfile *lockfile) {
    if (lockfile->ticket != 0) {
        ofd_lock(&lockfile->locks, F_UNLCK, lockfile->ticket, 1);
    }
    lockfile->ticket = 0;
    lockfile->free_since_ns = 0;
}

/* Returns 0 with the write lock, EAGAIN with a ticket, or another errno. */
static int try_write_lock(struct lockfile *lockfile) {
    int64_t now_ns = os_monotonic_ns();
    int64_t ticket = lockfile->ticket != 0 ? lockfile->ticket : FIRST_TICKET + now_ns;
    int failure =
        must_give_way(lockfile, ticket, now_ns) ? EAGAIN : ofd_lock(&lockfile->locks, F_WRLCK, BYTE_OF_WRITER, 1);
    if (failure != EAGAIN) {
        lockfile->has_write_lock = !failure;
        drop_ticket(lockfile);
    } else if (lockfile->ticket == 0) {
        failure = ofd_lock(&lockfile->locks, F_RDLCK, ticket, 1);
        lockfile->ticket = failure ? 0 : ticket;
        return failure ? failure : EAGAIN;
    }
    return failure;
}

bool lockfile_lock(struct lockfile *lockfile, struct database *database, int64_t until_ns) {
    int failure = try_write_lock(lockfile);
    while (failure == EAGAIN && os_monotonic_ns() < until_ns) {
        platform_sleep(RETRY_PERIOD_NS);
        failure = try_write_lock(lockfile);
    }
    if (failure == EAGAIN) {
        database_check(database, SQLITE_BUSY);
    } else if (failure) {
        fail(database, failure);
    }
    return !failure;
}

void lockfile_unlock(struct lockfile *lockfile) {
    drop_ticket(lockfile);
    if (lockfile->has_write_lock) {
        ofd_lock(&lockfile->locks, F_UNLCK, BYTE_OF_WRITER, 1);
        lockfile->has_write_lock = false;
    }
}

/* ---- Live processes and requests ---- */

bool lockfile_shows_alive(const struct lockfile *lockfile, int64_t process) {
    return process == lockfile->process || is_locked(lockfile, process, 1);
}

/* The lock is shared, because the number of a transaction that has failed is given out again. */
void lockfile_hold(struct lockfile *lockfile, struct database *database, int64_t number) {
    int failure = ofd_lock(&lockfile->locks, F_RDLCK, FIRST_REQUEST + number, 1);
    if (failure) {
        fail(database, failure);
    }
}

void lockfile_release(struct lockfile *lockfile, int64_t number) {
    if (number != 0) {
        ofd_lock(&lockfile->locks, F_UNLCK, FIRST_REQUEST + number, 1);
    }
}

bool lockfile_shows_held(const struct lockfile *lockfile, int64_t number) {
    return number > 0 && number < FIRST_REQUEST && is_locked(lockfile, FIRST_REQUEST + number, 1);
}

void lockfile_close(struct lockfile *lockfile) {
    ofd_close(&lockfile->locks);
    ofd_close(&lockfile->probe);
}
