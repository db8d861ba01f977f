#include "host.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* Gives the thread's blocked signals if moonq has named it, and otherwise 0. */
static uint64_t mask_of_named_thread(const char *id) {
    char path[64];
    char text[4096] = "";
    snprintf(path, sizeof path, "/proc/self/task/%.16s/status", id);
    FILE *file = fopen(path, "r");
    CHECK(file && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
    if (!strstr(text, "Name:\tmoonq-")) {
        return 0;
    }
    uint64_t mask = strtoull(strstr(text, "SigBlk:") + strlen("SigBlk:"), NULL, 16);
    CHECK(mask != 0);
    return mask;
}

static bool has(uint64_t mask, int signal_number) {
    return mask >> (signal_number - 1) & 1;
}

TEST(no_thread_takes_a_signal_that_the_host_blocks_after_opening) {
    moonq_runtime *runtime = host_open(host_config("http: {listen: 0}"));
    CHECK_OK(moonq_resize(runtime, 3, &failure));
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    CHECK(pthread_sigmask(SIG_BLOCK, &signals, NULL) == 0);
    int descriptor = signalfd(-1, &signals, SFD_CLOEXEC);
    struct signalfd_siginfo information;
    CHECK(kill(getpid(), SIGTERM) == 0 && read(descriptor, &information, sizeof information) == sizeof information);
    CHECK_EQUAL(SIGTERM, information.ssi_signo);
    close(descriptor);
    moonq_free(runtime);
}

TEST(threads_block_the_signals_of_the_host_but_not_those_of_faults_and_profilers) {
    moonq_runtime *runtime = host_open(host_config("http: {listen: 0}"));
    DIR *threads = opendir("/proc/self/task");
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(threads));) {
        uint64_t mask = entry->d_name[0] == '.' ? 0 : mask_of_named_thread(entry->d_name);
        if (mask) {
            count++;
            CHECK(has(mask, SIGINT) && has(mask, SIGCHLD) && has(mask, SIGXFSZ) && has(mask, SIGRTMAX));
            CHECK(!has(mask, SIGSEGV) && !has(mask, SIGBUS) && !has(mask, SIGPROF));
        }
    }
    closedir(threads);
    CHECK(count >= 2);
    moonq_free(runtime);
}

static void write_to_closed_pipe(void *user, moonq_context *context) {
    (void)user;
    (void)context;
    int ends[2];
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0);
    CHECK(write(ends[1], "", 1) == -1 && errno == EPIPE);
    close(ends[1]);
}

static void fork_and_terminate(void *user, moonq_context *context) {
    (void)user;
    (void)context;
    pid_t child = fork();
    if (child == 0) {
        kill(getpid(), SIGTERM);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
}

static void run_native(moonq_task function) {
    moonq_config *config = host_config("");
    CHECK_OK(moonq_config_add_task(config, "native", function, NULL, &failure));
    moonq_runtime *runtime = host_open(config);
    moonq_future *future = host_submit(runtime, "{'task': 'native'}");
    CHECK_EQUAL(MOONQ_STATE_DONE, moonq_job_state(host_outcome(future)));
    moonq_future_release(future);
    moonq_free(runtime);
}

TEST(a_write_to_a_closed_pipe_in_a_task_does_not_kill_the_host) {
    signal(SIGPIPE, SIG_DFL);
    run_native(write_to_closed_pipe);
}

TEST(a_process_that_a_task_forks_takes_signals) {
    signal(SIGTERM, SIG_DFL);
    run_native(fork_and_terminate);
}
