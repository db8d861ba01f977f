#include "trials.h"

#include "expect.h"
#include "leaks.h"
#include "tracker.h"

#include <dirent.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { RUNNER_COUNT = 8, LEAST_TRIALS_A_RUNNER = 3, SECONDS_BEFORE_A_HANG = 55 };

const char *const ORIGIN_NAMES[ORIGIN_COUNT] = {"moonq", "libraries", "lua", "arenas", "descriptors"};

static struct runner {
    pid_t process; /* 0 while it is free */
    struct plan *plan;
    char plan_path[PATH_MAX];
    char folder[PATH_MAX];
    FILE *stderr_file; /* held back, so that the output of two trials is not mixed */
} runners[RUNNER_COUNT];

static const struct scenario *current_scenario;

/* Shared with the runners' processes. */
static struct progress {
    _Atomic long taken;
    _Atomic long injected;
} * progress;

static void empty_folder(const char *path) {
    DIR *folder = opendir(path);
    EXPECT(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        unlinkat(dirfd(folder), entry->d_name, 0);
    }
    closedir(folder);
}

static void clear_stderr(const struct runner *runner) {
    rewind(runner->stderr_file);
    EXPECT(ftruncate(fileno(runner->stderr_file), 0) == 0);
}

static void run_trial(const struct runner *runner) {
    uint64_t entropy;
    char prefix[32];
    EXPECT(getentropy(&entropy, sizeof entropy) == 0);
    snprintf(prefix, sizeof prefix, "sweep%llx", (unsigned long long)entropy);
    setenv("SWEEP_PREFIX", prefix, true);
    setenv("SWEEP_FOLDER", runner->folder, true);
    setenv("SWEEP_PLAN", runner->plan_path, true);
    empty_folder(runner->folder);
    faults_follow(runner->plan);
    tracker_begin();
    alarm(SECONDS_BEFORE_A_HANG);
    current_scenario->phase();
}

/* This trial also has the libraries set up what they keep for good, which would otherwise look like leaks. */
void trials_prepare(const struct scenario *scenario, const char *scratch, long counts[ORIGIN_COUNT]) {
    current_scenario = scenario;
    fixture = scenario->fixture;
    progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(progress != MAP_FAILED);
    for (int i = 0; i < RUNNER_COUNT; i++) {
        snprintf(runners[i].plan_path, PATH_MAX, "%s/plan-%d", scratch, i);
        snprintf(runners[i].folder, PATH_MAX, "%s/runner-%d", scratch, i);
        mkdir(runners[i].folder, 0700);
        runners[i].plan = plan_map(runners[i].plan_path);
        *runners[i].plan = (struct plan){0};
        runners[i].stderr_file = tmpfile();
        EXPECT(runners[i].stderr_file && setvbuf(runners[i].stderr_file, NULL, _IONBF, 0) == 0);
    }
    run_trial(runners);
    alarm(0);
    faults_follow(NULL);
    for (enum origin origin = 0; origin < ORIGIN_COUNT; origin++) {
        counts[origin] = runners->plan->counts[origin];
    }
}

/* ---- In a runner's process ---- */

/* A sanitizer may have reported an error in a child process, whose exit the runtime has recovered from. */
static void expect_no_finding(const struct runner *runner) {
    char line[1024];
    rewind(runner->stderr_file);
    while (fgets(line, sizeof line, runner->stderr_file)) {
        if (strstr(line, "SUMMARY: ") || strstr(line, "runtime error: ")) {
            _exit(EXIT_FAILURE);
        }
    }
    if (!getenv("SWEEP_LOG")) {
        clear_stderr(runner);
    }
}

/* NOLINTBEGIN(bugprone-signal-handler): the trial is lost already. */
static void report_hang(int signal_number) {
    (void)signal_number;
    void *trace[DEEPEST_TRACE];
    backtrace_symbols_fd(trace, backtrace(trace, DEEPEST_TRACE), STDERR_FILENO);
    FAIL("it hangs there. The last error was: %s", failure.message);
}
/* NOLINTEND(bugprone-signal-handler) */

static _Noreturn void serve_runner(const struct runner *runner, const struct point *points, long count) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGALRM, report_hang);
    dup2(fileno(runner->stderr_file), STDERR_FILENO);
    for (long index; (index = progress->taken++) < count;) {
        *runner->plan = (struct plan){points[index]};
        leaks_begin();
        run_trial(runner);
        leaks_expect_none();
        expect_no_finding(runner);
        progress->injected += runner->plan->was_injected;
    }
    _exit(EXIT_SUCCESS);
}

/* ---- In the parent process ---- */

static void start_runner(struct runner *runner, const struct point *points, long count) {
    clear_stderr(runner);
    runner->process = fork();
    EXPECT(runner->process >= 0);
    if (runner->process == 0) {
        serve_runner(runner, points, count);
    }
}

static void forward_stderr(const struct runner *runner) {
    char line[1024];
    rewind(runner->stderr_file);
    while (fgets(line, sizeof line, runner->stderr_file)) {
        fputs(line, stderr);
    }
}

static void report(const struct plan *plan, int status) {
    const struct point *point = &plan->point;
    const char *ending = WIFSIGNALED(status) ? "crashed" : "failed";
    fprintf(stderr, "%s %s %s %ld %s has %s. The first fault was at:\n", fixture->name, current_scenario->name,
            ORIGIN_NAMES[point->origin], point->number, point->lasts ? "lasting" : "once", ending);
    backtrace_symbols_fd(plan->trace, plan->depth, STDERR_FILENO);
}

struct trial_stats trials_run(const struct point *points, long count) {
    long failed = 0;
    *progress = (struct progress){0};
    for (int i = 0; i < RUNNER_COUNT && i * LEAST_TRIALS_A_RUNNER < count; i++) {
        start_runner(&runners[i], points, count);
    }
    int status;
    for (pid_t process; (process = wait(&status)) > 0;) {
        struct runner *runner = runners;
        while (runner->process != process) {
            runner++;
        }
        runner->process = 0;
        forward_stderr(runner);
        if (status != 0) {
            failed++;
            report(runner->plan, status);
            start_runner(runner, points, count);
        }
    }
    return (struct trial_stats){progress->injected + failed, failed};
}
