/* The moonq command. Like any host, it uses the public headers alone. */
#ifndef MOONQ_CLI_CLI_H
#define MOONQ_CLI_CLI_H

#include "moonq.h"

#include <stdio.h>

enum status { STATUS_OK, STATUS_FAILED, STATUS_USAGE, STATUS_SIGNAL = 128 };

enum command {
    COMMAND_INIT,
    COMMAND_CHECK,
    COMMAND_BATCH,
    COMMAND_RUN,
    /* The rest have a source. */
    COMMAND_SCHEDULES,
    /* Without a server, the rest need a shared store. */
    COMMAND_ENQUEUE,
    COMMAND_STATS,
    COMMAND_JOBS,
    COMMAND_JOB,
    COMMAND_RETRY,
    COMMAND_CANCEL,
    COMMAND_PURGE,
    COMMAND_PAUSE,
    COMMAND_RESUME,
    COMMAND_COUNT
};

extern const char *const COMMAND_NAMES[COMMAND_COUNT];
/* Such as "retried". */
extern const char *const ORDER_OUTCOMES[COMMAND_COUNT];

enum { MOST_SCRIPT_FLAGS = 256, MOST_JOB_OPTIONS = 256 };

/* A flag that stands for a job option, or for a key of a filter. */
struct setting {
    const char *flag;
    const char *key;
    const char *value;
};

/* The texts point into argv, and are NULL where no flag was given. */
struct arguments {
    enum command command;
    char **operands; /* ends in NULL */
    size_t operand_count;
    const char *config;
    const char *url;
    const char *listen;
    const char *scripts[MOST_SCRIPT_FLAGS];
    size_t script_count;
    struct setting settings[MOST_JOB_OPTIONS];
    size_t setting_count;
    const char *workers;
    const char *queues;
    const char *task;
    const char *file;
    const char *from;
    int64_t from_ns;         /* what that says */
    uint64_t next;           /* 0 if not given */
    uint64_t first_position; /* from --from-line; see position.h */
    uint64_t limit;          /* 0 if not given */
    bool help;
    bool version;
    bool json;
    bool lines;
    bool results;
    bool ordered;
    bool until_idle;
    bool watch;
    bool wait;
    bool all;
};

/* The value of the setting with this key, or NULL. */
const char *arguments_setting(const struct arguments *arguments, const char *key);

/* Says what is wrong and returns false, unless the command line is good. */
bool arguments_parse(int count, char **words, struct arguments *arguments);

/* Opens a runtime from the configuration and the flags, or says why not and returns a status. */
enum status setup_open(const struct arguments *arguments, moonq_runtime **runtime);

/* Makes a filter of the flags. Free it even after a failure. */
moonq_code setup_filter(const struct arguments *arguments, moonq_filter **filter, moonq_error *error);

/* Describes a failure, and returns its code. */
moonq_code fail(moonq_error *error, moonq_code code, const char *format, ...) __attribute__((format(printf, 3, 4)));

static inline moonq_code fail_for_memory(moonq_error *error) {
    *error = (moonq_error){MOONQ_NO_MEMORY, "out of memory"};
    return MOONQ_NO_MEMORY;
}

/* Closes a stream from open_memstream, and fails unless its text is whole. */
moonq_code finish_text(FILE *stream, moonq_error *error);

/* Says what went wrong, and returns the status that goes with it. */
enum status explain_failure(const moonq_error *error);

/* The configuration file that is in use, or NULL. */
const char *setup_config_path(const struct arguments *arguments);

int command_init(const struct arguments *arguments);
int command_check(const struct arguments *arguments);
int command_batch(const struct arguments *arguments);
int command_run(const struct arguments *arguments);

struct source;
int command_schedules(const struct arguments *arguments, const struct source *source);
int command_stats(const struct arguments *arguments, const struct source *source);
int command_jobs(const struct arguments *arguments, const struct source *source);
int command_job(const struct arguments *arguments, const struct source *source);
int command_order(const struct arguments *arguments, const struct source *source);
int command_pause_or_resume(const struct arguments *arguments, const struct source *source);

int enqueue_locally(const struct arguments *arguments, moonq_runtime *runtime);

#endif
