#include "faults.h"

#include "expect.h"

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { CALLS_A_THIN_POINT = 64 };

static _Thread_local long thinned_calls = -1;
static struct plan *followed;
static struct rlimit usual_limit;

struct plan *plan_map(const char *path) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    EXPECT(descriptor >= 0 && ftruncate(descriptor, sizeof(struct plan)) == 0);
    struct plan *plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    EXPECT(plan != MAP_FAILED);
    close(descriptor);
    return plan;
}

void faults_follow(struct plan *plan) {
    /* The first trace loads a library, which must not happen inside malloc. */
    void *frame;
    backtrace(&frame, 1);
    EXPECT(getrlimit(RLIMIT_NOFILE, &usual_limit) == 0);
    followed = plan;
}

static void leave_descriptors(long count) {
    int limit = 0;
    for (long left = count; left > 0; limit++) {
        left -= fcntl(limit, F_GETFD) < 0;
    }
    /* poll refuses to watch more descriptors than the limit, so it covers those that are open. */
    while (fcntl(limit, F_GETFD) >= 0) {
        limit++;
    }
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)limit, usual_limit.rlim_max}) == 0);
}

void faults_begin(void) {
    if (followed->point.origin == ORIGIN_DESCRIPTORS) {
        followed->was_injected = true;
        leave_descriptors(followed->point.number - 1);
    } else {
        followed->is_armed = true;
    }
}

void faults_end(void) {
    followed->is_armed = false;
    EXPECT(setrlimit(RLIMIT_NOFILE, &usual_limit) == 0);
}

bool faults_were_injected(void) {
    return followed->was_injected;
}

void faults_sample(bool is_on) {
    thinned_calls = is_on ? 0 : -1;
}

bool fault_inject(enum origin origin, int reason) {
    if (!followed || !followed->is_armed) {
        return false;
    }
    const struct point *point = &followed->point;
    bool is_point = thinned_calls < 0 || thinned_calls++ % CALLS_A_THIN_POINT == 0;
    bool is_first =
        is_point && atomic_fetch_add(&followed->counts[origin], 1) + 1 == point->number && origin == point->origin;
    if (is_first) {
        followed->depth = backtrace(followed->trace, DEEPEST_TRACE);
        followed->was_injected = true;
    }
    bool strikes = is_first || (point->lasts && followed->was_injected && origin != ORIGIN_ARENAS);
    if (strikes) {
        errno = reason;
    }
    return strikes;
}
