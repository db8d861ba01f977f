/* The VFS that gives SQLite the locks of ofd.c. */
#include "store/sqlite/db/locks.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* These offsets are part of SQLite's file format. */
enum { PENDING_BYTE = 0x40000000, RESERVED_BYTE, FIRST_SHARED_BYTE, SHARED_BYTES = 510 };
enum { FIRST_SLOT_BYTE = 120, IN_USE_BYTE = FIRST_SLOT_BYTE + SQLITE_SHM_NLOCK };
enum { WRITER_SLOT, CHECKPOINT_SLOT };

static struct vfs *vfs_of(const sqlite3_file *file) {
    return (struct vfs *)((char *)file->pMethods - offsetof(struct vfs, methods));
}

/* SQLite takes the cause of an I/O error from errno. */
static int status_of(int failure, int status_of_error) {
    if (failure == 0 || failure == EAGAIN) {
        return failure ? SQLITE_BUSY : SQLITE_OK;
    }
    errno = failure;
    return status_of_error;
}

/* ---- Locks on the database ---- */

/* A writer that waits for the readers to leave keeps new ones out with the pending byte. */
static int lock_shared(const struct ofd *locks) {
    int failure = ofd_lock(locks, F_RDLCK, PENDING_BYTE, 1);
    if (!failure) {
        failure = ofd_lock(locks, F_RDLCK, FIRST_SHARED_BYTE, SHARED_BYTES);
        ofd_lock(locks, F_UNLCK, PENDING_BYTE, 1);
    }
    return failure;
}

static int lock_exclusive(struct vfs *vfs) {
    int failure = ofd_lock(&vfs->locks, F_WRLCK, PENDING_BYTE, 1);
    if (failure) {
        return failure;
    }
    vfs->level = SQLITE_LOCK_PENDING;
    return ofd_lock(&vfs->locks, F_WRLCK, FIRST_SHARED_BYTE, SHARED_BYTES);
}

static int raise_lock(sqlite3_file *file, int level) {
    struct vfs *vfs = vfs_of(file);
    if (level <= vfs->level) {
        return SQLITE_OK;
    }
    int failure;
    if (level == SQLITE_LOCK_SHARED) {
        failure = lock_shared(&vfs->locks);
    } else if (level == SQLITE_LOCK_RESERVED) {
        failure = ofd_lock(&vfs->locks, F_WRLCK, RESERVED_BYTE, 1);
    } else {
        failure = lock_exclusive(vfs);
    }
    vfs->level = failure ? vfs->level : level;
    return status_of(failure, SQLITE_IOERR_LOCK);
}

static int lower_lock(sqlite3_file *file, int level) {
    struct vfs *vfs = vfs_of(file);
    if (level >= vfs->level) {
        return SQLITE_OK;
    }
    int type = level == SQLITE_LOCK_SHARED ? F_RDLCK : F_UNLCK;
    int failure = ofd_lock(&vfs->locks, type, FIRST_SHARED_BYTE, SHARED_BYTES);
    if (!failure) {
        failure = ofd_lock(&vfs->locks, F_UNLCK, PENDING_BYTE, FIRST_SHARED_BYTE - PENDING_BYTE);
    }
    vfs->level = failure ? vfs->level : level;
    return status_of(failure, SQLITE_IOERR_UNLOCK);
}

static int check_reserved_lock(sqlite3_file *file, int *is_reserved) {
    const struct vfs *vfs = vfs_of(file);
    *is_reserved = vfs->level > SQLITE_LOCK_SHARED || ofd_find_lock(&vfs->locks, RESERVED_BYTE, 1) != F_UNLCK;
    return SQLITE_OK;
}

/* ---- The WAL's index ---- */

/* An index that nobody uses may be stale, so its first user empties it, and SQLite builds it again. */
static int join_users(const struct ofd *index) {
    int found = ofd_find_lock(index, IN_USE_BYTE, 1);
    int failure = found == F_WRLCK ? EAGAIN : 0;
    if (found == F_UNLCK) {
        failure = ofd_lock(index, F_WRLCK, IN_USE_BYTE, 1);
        if (!failure && ftruncate(index->descriptor, 0) != 0) {
            failure = errno;
            ofd_lock(index, F_UNLCK, IN_USE_BYTE, 1);
        }
    }
    return failure ? failure : ofd_lock(index, F_RDLCK, IN_USE_BYTE, 1);
}

static int open_index(struct vfs *vfs) {
    if (!vfs->index_path && !(vfs->index_path = sqlite3_mprintf("%s-shm", vfs->path))) {
        return SQLITE_IOERR_NOMEM;
    }
    int failure = vfs->index.is_open ? 0 : ofd_open(&vfs->index, vfs->index_path, vfs->path);
    if (!failure) {
        failure = join_users(&vfs->index);
    }
    vfs->uses_index = !failure;
    return status_of(failure, SQLITE_IOERR_SHMOPEN);
}

/* A page of memory may be larger than a region. */
static size_t offset_in_page(const struct vfs *vfs, size_t region) {
    return region * vfs->region_size % (size_t)sysconf(_SC_PAGESIZE);
}

/* Blocks are allocated first, because a full disk would otherwise be a SIGBUS. */
static int map_next_region(struct vfs *vfs) {
    size_t start = vfs->regions.count * vfs->region_size;
    size_t offset = offset_in_page(vfs, vfs->regions.count);
    int failure = posix_fallocate(vfs->index.descriptor, (off_t)start, (off_t)vfs->region_size);
    if (failure) {
        return status_of(failure, SQLITE_IOERR_SHMSIZE);
    }
    if (!ring_reserve(&vfs->regions, 1)) {
        return SQLITE_IOERR_NOMEM;
    }
    char *mapping = ofd_map(&vfs->index, (int64_t)(start - offset), offset + vfs->region_size);
    if (!mapping) {
        return SQLITE_IOERR_SHMMAP;
    }
    ring_push(&vfs->regions, mapping + offset);
    return SQLITE_OK;
}

static int map_index(sqlite3_file *file, int region, int region_size, int extends, void volatile **memory) {
    struct vfs *vfs = vfs_of(file);
    *memory = NULL;
    vfs->region_size = (size_t)region_size;
    int status = vfs->uses_index ? SQLITE_OK : open_index(vfs);
    if (status == SQLITE_OK && !extends && vfs->regions.count <= (size_t)region) {
        struct stat found;
        if (fstat(vfs->index.descriptor, &found) != 0) {
            return SQLITE_IOERR_SHMSIZE;
        }
        if (found.st_size < (off_t)(region + 1) * region_size) {
            return SQLITE_OK;
        }
    }
    while (status == SQLITE_OK && vfs->regions.count <= (size_t)region) {
        status = map_next_region(vfs);
    }
    *memory = status == SQLITE_OK ? ring_at(&vfs->regions, (size_t)region) : NULL;
    return status;
}

/* Before SQLite 3.51.3, a checkpoint that overlaps another connection's commit can lose pages of the WAL. So the
 * writer's lock here includes the checkpoint's, which keeps out the checkpoints of other programs too. */
static unsigned with_implied_slots(unsigned slots) {
    return slots & 1U << WRITER_SLOT ? slots | 1U << CHECKPOINT_SLOT : slots;
}

/* `slots` has a bit for each, and they are neighbours. */
static int lock_slots(const struct vfs *vfs, int type, unsigned slots) {
    return slots ? ofd_lock(&vfs->index, type, FIRST_SLOT_BYTE + __builtin_ctz(slots), __builtin_popcount(slots)) : 0;
}

static int lock_index(sqlite3_file *file, int first_slot, int count, int flags) {
    struct vfs *vfs = vfs_of(file);
    unsigned slots = ((1U << count) - 1) << first_slot;
    int failure;
    if (flags & SQLITE_SHM_UNLOCK) {
        vfs->exclusive_slots &= ~slots;
        failure = lock_slots(vfs, F_UNLCK, with_implied_slots(slots) & ~with_implied_slots(vfs->exclusive_slots));
    } else if (flags & SQLITE_SHM_SHARED) {
        failure = lock_slots(vfs, F_RDLCK, slots);
    } else {
        failure = lock_slots(vfs, F_WRLCK, with_implied_slots(slots));
        vfs->exclusive_slots |= failure ? 0 : slots;
    }
    return status_of(failure, SQLITE_IOERR_SHMLOCK);
}

static int close_index(sqlite3_file *file, int deletes) {
    struct vfs *vfs = vfs_of(file);
    for (size_t region = 0; region < vfs->regions.count; region++) {
        size_t offset = offset_in_page(vfs, region);
        munmap((char *)ring_at(&vfs->regions, region) - offset, offset + vfs->region_size);
    }
    if (deletes && vfs->index.is_open) {
        unlink(vfs->index_path);
    }
    ring_free(&vfs->regions);
    ofd_close(&vfs->index);
    sqlite3_free(vfs->index_path);
    vfs->regions = (struct ring){0};
    vfs->index_path = NULL;
    vfs->uses_index = false;
    vfs->exclusive_slots = 0;
    return SQLITE_OK;
}

/* ---- Files ---- */

static int close_file(sqlite3_file *file) {
    struct vfs *vfs = vfs_of(file);
    close_index(file, false);
    ofd_close(&vfs->locks);
    file->pMethods = vfs->system_methods;
    return file->pMethods->xClose(file);
}

static void replace_methods(struct vfs *vfs, sqlite3_file *file) {
    vfs->system_methods = file->pMethods;
    vfs->methods = *file->pMethods;
    vfs->methods.xClose = close_file;
    vfs->methods.xLock = raise_lock;
    vfs->methods.xUnlock = lower_lock;
    vfs->methods.xCheckReservedLock = check_reserved_lock;
    vfs->methods.xShmMap = map_index;
    vfs->methods.xShmLock = lock_index;
    vfs->methods.xShmUnmap = close_index;
    file->pMethods = &vfs->methods;
}

/* SQLite takes no locks on the WAL or a journal. It closes a file that has methods even if this fails. */
static int open_file(sqlite3_vfs *interface, const char *path, sqlite3_file *file, int flags, int *granted_flags) {
    struct vfs *vfs = (struct vfs *)interface;
    int status = vfs->system->xOpen(vfs->system, path, file, flags, granted_flags);
    if (status != SQLITE_OK || !(flags & SQLITE_OPEN_MAIN_DB)) {
        return status;
    }
    vfs->path = path;
    replace_methods(vfs, file);
    return status_of(ofd_open(&vfs->locks, path, NULL), SQLITE_CANTOPEN);
}

int vfs_register(struct vfs *vfs) {
    sqlite3_vfs *system = sqlite3_vfs_find("unix");
    if (!system) {
        return SQLITE_NOMEM;
    }
    snprintf(vfs->name, sizeof vfs->name, "moonq-%p", (void *)vfs);
    vfs->interface = (sqlite3_vfs){
        .iVersion = 1,
        .szOsFile = system->szOsFile,
        .mxPathname = system->mxPathname,
        .zName = vfs->name,
        .xOpen = open_file,
        .xDelete = system->xDelete,
        .xAccess = system->xAccess,
        .xFullPathname = system->xFullPathname,
        .xRandomness = system->xRandomness,
        .xSleep = system->xSleep,
        .xCurrentTime = system->xCurrentTime,
        .xGetLastError = system->xGetLastError,
    };
    int status = sqlite3_vfs_register(&vfs->interface, false);
    vfs->system = status == SQLITE_OK ? system : NULL;
    return status;
}

void vfs_unregister(struct vfs *vfs) {
    if (vfs->system) {
        sqlite3_vfs_unregister(&vfs->interface);
    }
}
