/* malloc and related functions, for the whole process. Most of the libraries have no hook for an allocator, so a call's
 * return address tells its origin. */
#include "allocator.h"

#include "expect.h"
#include "faults.h"
#include "leaks.h"

#include <errno.h>
#include <link.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define OPTIONAL __attribute__((weak, visibility("default")))

/* A sanitizer's allocator, if there is one, and otherwise glibc's. */
OPTIONAL void *__interceptor_malloc(size_t size);
OPTIONAL void *__interceptor_calloc(size_t count, size_t size);
OPTIONAL void *__interceptor_realloc(void *block, size_t size);
OPTIONAL void __interceptor_free(void *block);
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);
#define REAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

static const char *const LIBRARIES[] = {"/libyaml",  "/libmsgpack", "/libsqlite",
                                        "/libevent", "/libhiredis", "/libmicrohttpd"};

enum { MOST_CALLERS = 32 };

static struct caller {
    uintptr_t start;
    size_t size;
    enum origin origin;
} callers[MOST_CALLERS];

static size_t caller_count;

static bool is_swept_library(const char *path) {
    for (size_t i = 0; i < sizeof LIBRARIES / sizeof *LIBRARIES; i++) {
        if (strstr(path, LIBRARIES[i])) {
            return true;
        }
    }
    return false;
}

static int note_object(struct dl_phdr_info *object, size_t size, void *nothing) {
    (void)size;
    (void)nothing;
    bool is_program = caller_count == 0;
    for (int i = 0; i < object->dlpi_phnum && (is_program || is_swept_library(object->dlpi_name)); i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X)) {
            EXPECT(caller_count < MOST_CALLERS);
            callers[caller_count++] = (struct caller){object->dlpi_addr + segment->p_vaddr, segment->p_memsz,
                                                      is_program ? ORIGIN_MOONQ : ORIGIN_LIBRARIES};
        }
    }
    return 0;
}

void allocator_find_callers(void) {
    dl_iterate_phdr(note_object, NULL);
}

static const struct caller *caller_at(const void *address) {
    for (size_t i = 0; i < caller_count; i++) {
        if ((uintptr_t)address - callers[i].start < callers[i].size) {
            return &callers[i];
        }
    }
    return NULL;
}

static bool refuses(const void *call_site) {
    const struct caller *caller = caller_at(call_site);
    return caller && fault_inject(caller->origin, ENOMEM);
}

static void *track(void *block, void *call_site) {
    return caller_at(call_site) ? leaks_track(block, call_site) : block;
}

EXPORTED void *malloc(size_t size) {
    void *call_site = __builtin_return_address(0);
    return refuses(call_site) ? NULL : track(REAL(malloc)(size), call_site);
}

EXPORTED void *calloc(size_t count, size_t size) {
    void *call_site = __builtin_return_address(0);
    return refuses(call_site) ? NULL : track(REAL(calloc)(count, size), call_site);
}

EXPORTED void *realloc(void *block, size_t size) {
    void *call_site = __builtin_return_address(0);
    if (refuses(call_site)) {
        return NULL;
    }
    leaks_untrack(block);
    return track(REAL(realloc)(block, size), call_site);
}

EXPORTED void free(void *block) {
    leaks_untrack(block);
    REAL(free)(block);
}
