/* Fails each allocation, thread and descriptor of a scenario in turn.
 *
 *   sweep --list                               names the scenarios, each as FIXTURE PHASE
 *   sweep FIXTURE PHASE                            tries every point
 *   sweep FIXTURE PHASE ORIGIN=COUNT...            tries at most so many points of those origins, evenly spread
 *   sweep FIXTURE PHASE ORIGIN NUMBER once|lasting tries one point, as a failure names it. $SWEEP_LOG shows the log
 *
 * It runs in the project's root. $SCRATCH is an empty folder, and $REDIS_URL a server that it may fill. */
#include "allocator.h"
#include "expect.h"
#include "trials.h"

#include <limits.h>
#include <string.h>

/* More than any phase has open at once. */
enum { MOST_DESCRIPTORS = 20 };

/* One trial frees less than this, and fresh pages would be most of its cost. */
__attribute__((visibility("default"), no_sanitize_address)) const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "quarantine_size_mb=4:allocator_release_to_os_interval_ms=-1:malloc_context_size=8";
}

static const struct scenario *find_scenario(const char *fixture_name, const char *name) {
    for (const struct scenario *scenario = SCENARIOS; scenario->fixture; scenario++) {
        if (strcmp(scenario->fixture->name, fixture_name) == 0 && strcmp(scenario->name, name) == 0) {
            return scenario;
        }
    }
    FAIL("there is no scenario %s %s", fixture_name, name);
}

static enum origin read_origin(const char *word) {
    for (enum origin origin = 0; origin < ORIGIN_COUNT; origin++) {
        if (strncmp(word, ORIGIN_NAMES[origin], strlen(ORIGIN_NAMES[origin])) == 0) {
            return origin;
        }
    }
    FAIL("%s names no origin", word);
}

/* Returns how many trials have failed. */
static long sweep(enum origin origin, long count, long most) {
    long chosen = count < most ? count : most;
    struct point *points = calloc((size_t)chosen * 2 + 1, sizeof *points);
    long size = 0;
    EXPECT(points);
    for (long i = 0; i < chosen; i++) {
        long number = 1 + (2 * i + 1) * count / (2 * chosen);
        if (origin != ORIGIN_ARENAS) {
            points[size++] = (struct point){origin, number, true};
        }
        if (origin != ORIGIN_DESCRIPTORS) {
            points[size++] = (struct point){origin, number, false};
        }
    }
    struct trial_stats trial_stats = trials_run(points, size);
    free(points);
    printf("%s: %ld of %ld points, %ld trials with a fault, %ld failed\n", ORIGIN_NAMES[origin], chosen, count,
           trial_stats.injected, trial_stats.failed);
    fflush(stdout);
    return trial_stats.failed;
}

static long sweep_scenario(const struct scenario *scenario, int count, char **words) {
    long counts[ORIGIN_COUNT];
    EXPECT(getenv("SCRATCH"));
    trials_prepare(scenario, getenv("SCRATCH"), counts);
    counts[ORIGIN_LUA] = scenario->sweeps_lua ? counts[ORIGIN_LUA] : 0;
    counts[ORIGIN_DESCRIPTORS] = MOST_DESCRIPTORS;
    if (count == 3 && !strchr(words[0], '=')) {
        struct point point = {read_origin(words[0]), strtol(words[1], NULL, 10), strcmp(words[2], "once") != 0};
        return trials_run(&point, 1).failed;
    }
    long failed = 0;
    for (enum origin origin = 0; origin < ORIGIN_COUNT && count == 0; origin++) {
        failed += sweep(origin, counts[origin], LONG_MAX);
    }
    for (int i = 0; i < count; i++) {
        const char *sign = strchr(words[i], '=');
        enum origin origin = read_origin(words[i]);
        EXPECT(sign);
        failed += sweep(origin, counts[origin], strtol(sign + 1, NULL, 10));
    }
    return failed;
}

/* Never returns, because LeakSanitizer would then run, and behind another malloc it takes the loader's blocks for
 * leaks. */
int main(int count, char **words) {
    allocator_find_callers();
    if (count == 2 && strcmp(words[1], MOONQ_CHILD_ARGUMENT) == 0) {
        faults_follow(plan_map(getenv("SWEEP_PLAN")));
        _exit(moonq_serve_parent());
    }
    if (count == 2 && strcmp(words[1], "--list") == 0) {
        for (const struct scenario *scenario = SCENARIOS; scenario->fixture; scenario++) {
            printf("%s %s\n", scenario->fixture->name, scenario->name);
        }
        fflush(stdout);
        _exit(EXIT_SUCCESS);
    }
    EXPECT(count >= 3);
    /* A task calls the trial's own server, which no proxy could reach. */
    setenv("no_proxy", "*", true);
    long failed = sweep_scenario(find_scenario(words[1], words[2]), count - 3, words + 3);
    _exit(failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
