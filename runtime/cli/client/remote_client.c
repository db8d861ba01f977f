/* The client that calls the server which --url names. */
#include "cli/client/client.h"
#include "cli/client/fields.h"
#include "cli/client/remote.h"
#include "cli/terminal/terminal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE_SIZE = 128, MOST_TICKS = 1000, CURSOR_SIZE = 256 };

static void close_remote(void *remote) {
    remote_close(remote);
    free(remote);
}

static moonq_code read_stats(void *state, char **record, char **queues, moonq_error *error) {
    struct remote *remote = state;
    moonq_value names = fields_get(moonq_json(remote->info), "queues");
    if (names.size > 0 && !(*queues = strndup(names.data, names.size))) {
        return error_no_memory(error);
    }
    return remote_call(remote, "/v1/stats", NULL, record, error);
}

static moonq_code find(void *remote, const char *id, char **record, moonq_error *error) {
    return remote_call_about(remote, "jobs", id, NULL, record, error);
}

static void append_parameter(struct buffer *target, const char *name, const char *value) {
    if (value) {
        buffer_format(target, "&%s=", name);
        remote_append_encoded(target, value);
    }
}

/* `start` is a path and its first parameter, to which this adds the filter of the flags. `cursor` may be NULL. */
static moonq_code call_with_filter(struct remote *remote, const struct arguments *arguments, const char *start,
                                   const char *cursor, char **reply, moonq_error *error) {
    struct buffer target = {0};
    buffer_append_text(&target, start);
    append_parameter(&target, "cursor", cursor);
    append_parameter(&target, "task", arguments->task);
    for (size_t i = 0; i < arguments->setting_count; i++) {
        append_parameter(&target, arguments->settings[i].key, arguments->settings[i].value);
    }
    return remote_call_and_free(remote, &target, arguments->command == COMMAND_JOBS ? NULL : "", reply, error);
}

static moonq_code list(void *remote, const struct arguments *arguments, record_visitor visit, void *user,
                       moonq_error *error) {
    char start[64];
    char cursor[CURSOR_SIZE] = "";
    /* The visitor learns that it has had enough only from the job after its last. */
    uint64_t size = arguments->limit > 0 && arguments->limit < PAGE_SIZE ? arguments->limit + 1 : PAGE_SIZE;
    snprintf(start, sizeof start, "/v1/jobs?order=age&limit=%" PRIu64, size);
    moonq_code code = MOONQ_OK;
    for (bool wants_more = true; wants_more;) {
        char *text = NULL;
        code = call_with_filter(remote, arguments, start, cursor[0] ? cursor : NULL, &text, error);
        moonq_value page = moonq_json(code ? "" : text);
        struct json_iter jobs = fields_open(fields_get(page, "jobs"), '[');
        for (moonq_value job; wants_more && json_iter_next(&jobs, &job);) {
            wants_more = visit(user, job);
        }
        wants_more &= fields_copy_text(fields_get(page, "cursor"), cursor, sizeof cursor)[0] != '\0';
        free(text);
    }
    return code;
}

static moonq_code change_jobs(void *remote, const struct arguments *arguments, const char *id, size_t *count,
                              moonq_error *error) {
    const char *action = COMMAND_NAMES[arguments->command];
    char start[64];
    char *reply = NULL;
    snprintf(start, sizeof start, "/v1/jobs/%s?all=%s", action, arguments->all ? "true" : "false");
    moonq_code code = id ? remote_call_about(remote, "jobs", id, action, &reply, error)
                         : call_with_filter(remote, arguments, start, NULL, &reply, error);
    *count += code ? 0 : fields_count(fields_get(moonq_json(reply), COMMAND_PAST_TENSES[arguments->command]));
    free(reply);
    return code;
}

static moonq_code set_paused(void *remote, const char *queue, bool pauses, moonq_error *error) {
    char *reply = NULL;
    moonq_code code = remote_call_about(remote, "queues", queue, pauses ? "pause" : "resume", &reply, error);
    free(reply);
    /* To HTTP an unknown queue is a path that is not found, but to the command it is bad usage. */
    if (code == MOONQ_NOT_FOUND) {
        error->code = MOONQ_INVALID;
    }
    return code ? error->code : MOONQ_OK;
}

static moonq_code read_schedules(void *remote, int64_t from_ns, uint64_t count, char **schedules, moonq_error *error) {
    char target[160];
    char from[MOONQ_TIME_SIZE];
    snprintf(target, sizeof target, "/v1/schedules?next=%" PRIu64 "&from=%s", count, moonq_format_time(from_ns, from));
    return remote_call(remote, target, NULL, schedules, error);
}

enum status client_open_remote(const struct arguments *arguments, struct client *client) {
    moonq_error error;
    struct remote *remote = calloc(1, sizeof *remote);
    if (remote ? remote_open(remote, arguments->url, &error) : error_no_memory(&error)) {
        if (remote) {
            close_remote(remote);
        }
        return report_failure(&error);
    }
    *client = (struct client){close_remote, read_stats,     find,       list,  change_jobs,
                              set_paused,   read_schedules, MOST_TICKS, remote};
    return STATUS_OK;
}
