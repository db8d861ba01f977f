/* moonq jobs, which lists jobs, and moonq job, which shows one. */
#include "base/text.h"
#include "cli/client/client.h"
#include "cli/client/fields.h"
#include "cli/commands/commands.h"
#include "cli/terminal/output.h"
#include "cli/terminal/table.h"
#include "cli/terminal/terminal.h"
#include "cli/terminal/time_format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS_BY_DEFAULT = 100, LONGEST_DETAIL = 60 };

/* ---- Reading a job's JSON ---- */

/* What a job lacks is NULL or 0, except that `id`, `state`, `task` and `queue` are then empty. */
struct job_view {
    char *id;
    char *state;
    char *task;
    char *queue;
    char *tag;
    char *key;
    char *unique;
    char *note;
    char *kind;
    char *message;
    char *traceback;
    /* These three stay JSON. */
    char *payload;
    char *result;
    char *data;
    moonq_value after; /* within the text that was read */
    uint64_t attempts;
    double progress;
    int64_t enqueued_ns;
    int64_t started_ns;
    int64_t due_ns;
    int64_t finished_ns;
};

enum form { TEXT, JSON, TIME, COUNT, FRACTION, VIEW, NESTED };

#define IN_VIEW(member) offsetof(struct job_view, member)

/* The members of `error` and `progress` have names of their own, so one table serves every level. */
static const struct member {
    const char *name;
    enum form form;
    size_t offset;
} MEMBERS[] = {
    {"id", TEXT, IN_VIEW(id)},
    {"state", TEXT, IN_VIEW(state)},
    {"task", TEXT, IN_VIEW(task)},
    {"queue", TEXT, IN_VIEW(queue)},
    {"tag", TEXT, IN_VIEW(tag)},
    {"key", TEXT, IN_VIEW(key)},
    {"unique", TEXT, IN_VIEW(unique)},
    {"payload", JSON, IN_VIEW(payload)},
    {"result", JSON, IN_VIEW(result)},
    {"after", VIEW, IN_VIEW(after)},
    {"attempts", COUNT, IN_VIEW(attempts)},
    {"enqueued_at", TIME, IN_VIEW(enqueued_ns)},
    {"started_at", TIME, IN_VIEW(started_ns)},
    {"due_at", TIME, IN_VIEW(due_ns)},
    {"finished_at", TIME, IN_VIEW(finished_ns)},
    {"progress", NESTED},
    {"fraction", FRACTION, IN_VIEW(progress)},
    {"note", TEXT, IN_VIEW(note)},
    {"error", NESTED},
    {"kind", TEXT, IN_VIEW(kind)},
    {"message", TEXT, IN_VIEW(message)},
    {"traceback", TEXT, IN_VIEW(traceback)},
    {"data", JSON, IN_VIEW(data)},
};

enum { MEMBER_COUNT = sizeof MEMBERS / sizeof *MEMBERS };

static bool read_value(const struct member *member, moonq_value value, struct job_view *view) {
    void *target = (char *)view + member->offset;
    if (member->form == TEXT || member->form == JSON) {
        char **text = target;
        free(*text);
        *text = member->form == TEXT ? fields_text(value) : strndup(value.data, value.size);
        return *text != NULL;
    }
    if (member->form == TIME) {
        *(int64_t *)target = fields_time_ns(value);
    } else if (member->form == COUNT) {
        *(uint64_t *)target = fields_count(value);
    } else if (member->form == FRACTION) {
        *(double *)target = strtod(value.data, NULL);
    } else if (member->form == VIEW) {
        *(moonq_value *)target = value;
    }
    return true;
}

static bool read_members(moonq_value object, bool is_nested, struct job_view *view) {
    struct json_iter members = fields_open(object, '{');
    bool is_whole = true;
    moonq_value key;
    for (moonq_value value; fields_next(&members, &key, &value);) {
        for (const struct member *member = MEMBERS; member < MEMBERS + MEMBER_COUNT && value.size > 0; member++) {
            if (fields_key_is(key, member->name)) {
                bool descends = member->form == NESTED && !is_nested;
                is_whole &= descends ? read_members(value, true, view) : read_value(member, value, view);
            }
        }
    }
    return is_whole;
}

/* Returns false without memory. Close the view either way. */
static bool job_view_from_json(moonq_value text, struct job_view *view) {
    *view = (struct job_view){strdup(""), strdup(""), strdup(""), strdup("")};
    return read_members(text, false, view) && view->id && view->state && view->task && view->queue;
}

static void job_view_close(struct job_view *view) {
    for (const struct member *member = MEMBERS; member < MEMBERS + MEMBER_COUNT; member++) {
        void *target = (char *)view + member->offset;
        if (member->form == TEXT || member->form == JSON) {
            free(*(char **)target);
        }
    }
}

static bool job_view_is(const struct job_view *view, moonq_state state) {
    return strcmp(view->state, moonq_state_name(state)) == 0;
}

/* ---- moonq jobs ---- */

static int64_t latest_time_ns(const struct job_view *job) {
    int64_t time_ns = job->finished_ns ? job->finished_ns : job->due_ns;
    if (job_view_is(job, MOONQ_STATE_RUNNING)) {
        return job->started_ns;
    }
    return time_ns ? time_ns : job->enqueued_ns;
}

static void add_shortened(struct table *table, const char *label, const char *text) {
    size_t length = text_truncate((struct slice){text, strcspn(text, "\n")}, LONGEST_DETAIL).size;
    table_add(table, "%s%s%.*s%s", label, *label && *text ? ": " : "", (int)length, text, text[length] ? "..." : "");
}

/* What one would most want to know of a job in this state. */
static void add_detail(struct table *table, const struct job_view *job) {
    if (job_view_is(job, MOONQ_STATE_RUNNING) && (job->note || job->progress > 0)) {
        char percent[32];
        snprintf(percent, sizeof percent, "%.0f%%", job->progress * 100);
        add_shortened(table, percent, job->note ? job->note : "");
    } else if (job->kind && job->message) {
        add_shortened(table, job->kind, job->message);
    } else {
        const char *json = job_view_is(job, MOONQ_STATE_DONE) ? job->result : job->payload;
        add_shortened(table, "", json ? json : "");
    }
}

static void add_row(struct table *table, moonq_value text) {
    struct job_view job;
    if (job_view_from_json(text, &job)) {
        table_add(table, "%s", job.id);
        table_add(table, "%s", job.state);
        table_add(table, "%s", job.task);
        table_add(table, "%s", job.queue);
        table_add(table, "%" PRIu64, job.attempts);
        table_add(table, "%s", time_format_relative(latest_time_ns(&job), wall_time_ns()).text);
        add_detail(table, &job);
    } else {
        table->failed = true;
    }
    job_view_close(&job);
}

struct listing {
    struct table *table; /* NULL for JSON */
    uint64_t limit;
    uint64_t count;
    bool has_more;
};

static bool list_job(void *user, moonq_value record) {
    struct listing *listing = user;
    listing->has_more = listing->count++ == listing->limit;
    if (listing->has_more) {
        return false;
    }
    if (listing->table) {
        add_row(listing->table, record);
    } else {
        fwrite(record.data, 1, record.size, output_stream());
        output_line("");
    }
    return !ferror(output_stream());
}

int command_jobs(const struct arguments *arguments, const struct client *client) {
    static const char *const HEADINGS[] = {"ID", "STATE", "TASK", "QUEUE", "ATTEMPTS", "WHEN", "DETAIL"};
    enum { ATTEMPTS_COLUMN = 4 };
    struct table table = {sizeof HEADINGS / sizeof *HEADINGS, .right_aligned = 1 << ATTEMPTS_COLUMN};
    struct listing listing = {arguments->json ? NULL : &table, arguments->limit};
    if (listing.limit == 0) {
        listing.limit = arguments->json ? UINT64_MAX : ROWS_BY_DEFAULT;
    }
    if (listing.table) {
        table_add_row(&table, HEADINGS);
    }
    moonq_error error;
    if (client->list(client->state, arguments, list_job, &listing, &error)) {
        table_discard(&table);
        return (int)report_failure(&error);
    }
    bool printed = table_finish(&table);
    if (listing.has_more && arguments->limit == 0) {
        fflush(output_stream());
        terminal_message("these are the oldest %d; for others, give --limit N or a filter", ROWS_BY_DEFAULT);
    }
    return printed ? STATUS_OK : STATUS_FAILED;
}

/* ---- moonq job ---- */

enum { MOST_DEPENDENCIES_SHOWN = 20 };

/* Later lines of the text are indented, so that none can pass for a field. */
static void print_field(const char *label, const char *text) {
    char *lines = text ? strdup(text) : NULL;
    for (char *rest = lines, *line; (line = strsep(&rest, "\n")); label = "") {
        output_print("%-11s%s", label, *line == '\t' ? "  " : "");
        output_printable(line + (*line == '\t'));
        output_line("");
    }
    free(lines);
}

static void print_time(const char *label, int64_t time_ns, int64_t now_ns) {
    if (time_ns != 0) {
        output_print("%-11s%s (%s)\n", label, time_format_relative(time_ns, now_ns).text,
                     time_format_local(time_ns).text);
    }
}

static void print_dependency(const char *text, size_t *shown) {
    struct job_view job;
    if (job_view_from_json(moonq_json(text), &job) && !job_view_is(&job, MOONQ_STATE_DONE) &&
        (*shown)++ < MOST_DEPENDENCIES_SHOWN) {
        output_print("%-11s%s  %s  ", *shown == 1 ? "waits for" : "", job.id, job.state);
        output_printable(job.task);
        output_line("");
    }
    job_view_close(&job);
}

/* A dependency that is gone must have been done, or this job would have failed. */
static moonq_code print_dependencies(const struct client *client, const struct job_view *job, moonq_error *error) {
    struct json_iter after = fields_open(job->after, '[');
    size_t shown = 0;
    for (moonq_value item; shown <= MOST_DEPENDENCIES_SHOWN && json_iter_next(&after, &item);) {
        char id[MOONQ_ID_SIZE];
        char *text = NULL;
        moonq_code code = client->find(client->state, fields_copy_text(item, id, sizeof id), &text, error);
        if (!code) {
            print_dependency(text, &shown);
        }
        free(text);
        if (code && code != MOONQ_NOT_FOUND) {
            return code;
        }
    }
    if (shown > MOST_DEPENDENCIES_SHOWN) {
        print_field("", "and more");
    } else if (shown == 0 && job->key) {
        print_field("waits for", "the earlier jobs of its key");
    }
    return MOONQ_OK;
}

static moonq_code print_job(const struct client *client, const struct job_view *job, moonq_error *error) {
    int64_t now_ns = wall_time_ns();
    print_field("id", job->id);
    print_field("state", job->state);
    print_field("task", job->task);
    print_field("queue", job->queue);
    print_field("tag", job->tag);
    print_field("key", job->key);
    print_field("unique", job->unique);
    moonq_code code = job_view_is(job, MOONQ_STATE_BLOCKED) ? print_dependencies(client, job, error) : MOONQ_OK;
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

int command_job(const struct arguments *arguments, const struct client *client) {
    char *text = NULL;
    moonq_error error;
    moonq_code code = client->find(client->state, arguments->operands[0], &text, &error);
    if (!code && arguments->json) {
        output_line(text);
    } else if (!code) {
        struct job_view job;
        code = job_view_from_json(moonq_json(text), &job) ? print_job(client, &job, &error) : error_no_memory(&error);
        job_view_close(&job);
    }
    free(text);
    return code ? (int)report_failure(&error) : STATUS_OK;
}
