/* Locks that belong to an open file description. */
#include "store/sqlite/db/locks.h"

#include "os/sync.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Forks ---- */

static struct lock fork_lock;
static LIST_HEAD(, ofd) all_open; /* under `fork_lock` */
static bool watches_forks;        /* under `fork_lock` */

static void before_fork(void) {
    lock_acquire(&fork_lock);
}

static void after_fork(void) {
    lock_release(&fork_lock);
}

static void after_fork_in_child(void) {
    for (struct ofd *ofd; (ofd = LIST_FIRST(&all_open));) {
        LIST_REMOVE(ofd, link);
        close(ofd->descriptor);
        *ofd = (struct ofd){.descriptor = -1};
    }
    lock_release(&fork_lock);
}

/* ---- Opening ---- */

enum { OPEN_FLAGS = O_RDWR | O_CLOEXEC };

/* Whoever may use the database must be able to use this file, even if root has made it. */
static int create_like(const char *path, const char *model) {
    struct stat status;
    int descriptor = stat(model, &status) == 0 ? open(path, OPEN_FLAGS | O_CREAT | O_EXCL, 0600) : -1;
    if (descriptor < 0) {
        return errno == EEXIST ? open(path, OPEN_FLAGS | O_NOFOLLOW) : -1;
    }
    if (fchmod(descriptor, status.st_mode & 0666) != 0 ||
        (geteuid() == 0 && fchown(descriptor, status.st_uid, status.st_gid) != 0)) {
        /* Some file systems have neither modes nor owners. */
        errno = 0;
    }
    return descriptor;
}

int ofd_open(struct ofd *ofd, const char *path, const char *model) {
    lock_acquire(&fork_lock);
    int failure = watches_forks ? 0 : pthread_atfork(before_fork, after_fork, after_fork_in_child);
    watches_forks = !failure;
    if (!failure) {
        ofd->descriptor = model ? create_like(path, model) : open(path, OPEN_FLAGS);
        failure = ofd->descriptor < 0 ? errno : 0;
    }
    if (!failure) {
        ofd->is_open = true;
        LIST_INSERT_HEAD(&all_open, ofd, link);
    }
    lock_release(&fork_lock);
    return failure;
}

/* Closing alone would leave the locks with a spawned child that has not reached its exec yet. */
void ofd_close(struct ofd *ofd) {
    if (!ofd->is_open) {
        return;
    }
    ofd_lock(ofd, F_UNLCK, 0, 0);
    lock_acquire(&fork_lock);
    LIST_REMOVE(ofd, link);
    close(ofd->descriptor);
    lock_release(&fork_lock);
    *ofd = (struct ofd){.descriptor = -1};
}

/* ---- Using ---- */

int ofd_lock(const struct ofd *ofd, int type, int64_t start, int64_t length) {
    struct flock range = {.l_type = (short)type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return fcntl(ofd->descriptor, F_OFD_SETLK, &range) == 0 ? 0 : errno;
}

int ofd_find_lock(const struct ofd *ofd, int64_t start, int64_t length) {
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return fcntl(ofd->descriptor, F_OFD_GETLK, &range) == 0 ? range.l_type : F_WRLCK;
}

void *ofd_map(const struct ofd *ofd, int64_t start, size_t length) {
    lock_acquire(&fork_lock);
    void *mapping = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, ofd->descriptor, start);
    if (mapping != MAP_FAILED && madvise(mapping, length, MADV_DONTFORK) != 0) {
        munmap(mapping, length);
        mapping = MAP_FAILED;
    }
    lock_release(&fork_lock);
    return mapping == MAP_FAILED ? NULL : mapping;
}
