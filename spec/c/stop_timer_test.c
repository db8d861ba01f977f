#include "check.h"
#include "engine/worker/stop_timer.h"
#include "os/clock.h"
#include "os/platform.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static const int64_t MS = MOONQ_MILLISECOND;

/* Code under a forced stop, on a machine whose time is made up. */
struct simulation {
    struct stop_timer timer;
    struct stop_advice advice;
    int64_t os_ns;
    int64_t cpu_ns;
    int signals;
};

static struct simulation begin(void) {
    struct simulation run = {.os_ns = 5000 * MS, .cpu_ns = 3000 * MS};
    run.advice.next_reading_ns = stop_timer_start(&run.timer, MOONQ_SECOND, run.os_ns, run.cpu_ns);
    return run;
}

static void read_after(struct simulation *run, int64_t elapsed_ns, int64_t cpu_ns, enum run_state state) {
    run->os_ns += elapsed_ns;
    run->cpu_ns += cpu_ns;
    run->advice = stop_timer_update(&run->timer, run->os_ns, run->cpu_ns, state);
    run->signals += run->advice.should_signal;
}

/* Takes every reading on time, while the code gets this share of a core. Returns the milliseconds until the code was
 * stuck, or `most_ms`. */
static int64_t pass(struct simulation *run, int64_t most_ms, double share, enum run_state state) {
    int64_t began_ns = run->os_ns;
    while (!run->advice.is_stuck && run->os_ns - began_ns < most_ms * MS) {
        int64_t elapsed_ns = run->advice.next_reading_ns - run->os_ns;
        read_after(run, elapsed_ns, (int64_t)((double)elapsed_ns * share), state);
    }
    return min_i64((run->os_ns - began_ns) / MS, most_ms);
}

static bool is_near(int64_t expected_ms, int64_t actual_ms) {
    return actual_ms >= expected_ms && actual_ms <= expected_ms + 2;
}

TEST(runnable_code_is_stuck_after_a_second_of_processor_time_however_long_that_takes) {
    static const int RIVALS[] = {1, 20, 200};
    for (size_t i = 0; i < sizeof RIVALS / sizeof *RIVALS; i++) {
        struct simulation run = begin();
        CHECK(is_near(1000 * RIVALS[i], pass(&run, 1000000, 1.0 / RIVALS[i], RUN_STATE_RUNNABLE)));
    }
}

TEST(code_that_gets_no_core_is_never_stuck_and_gets_no_more_signals) {
    struct simulation run = begin();
    pass(&run, 600000, 0, RUN_STATE_RUNNABLE);
    CHECK(!run.advice.is_stuck);
    CHECK_EQUAL(0, run.signals);
}

TEST(blocked_code_is_stuck_after_a_second_whether_or_not_signals_wake_it) {
    struct simulation woken = begin();
    CHECK(is_near(1000, pass(&woken, 60000, 0.01, RUN_STATE_BLOCKED)));
    CHECK(woken.signals >= 100 && woken.signals < 150);
    struct simulation never_woken = begin();
    CHECK(is_near(1000, pass(&never_woken, 60000, 0, RUN_STATE_BLOCKED)));
}

TEST(running_and_blocking_add_up_and_starving_does_not) {
    struct simulation run = begin();
    pass(&run, 400, 1, RUN_STATE_RUNNABLE);
    pass(&run, 5000, 0, RUN_STATE_RUNNABLE);
    pass(&run, 300, 0, RUN_STATE_BLOCKED);
    CHECK(is_near(298, pass(&run, 60000, 1, RUN_STATE_RUNNABLE)));
}

TEST(a_suspension_of_the_whole_process_makes_no_code_stuck) {
    struct simulation run = begin();
    read_after(&run, 3600 * MOONQ_SECOND, 0, RUN_STATE_BLOCKED);
    CHECK(!run.advice.is_stuck);
    CHECK(is_near(900, pass(&run, 60000, 1, RUN_STATE_RUNNABLE)));
}

TEST(a_starved_reader_still_finds_that_blocked_code_is_stuck) {
    struct simulation run = begin();
    for (int reading = 1; reading <= 10; reading++) {
        CHECK(!run.advice.is_stuck);
        read_after(&run, 500 * MS, 0, RUN_STATE_BLOCKED);
    }
    CHECK(run.advice.is_stuck);
}

TEST(code_in_an_unknown_state_is_stuck_after_a_second_of_processor_time_or_ten_of_real_time) {
    struct simulation spinning = begin();
    CHECK(is_near(1000, pass(&spinning, 60000, 1, RUN_STATE_UNKNOWN)));
    struct simulation idle = begin();
    CHECK(is_near(10000, pass(&idle, 60000, 0, RUN_STATE_UNKNOWN)));
}

TEST(code_that_waits_for_a_lock_in_a_starved_process_is_stuck_only_after_a_minute) {
    struct simulation run = begin();
    int64_t took_ms = pass(&run, 600000, 0, RUN_STATE_LOCKED);
    CHECK(took_ms >= 60000 && took_ms < 60010);
}

TEST(a_process_is_starved_if_its_runnable_threads_wait_for_cores) {
    struct starvation starvation = {0};
    starvation_update(&starvation, 100 * MS, 0, 0);
    CHECK(!starvation.is_starved);
    starvation_update(&starvation, 200 * MS, 390 * MS, 4);
    CHECK(!starvation.is_starved);
    starvation_update(&starvation, 300 * MS, 590 * MS, 4);
    CHECK(starvation.is_starved);
    starvation_update(&starvation, 400 * MS, 590 * MS, 1);
    CHECK(starvation.is_starved);
}

TEST(running_code_gets_ten_signals_a_millisecond) {
    struct simulation run = begin();
    pass(&run, 100, 1, RUN_STATE_RUNNABLE);
    CHECK_EQUAL(1000, run.signals);
}

TEST(blocked_code_gets_quick_signals_only_at_first) {
    struct simulation run = begin();
    pass(&run, 1, 0, RUN_STATE_BLOCKED);
    CHECK(run.signals >= 5);
    pass(&run, 100, 0, RUN_STATE_BLOCKED);
    CHECK(run.signals >= 15 && run.signals < 30);
}

static void await_state(pid_t process, enum run_state state) {
    while (run_state_of_process(process) != state) {
        platform_sleep(MS);
    }
}

TEST(the_system_tells_a_process_that_runs_from_one_that_is_blocked) {
    platform_name_thread("a) S (b) S");
    CHECK_EQUAL(RUN_STATE_RUNNABLE, run_state_of_thread(platform_thread_id()));
    int gate[2];
    CHECK(pipe(gate) == 0);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(60);
        for (volatile ssize_t size = read(gate[0], &(char){0}, 1); size == 1;) {
        }
        _exit(0);
    }
    await_state(child, RUN_STATE_BLOCKED);
    int64_t used_ns = cpu_time_of_process_ns(child);
    CHECK(write(gate[1], "", 1) == 1);
    await_state(child, RUN_STATE_RUNNABLE);
    while (cpu_time_of_process_ns(child) < used_ns + MS) {
        platform_sleep(MS);
    }
    kill(child, SIGKILL);
    CHECK_EQUAL(child, waitpid(child, NULL, 0));
    CHECK_EQUAL(RUN_STATE_UNKNOWN, run_state_of_process(child));
    close(gate[0]);
    close(gate[1]);
}

struct sleeper {
    _Atomic pid_t thread_id;
    sem_t semaphore;
    int gate[2];
};

static void *wait_then_read(void *argument) {
    struct sleeper *sleeper = argument;
    sleeper->thread_id = platform_thread_id();
    CHECK(sem_wait(&sleeper->semaphore) == 0);
    CHECK(read(sleeper->gate[0], &(char){0}, 1) == 0);
    return NULL;
}

static void await_thread_state(const struct sleeper *sleeper, enum run_state state) {
    while (run_state_of_thread(sleeper->thread_id) != state) {
        platform_sleep(MS);
    }
}

TEST(the_system_tells_a_thread_that_waits_for_a_lock_from_one_that_reads) {
    struct sleeper sleeper = {0};
    pthread_t thread;
    CHECK(sem_init(&sleeper.semaphore, 0, 0) == 0 && pipe(sleeper.gate) == 0);
    CHECK(platform_start_thread(&thread, 0, wait_then_read, &sleeper) == 0);
    await_thread_state(&sleeper, RUN_STATE_LOCKED);
    sem_post(&sleeper.semaphore);
    await_thread_state(&sleeper, RUN_STATE_BLOCKED);
    close(sleeper.gate[1]);
    pthread_join(thread, NULL);
    close(sleeper.gate[0]);
}
