/* moonq check, which validates the configuration and the scripts, and lists each task with its policy. */
#include "cli/commands/commands.h"
#include "cli/options/setup.h"
#include "cli/terminal/output.h"
#include "cli/terminal/table.h"
#include "cli/terminal/terminal.h"

#include <stdlib.h>
#include <string.h>

enum column { TASK, QUEUE, PRIORITY, TIMEOUT, DEADLINE, RETRIES, WAIT, ON_FAILURE, COLUMN_COUNT };

enum { CELL_SIZE = 1100 };

static const char *const HEADINGS[COLUMN_COUNT] = {
    "TASK", "QUEUE", "PRIORITY", "TIMEOUT", "DEADLINE", "RETRIES", "WAIT", "ON_FAILURE",
};

static const char *const KEYS[COLUMN_COUNT] = {
    "task", "queue", "priority", "timeout", "deadline", "retry.count", "retry.delay", "on_failure",
};

struct cell {
    char text[CELL_SIZE];
};

static struct cell setting(moonq_runtime *runtime, const char *task, const char *key) {
    struct cell cell;
    char *text = NULL;
    moonq_describe_task(runtime, task, key, &text, NULL);
    snprintf(cell.text, sizeof cell.text, "%s", text ? text : "?");
    free(text);
    return cell;
}

static struct cell cell_of(moonq_runtime *runtime, const char *task, enum column column) {
    struct cell cell = setting(runtime, task, KEYS[column]);
    if (column == WAIT && strcmp(cell.text, "none") == 0) {
        bool jitter = strcmp(setting(runtime, task, "retry.jitter").text, "true") == 0;
        snprintf(cell.text, sizeof cell.text, "%.40s..%.40s x%.40s%s", setting(runtime, task, "retry.min").text,
                 setting(runtime, task, "retry.max").text, setting(runtime, task, "retry.factor").text,
                 jitter ? " jitter" : "");
    }
    return cell;
}

static void print_table(moonq_runtime *runtime, const char **tasks) {
    struct table table = {COLUMN_COUNT};
    table_add_row(&table, HEADINGS);
    for (; *tasks; tasks++) {
        for (int column = 0; column < COLUMN_COUNT; column++) {
            table_add(&table, "%s", cell_of(runtime, *tasks, (enum column)column).text);
        }
    }
    table_finish(&table);
}

static moonq_code print_json(moonq_runtime *runtime, const char **tasks, moonq_error *error) {
    moonq_code code = MOONQ_OK;
    for (; *tasks && !code; tasks++) {
        char *text = NULL;
        code = moonq_describe_task(runtime, *tasks, NULL, &text, error);
        if (!code) {
            output_line(text);
        }
        free(text);
    }
    return code;
}

int command_check(const struct arguments *arguments) {
    moonq_runtime *runtime;
    enum status status = setup_open(arguments, &runtime);
    if (status) {
        return (int)status;
    }
    moonq_error error;
    const char **tasks = NULL;
    moonq_code code = moonq_task_names(runtime, &tasks, &error);
    if (!code && !tasks[0]) {
        terminal_message("the configuration is valid, but has no tasks; list scripts under scripts:");
    } else if (!code && arguments->json) {
        code = print_json(runtime, tasks, &error);
    } else if (!code) {
        print_table(runtime, tasks);
    }
    status = code ? terminal_fail(STATUS_FAILED, "%s", error.message) : STATUS_OK;
    free(tasks);
    moonq_free(runtime);
    return output_finish((int)status);
}
