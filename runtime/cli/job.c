/* moonq job. */
#include "cli/fields.h"
#include "cli/output.h"
#include "cli/record.h"
#include "cli/source.h"
#include "cli/terminal.h"
#include "cli/when.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OBSTACLES = 20 };

/* Later lines of the text are indented, so that none can pass for a field. */
static void print_field(const char *label, const char *text) {
    char *lines = text ? strdup(text) : NULL;
    for (char *rest = lines, *line; (line = strsep(&rest, "\n")); label = "") {
        output_print("%-11s%s", label, *line == '\t' ? "  " : "");
        terminal_write_printable(output_stream(), line + (*line == '\t'));
        output_line("");
    }
    free(lines);
}

static void print_time(const char *label, int64_t time_ns, int64_t now_ns) {
    if (time_ns != 0) {
        output_print("%-11s%s (%s)\n", label, when_relative(time_ns, now_ns).text, when_local(time_ns).text);
    }
}

static void print_obstacle(const char *text, size_t *shown) {
    struct record job;
    if (record_from_json(moonq_json(text), &job) && !record_is(&job, MOONQ_STATE_DONE) && (*shown)++ < MOST_OBSTACLES) {
        output_print("%-11s%s  %s  ", *shown == 1 ? "waits for" : "", job.id, job.state);
        terminal_write_printable(output_stream(), job.task);
        output_line("");
    }
    record_close(&job);
}

/* A dependency that is gone must have been done, or this job would have failed. */
static moonq_code print_obstacles(const struct source *source, const struct record *job, moonq_error *error) {
    struct items after = fields_open(job->after, '[');
    size_t shown = 0;
    for (moonq_value item; shown <= MOST_OBSTACLES && items_next(&after, &item);) {
        char id[MOONQ_ID_SIZE];
        char *text = NULL;
        moonq_code code = source->find(source->state, fields_copy_text(item, id, sizeof id), &text, error);
        if (!code) {
            print_obstacle(text, &shown);
        }
        free(text);
        if (code && code != MOONQ_NOT_FOUND) {
            return code;
        }
    }
    if (shown > MOST_OBSTACLES) {
        print_field("", "and more");
    } else if (shown == 0 && job->key) {
        print_field("waits for", "the earlier jobs of its key");
    }
    return MOONQ_OK;
}

static moonq_code print_job(const struct source *source, const struct record *job, moonq_error *error) {
    int64_t now_ns = when_now_ns();
    print_field("id", job->id);
    print_field("state", job->state);
    print_field("task", job->task);
    print_field("queue", job->queue);
    print_field("tag", job->tag);
    print_field("key", job->key);
    print_field("unique", job->unique);
    moonq_code code = record_is(job, MOONQ_STATE_BLOCKED) ? print_obstacles(source, job, error) : MOONQ_OK;
    output_print("%-11s%" PRIu64 "\n", "attempts", job->attempts);
    print_time("enqueued", job->enqueued_ns, now_ns);
    print_time("started", job->started_ns, now_ns);
    print_time("due", job->due_ns, now_ns);
    print_time("finished", job->finished_ns, now_ns);
    if (job->progress > 0) {
        output_print("%-11s%.0f%%\n", "progress", job->progress * 100);
    }
    print_field("note", job->note);
    print_field("payload", job->payload);
    print_field("result", job->result);
    print_field("error", job->kind);
    print_field("message", job->message);
    print_field("data", job->data);
    print_field("traceback", job->traceback);
    return code;
}

int command_job(const struct arguments *arguments, const struct source *source) {
    char *text = NULL;
    moonq_error error;
    moonq_code code = source->find(source->state, arguments->operands[0], &text, &error);
    if (!code && arguments->json) {
        output_line(text);
    } else if (!code) {
        struct record job;
        code = record_from_json(moonq_json(text), &job) ? print_job(source, &job, &error) : fail_for_memory(&error);
        record_close(&job);
    }
    free(text);
    return code ? (int)explain_failure(&error) : STATUS_OK;
}
