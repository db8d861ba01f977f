#include "leaks.h"

#include "expect.h"

#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/wait.h>

enum { BUCKET_COUNT = 1 << 12, MOST_RESOURCES = 1 << 16 };

struct resource {
    const void *address;
    void *call_site;
    struct resource *next;
};

static _Atomic bool is_watching;
static int first_descriptors;
static int first_threads;

/* Not a mutex, because free is still called after a sanitizer has forgotten the thread. */
static atomic_flag lock = ATOMIC_FLAG_INIT;
static struct resource *buckets[BUCKET_COUNT]; /* under `lock`, like the next three */
static struct resource resources[MOST_RESOURCES];
static size_t used;
static struct resource *spares;

static struct resource **lock_and_find(const void *address) {
    while (atomic_flag_test_and_set(&lock)) {
        sched_yield();
    }
    struct resource **link = &buckets[((uintptr_t)address * UINT64_C(0x9e3779b97f4a7c15) >> 32) % BUCKET_COUNT];
    while (*link && (*link)->address != address) {
        link = &(*link)->next;
    }
    return link;
}

void *leaks_track(void *address, void *call_site) {
    if (!address || !is_watching) {
        return address;
    }
    struct resource **link = lock_and_find(address);
    if (!*link) {
        EXPECT(used < MOST_RESOURCES);
        *link = spares ? spares : &resources[used++];
        spares = (*link)->next;
        **link = (struct resource){address, call_site};
    }
    atomic_flag_clear(&lock);
    return address;
}

void leaks_untrack(const void *address) {
    if (!address || !is_watching) {
        return;
    }
    struct resource **link = lock_and_find(address);
    struct resource *resource = *link;
    if (resource) {
        *link = resource->next;
        *resource = (struct resource){.next = spares};
        spares = resource;
    }
    atomic_flag_clear(&lock);
}

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    EXPECT(folder);
    int count = 0;
    while (readdir(folder)) {
        count++;
    }
    closedir(folder);
    return count;
}

void leaks_begin(void) {
    first_descriptors = count_entries("/proc/self/fd");
    first_threads = count_entries("/proc/self/task");
    is_watching = true;
}

void leaks_expect_none(void) {
    /* A thread lingers for a moment after it is joined. One that stays ends the trial as a hang. */
    while (count_entries("/proc/self/task") > first_threads) {
        usleep(100);
    }
    is_watching = false;
    EXPECT(count_entries("/proc/self/fd") == first_descriptors);
    EXPECT(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
    for (size_t i = 0; i < used; i++) {
        if (resources[i].address) {
            backtrace_symbols_fd(&resources[i].call_site, 1, STDERR_FILENO);
            FAIL("the memory that was taken there has leaked");
        }
    }
}
