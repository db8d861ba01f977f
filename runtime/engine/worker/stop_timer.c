#include "engine/worker/stop_timer.h"

#include "base/numbers.h"
#include "moonq.h"

/* The first signal nearly always works, but each finalizer that loops needs a few more. So the readings are quick at
 * first, and afterwards for as long as the code is running. */
enum { QUICK_READINGS = 10 };
static const int64_t QUICK_PERIOD_NS = 100000;
static const int64_t SLOW_PERIOD_NS = 2 * MOONQ_MILLISECOND;
static const int64_t LONGEST_SIGNAL_GAP_NS = 8 * MOONQ_MILLISECOND;

/* One reading says little about a long interval, in which the reader itself was starved or suspended. So it takes at
 * least this many readings to use up the limit in real time. */
enum { FEWEST_BLOCKED_READINGS = 10 };
/* Where blocked code cannot be told from starved code, real time passes this many times more slowly. It must still
 * pass, or a deadlock on a machine that is always busy would never end. */
enum { UNKNOWN_STATE_SLOWDOWN = 10, LOCKED_SLOWDOWN = 60 };

int64_t stop_timer_start(struct stop_timer *timer, int64_t limit_ns, int64_t os_ns, int64_t cpu_ns) {
    *timer = (struct stop_timer){.limit_ns = limit_ns, .os_ns = os_ns, .cpu_ns = cpu_ns};
    return os_ns + QUICK_PERIOD_NS;
}

static int64_t time_blocked_ns(const struct stop_timer *timer, int64_t os_ns, enum run_state state) {
    if (state == RUN_STATE_RUNNABLE) {
        return 0;
    }
    int64_t elapsed_ns = min_i64(os_ns - timer->os_ns, timer->limit_ns / FEWEST_BLOCKED_READINGS);
    if (state == RUN_STATE_LOCKED) {
        return elapsed_ns / LOCKED_SLOWDOWN;
    }
    return state == RUN_STATE_BLOCKED ? elapsed_ns : elapsed_ns / UNKNOWN_STATE_SLOWDOWN;
}

/* Code that has not run since the last signal has yet to receive that one. A signal makes blocked code runnable, which
 * on a busy machine halts the timer for a while, so such code gets fewer signals the longer it has ignored them. */
static bool is_signal_due(const struct stop_timer *timer, enum run_state state) {
    int64_t gap_ns = state == RUN_STATE_BLOCKED ? min_i64(timer->used_ns / 4, LONGEST_SIGNAL_GAP_NS) : 0;
    return timer->used_ns - timer->used_at_signal_ns > gap_ns;
}

struct stop_advice stop_timer_update(struct stop_timer *timer, int64_t os_ns, int64_t cpu_ns, enum run_state state) {
    bool is_running = state == RUN_STATE_RUNNABLE && cpu_ns > timer->cpu_ns;
    timer->used_ns += max_i64(cpu_ns - timer->cpu_ns, time_blocked_ns(timer, os_ns, state));
    timer->os_ns = os_ns;
    timer->cpu_ns = cpu_ns;
    bool should_signal = is_signal_due(timer, state);
    if (should_signal) {
        timer->used_at_signal_ns = timer->used_ns;
    }
    timer->readings += timer->readings < QUICK_READINGS;
    int64_t period_ns = is_running || timer->readings < QUICK_READINGS ? QUICK_PERIOD_NS : SLOW_PERIOD_NS;
    return (struct stop_advice){timer->used_ns >= timer->limit_ns, should_signal, os_ns + period_ns};
}

/* The threads are starved if they got less than three quarters of a core each. */
void starvation_update(struct starvation *starvation, int64_t os_ns, int64_t cpu_ns, unsigned runnable) {
    bool is_starved = runnable > 0 && (cpu_ns - starvation->cpu_ns) / runnable < (os_ns - starvation->os_ns) / 4 * 3;
    *starvation = (struct starvation){is_starved, os_ns, cpu_ns};
}
