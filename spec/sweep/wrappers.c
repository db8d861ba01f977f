/* The other functions through which moonq takes something from the system. rules.mk has the linker send moonq's calls
 * to every __wrap_ function of this program. */
#include "faults.h"
#include "leaks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define DECLARE(type, name, parameters)                                                                                \
    type __real_##name parameters;                                                                                     \
    type __wrap_##name parameters

/* A failed call sets errno to `reason` and returns `refusal`. */
#define WRAP(type, name, parameters, arguments, reason, refusal)                                                       \
    DECLARE(type, name, parameters);                                                                                   \
    type __wrap_##name parameters {                                                                                    \
        return fault_inject(ORIGIN_MOONQ, reason) ? (refusal) : __real_##name arguments;                               \
    }

/* For a function whose result goes to free. */
#define WRAP_ALLOCATOR(name, parameters, arguments)                                                                    \
    DECLARE(void *, name, parameters);                                                                                 \
    void *__wrap_##name parameters {                                                                                   \
        return fault_inject(ORIGIN_MOONQ, ENOMEM) ? NULL                                                               \
                                                  : leaks_track(__real_##name arguments, __builtin_return_address(0)); \
    }

typedef int (*comparison)(const void *, const void *);

/* ---- Memory ---- */

WRAP_ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP_ALLOCATOR(strdup, (const char *text), (text))
WRAP_ALLOCATOR(strndup, (const char *text, size_t size), (text, size))
WRAP_ALLOCATOR(tsearch, (const void *key, void **root, comparison compare), (key, root, compare))

WRAP(char *, realpath, (const char *path, char *resolved), (path, resolved), ENOMEM, NULL)
WRAP(char *, getcwd, (char *path, size_t size), (path, size), ENOMEM, NULL)
WRAP(int, pthread_getattr_np, (pthread_t thread, pthread_attr_t *attributes), (thread, attributes), ENOMEM, ENOMEM)
WRAP(int, getaddrinfo, (const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **found),
     (host, port, hints, found), ENOMEM, EAI_MEMORY)

DECLARE(void *, reallocarray, (void *block, size_t count, size_t size));
void *__wrap_reallocarray(void *block, size_t count, size_t size) {
    size_t product;
    return __builtin_mul_overflow(count, size, &product) ? NULL : realloc(block, product);
}

DECLARE(int, asprintf, (char **text, const char *format, ...));
int __wrap_asprintf(char **text, const char *format, ...) {
    if (fault_inject(ORIGIN_MOONQ, ENOMEM)) {
        return -1;
    }
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(text, format, arguments);
    va_end(arguments);
    leaks_track(size < 0 ? NULL : *text, __builtin_return_address(0));
    return size;
}

/* With large files, which some of the libraries' flags ask for, glibc gives a function a second name. */
#define WRAP_MMAP(name)                                                                                                \
    DECLARE(void *, name, (void *place, size_t size, int protection, int flags, int descriptor, off_t offset));        \
    void *__wrap_##name(void *place, size_t size, int protection, int flags, int descriptor, off_t offset) {           \
        void *mapping = fault_inject(ORIGIN_MOONQ, ENOMEM)                                                             \
                            ? MAP_FAILED                                                                               \
                            : __real_##name(place, size, protection, flags, descriptor, offset);                       \
        return mapping == MAP_FAILED ? mapping : leaks_track(mapping, __builtin_return_address(0));                    \
    }

WRAP_MMAP(mmap)
WRAP_MMAP(mmap64)

DECLARE(int, munmap, (void *mapping, size_t size));
int __wrap_munmap(void *mapping, size_t size) {
    leaks_untrack(mapping);
    return __real_munmap(mapping, size);
}

/* ---- Descriptors ---- */

WRAP(int, eventfd, (unsigned count, int flags), (count, flags), EMFILE, -1)
WRAP(int, memfd_create, (const char *name, unsigned flags), (name, flags), EMFILE, -1)
WRAP(int, pipe2, (int *ends, int flags), (ends, flags), EMFILE, -1)
WRAP(int, socket, (int family, int type, int protocol), (family, type, protocol), EMFILE, -1)
WRAP(int, socketpair, (int family, int type, int protocol, int *ends), (family, type, protocol, ends), EMFILE, -1)
WRAP(FILE *, fopen, (const char *path, const char *mode), (path, mode), EMFILE, NULL)
WRAP(FILE *, fopen64, (const char *path, const char *mode), (path, mode), EMFILE, NULL)
WRAP(int, scandir, (const char *path, void *entries, int (*keep)(const void *), comparison compare),
     (path, entries, keep, compare), EMFILE, -1)
WRAP(int, scandir64, (const char *path, void *entries, int (*keep)(const void *), comparison compare),
     (path, entries, keep, compare), EMFILE, -1)

#define WRAP_OPEN(name)                                                                                                \
    DECLARE(int, name, (const char *path, int flags, ...));                                                            \
    int __wrap_##name(const char *path, int flags, ...) {                                                              \
        va_list arguments;                                                                                             \
        va_start(arguments, flags);                                                                                    \
        mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;                                                 \
        va_end(arguments);                                                                                             \
        return fault_inject(ORIGIN_MOONQ, EMFILE) ? -1 : __real_##name(path, flags, mode);                             \
    }

WRAP_OPEN(open)
WRAP_OPEN(open64)

/* ---- Threads, timers and processes ---- */

WRAP(int, pthread_create, (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     (thread, attributes, run, argument), EAGAIN, EAGAIN)
WRAP(int, timer_create, (clockid_t clock, struct sigevent *event, timer_t *timer), (clock, event, timer), EAGAIN, -1)
WRAP(int, __clone, (int (*run)(void *), void *stack, int flags, void *argument), (run, stack, flags, argument), EAGAIN,
     -1)
