/* posix_spawn can neither attach a kill pipe nor set a resource limit, so this file uses the same technique itself: the
 * new process shares the parent's memory until its exec, and the calling thread is suspended until then. */
#include "os/spawn.h"

#include "os/platform.h"
#include "os/processes.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STACK_SIZE = 32 * 1024, KERNEL_SIGNAL_COUNT = 64, MOST_DESCRIPTORS = 1 << 20, STATUS_NOT_RUN = 127 };

/* This is glibc's clone. Under its usual name, ThreadSanitizer takes it for a fork and corrupts its own state. */
int __clone(int (*run)(void *argument), void *stack, int flags, void *argument, ...);

struct spawn {
    const struct spawn_options *options;
    char *const *environment;
    struct buffer paths; /* to try in turn, each with its terminator */
    struct kill_pipe *kill_pipe;
    rlim_t descriptor_limit; /* 0: this process's */
    int failure;             /* an errno from the new process */
};

/* The soft limit before it was raised, or 0. */
static _Atomic rlim_t original_descriptor_limit;

void spawn_raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) {
        return;
    }
    rlim_t original = limit.rlim_cur;
    limit.rlim_cur = limit.rlim_max < MOST_DESCRIPTORS ? limit.rlim_max : MOST_DESCRIPTORS;
    if (limit.rlim_cur > original && setrlimit(RLIMIT_NOFILE, &limit) == 0) {
        atomic_store(&original_descriptor_limit, original);
    }
}

bool spawn_is_inheritable(const char *variable) {
    static const char *const OWN[] = {"NOTIFY_SOCKET=", "WATCHDOG_PID=",   "WATCHDOG_USEC=",  "LISTEN_PID=",
                                      "LISTEN_FDS=",    "LISTEN_FDNAMES=", "LISTEN_PIDFDID=", "FDSTORE="};
    for (size_t i = 0; i < sizeof OWN / sizeof *OWN; i++) {
        if (variable[0] == OWN[i][0] && strncmp(variable, OWN[i], strlen(OWN[i])) == 0) {
            return false;
        }
    }
    return true;
}

/* ---- In the new process. It must take no lock, and must call nothing that a sanitizer intercepts. ---- */

/* glibc's own function would refuse to block the two signals that it keeps for itself. */
static UNINSTRUMENTED uint64_t set_signal_mask(uint64_t mask) {
    uint64_t earlier = 0;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &earlier, sizeof mask);
    return earlier;
}

static UNINSTRUMENTED void reset_signals(void) {
    /* The kernel's struct sigaction, in which all zeros mean SIG_DFL. */
    static const uint64_t DEFAULT_ACTION[4];
    for (int number = 1; number <= KERNEL_SIGNAL_COUNT; number++) {
        syscall(SYS_rt_sigaction, number, DEFAULT_ACTION, NULL, sizeof(uint64_t));
    }
    set_signal_mask(0);
}

/* A source with a low number is first copied to a high number, or moving another source could overwrite it. */
static UNINSTRUMENTED bool arrange_descriptors(const struct spawn_options *options) {
    int count = options->descriptor_count;
    int sources[MOST_SPAWN_DESCRIPTORS];
    for (int i = 0; i < count; i++) {
        sources[i] = options->descriptors[i];
        if (sources[i] >= 0 && sources[i] < count && (sources[i] = fcntl(sources[i], F_DUPFD_CLOEXEC, count)) < 0) {
            return false;
        }
    }
    for (int i = 0; i < count; i++) {
        if (sources[i] >= 0 && syscall(SYS_dup3, sources[i], i, 0) < 0) {
            return false;
        }
    }
    if (!options->inherits_descriptors) {
        closefrom(count);
    }
    return true;
}

static UNINSTRUMENTED void lower_descriptor_limit(rlim_t wanted) {
    struct rlimit limit;
    if (wanted != 0 && syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit) == 0 && wanted < limit.rlim_cur) {
        limit.rlim_cur = wanted;
        syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, &limit, NULL);
    }
}

/* Returns only with an errno. execvp would hand a file that is no program to the shell. */
static UNINSTRUMENTED int execute(const struct spawn *spawn) {
    bool was_denied = false;
    const char *path = spawn->paths.data;
    while (path < spawn->paths.data + spawn->paths.size) {
        execve(path, spawn->options->arguments, spawn->environment);
        was_denied |= errno == EACCES;
        if (errno != EACCES && errno != ENOENT && errno != ENOTDIR && errno != ESTALE && errno != ENODEV) {
            return errno;
        }
        while (*path++ != '\0') {
        }
    }
    return was_denied ? EACCES : errno;
}

static UNINSTRUMENTED int become_program(void *argument) {
    struct spawn *spawn = argument;
    const struct spawn_options *options = spawn->options;
    pid_t group = setsid();
    if (group < 0 || !kill_pipe_attach(spawn->kill_pipe, group) || !arrange_descriptors(options) ||
        (options->folder && chdir(options->folder) != 0)) {
        spawn->failure = errno;
        return STATUS_NOT_RUN;
    }
    lower_descriptor_limit(spawn->descriptor_limit);
    reset_signals();
    spawn->failure = execute(spawn);
    return STATUS_NOT_RUN;
}

/* ---- In this process ---- */

static void list_paths(struct buffer *paths, const char *name) {
    const char *folders = name[0] == '\0' || strchr(name, '/') ? "" : getenv("PATH");
    folders = folders ? folders : "/bin:/usr/bin";
    do {
        size_t length = strcspn(folders, ":");
        buffer_append(paths, folders, length);
        buffer_append_text(paths, length > 0 ? "/" : "");
        buffer_append(paths, name, strlen(name) + 1);
        folders += length;
    } while (*folders++ == ':');
}

/* Fills the buffer with a terminated array of pointers. */
static void list_inheritable(struct buffer *variables) {
    for (char **variable = environ; variable && *variable; variable++) {
        if (spawn_is_inheritable(*variable)) {
            buffer_append(variables, variable, sizeof *variable);
        }
    }
    buffer_append(variables, &(char *){NULL}, sizeof(char *));
}

/* Signals are blocked meanwhile, because a handler must not run in the new process, on this one's memory. */
static int start(struct spawn *spawn, pid_t *id) {
    _Alignas(16) char stack[STACK_SIZE];
    uint64_t mask = set_signal_mask(UINT64_MAX);
    *id = __clone(become_program, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, spawn);
    int failure = *id < 0 ? errno : spawn->failure;
    set_signal_mask(mask);
    if (*id > 0 && failure) {
        process_reap(*id);
    }
    return failure;
}

static int start_with_kill_pipe(struct spawn *spawn, struct process *process) {
    spawn->kill_pipe = kill_pipe_open();
    if (!spawn->kill_pipe) {
        return errno;
    }
    pid_t id;
    int failure = start(spawn, &id);
    if (failure) {
        kill_pipe_close(spawn->kill_pipe);
        return failure;
    }
    *process = (struct process){id, spawn->kill_pipe};
    return 0;
}

int spawn_process(const struct spawn_options *options, struct process *process) {
    struct spawn spawn = {options, options->environment, .descriptor_limit = atomic_load(&original_descriptor_limit)};
    struct buffer variables = {0};
    if (!spawn.environment) {
        list_inheritable(&variables);
        spawn.environment = (char *const *)variables.data;
    }
    list_paths(&spawn.paths, options->executable);
    int failure = variables.failed || spawn.paths.failed ? ENOMEM : start_with_kill_pipe(&spawn, process);
    buffer_free(&variables);
    buffer_free(&spawn.paths);
    return failure;
}
