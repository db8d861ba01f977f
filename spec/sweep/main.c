/* Fails each allocation, thread and descriptor of a scenario in turn.
 *
 *   sweep --list                               names the scenarios, each as STAGE ACT
 *   sweep STAGE ACT                            tries every point
 *   sweep STAGE ACT ORIGIN=COUNT...            tries at most so many points of those origins, evenly spread
 *   sweep STAGE ACT ORIGIN NUMBER once|lasting tries one point, as a failure names it. $SWEEP_LOG shows the log
 *
 * It runs in the project's root. $SCRATCH is an empty folder, and $REDIS_URL a server that it may fill. */
#include "allocator.h"
#include "trials.h"
#include "verdict.h"

#include <limits.h>
#include <string.h>

/* More than any act has open at once. */
enum { MOST_DESCRIPTORS = 20 };

/* One trial frees less than this, and fresh pages would be most of its cost. */
__attribute__((visibility("default"), no_sanitize_address)) const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "quarantine_size_mb=4:allocator_release_to_os_interval_ms=-1:malloc_context_size=8";
}

static const struct scenario *find_scenario(const char *stage_name, const char *name) {
    for (const struct scenario *scenario = SCENARIOS; scenario->stage; scenario++) {
        if (strcmp(scenario->stage->name, stage_name) == 0 && strcmp(scenario->name, name) == 0) {
            return scenario;
        }
    }
    FAIL("there is no scenario %s %s", stage_name, name);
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
        if (origin != ORIGIN_ZONES) {
            points[size++] = (struct point){origin, number, true};
        }
        if (origin != ORIGIN_DESCRIPTORS) {
            points[size++] = (struct point){origin, number, false};
        }
    }
    struct tally tally = trials_run(points, size);
    free(points);
    printf("%s: %ld of %ld points, %ld trials with a fault, %ld failed\n", ORIGIN_NAMES[origin], chosen, count,
           tally.struck, tally.failed);
    fflush(stdout);
    return tally.failed;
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

/* It never returns, since LeakSanitizer would then run, and behind another malloc that misjudges the loader's blocks.
 */
int main(int count, char **words) {
    allocator_find_callers();
    if (count == 2 && strcmp(words[1], MOONQ_CHILD_ARGUMENT) == 0) {
        faults_follow(plan_map(getenv("SWEEP_PLAN")));
        _exit(moonq_serve_parent());
    }
    if (count == 2 && strcmp(words[1], "--list") == 0) {
        for (const struct scenario *scenario = SCENARIOS; scenario->stage; scenario++) {
            printf("%s %s\n", scenario->stage->name, scenario->name);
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
