#include "cli/output.h"
#include "cli/reaper.h"
#include "cli/signals.h"
#include "cli/source.h"
#include "os/spawn.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

extern const char embedded_runtime_cli_usage_txt[];

static int command_enqueue(const struct arguments *arguments, const struct source *source) {
    return source->enqueue(source->state, arguments);
}

static int run_client(const struct arguments *arguments) {
    static int (*const CLIENTS[COMMAND_COUNT])(const struct arguments *, const struct source *) = {
        [COMMAND_SCHEDULES] = command_schedules,
        [COMMAND_ENQUEUE] = command_enqueue,
        [COMMAND_STATS] = command_stats,
        [COMMAND_JOBS] = command_jobs,
        [COMMAND_JOB] = command_job,
        [COMMAND_RETRY] = command_order,
        [COMMAND_CANCEL] = command_order,
        [COMMAND_PURGE] = command_order,
        [COMMAND_PAUSE] = command_pause_or_resume,
        [COMMAND_RESUME] = command_pause_or_resume,
    };
    struct source source;
    int status = (int)(arguments->url ? source_open_remote : source_open_local)(arguments, &source);
    if (status) {
        return status;
    }
    status = output_finish(CLIENTS[arguments->command](arguments, &source));
    source.close(source.state);
    return status;
}

static int run_command(int count, char **words) {
    static int (*const COMMANDS[COMMAND_SCHEDULES])(const struct arguments *) = {
        [COMMAND_INIT] = command_init,
        [COMMAND_CHECK] = command_check,
        [COMMAND_BATCH] = command_batch,
        [COMMAND_RUN] = command_run,
    };
    struct arguments arguments;
    if (!arguments_parse(count, words, &arguments)) {
        return STATUS_USAGE;
    }
    if (arguments.help) {
        fputs(embedded_runtime_cli_usage_txt, stdout);
    } else if (arguments.version) {
        printf(arguments.json ? "{\"version\":\"%s\"}\n" : "moonq %s\n", moonq_version());
    } else if (!output_open(&arguments)) {
        return STATUS_FAILED;
    } else {
        return arguments.command < COMMAND_SCHEDULES ? COMMANDS[arguments.command](&arguments) : run_client(&arguments);
    }
    return output_finish(STATUS_OK);
}

int main(int count, char **words) {
    /* A message then reaches the terminal or the log in one piece. */
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    signals_survive_broken_pipes();
    /* If whoever started moonq has ignored this signal, the kernel would discard the status of every program. */
    signal(SIGCHLD, SIG_DFL);
    if (count == 2 && strcmp(words[1], MOONQ_CHILD_ARGUMENT) == 0) {
        return moonq_serve_parent();
    }
    spawn_raise_descriptor_limit();
    return getpid() == 1 ? reaper_run(run_command, count, words) : run_command(count, words);
}
