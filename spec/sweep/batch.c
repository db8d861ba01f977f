/* `moonq batch`, from the submitting of its line to its end. It runs in a process of its own, because the command keeps
 * its signal handlers and descriptors for good. */
#include "expect.h"
#include "faults.h"
#include "fixture.h"
#include "moonq.h"
#include "phases.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { STATUS_FAILED = 1, STATUS_BASE = 100, PAUSES_OF_SHORTAGE = 20 };

int command_main(int count, char **words);
__typeof__(moonq_submit) __real_moonq_submit;
__typeof__(moonq_submit) __wrap_moonq_submit;

static bool is_command;

moonq_code __wrap_moonq_submit(moonq_runtime *target, const moonq_request *request, moonq_callback callback, void *user,
                               moonq_future **future, moonq_error *error) {
    if (is_command) {
        faults_begin();
    }
    return __real_moonq_submit(target, request, callback, user, future, error);
}

/* Its status is raised, to tell it from that of a failed check or a sanitizer. */
static _Noreturn void run_command(void) {
    char *words[] = {"moonq", "batch", "--config", "spec/sweep/project/moonq.yaml", "spec/sweep/project/batch.jsonl",
                     NULL};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    EXPECT(freopen("/dev/null", "w", stdout));
    is_command = true;
    _exit(STATUS_BASE + command_main(sizeof words / sizeof *words - 1, words));
}

/* The line's job has a child that fails, so whatever else goes wrong, the batch must not pass for a success. */
void phase_batch(void) {
    pid_t command = fork();
    EXPECT(command >= 0);
    if (command == 0) {
        run_command();
    }
    int status;
    /* A job that cannot be claimed waits for memory, so the shortage has to pass. */
    for (int pauses = 0; waitpid(command, &status, WNOHANG) != command; pauses += faults_were_injected()) {
        fixture_pause();
        if (pauses == PAUSES_OF_SHORTAGE) {
            faults_end();
        }
    }
    faults_end();
    EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == STATUS_BASE + STATUS_FAILED);
}
