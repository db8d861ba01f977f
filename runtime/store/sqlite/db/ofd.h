/* A descriptor for locks that belong to its open file description.
 *
 * A process loses its ordinary POSIX locks on a file when any of its code closes any descriptor of that file. These
 * locks stay, and they conflict with ordinary ones as if they were another process's. But a forked child would keep
 * them alive after its parent's death, so it inherits neither these descriptors nor their mappings. */
#ifndef MOONQ_STORE_SQLITE_DB_OFD_H
#define MOONQ_STORE_SQLITE_DB_OFD_H

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed one is closed. An open one must not move. */
struct ofd {
    bool is_open;
    int descriptor;
    struct ofd *next;
};

/* With a `model`, a missing file is created with that file's mode and owner. Returns 0 or an errno. */
int ofd_open(struct ofd *ofd, const char *path, const char *model);
/* Frees its locks. Accepts a closed one. */
void ofd_close(struct ofd *ofd);

/* `type` is F_RDLCK, F_WRLCK or F_UNLCK. It does not wait. Returns 0, EAGAIN for a conflict, or another errno. */
int ofd_lock(const struct ofd *ofd, int type, int64_t start, int64_t length);
/* The type of a lock that anyone else has in the range, or F_UNLCK. A failure counts as F_WRLCK. */
int ofd_find_lock(const struct ofd *ofd, int64_t start, int64_t length);

/* A shared, writable mapping for munmap(), or NULL with errno set. */
void *ofd_map(const struct ofd *ofd, int64_t start, size_t length);

#endif
