/* moonq enqueue --wait, on a server, for a job that outlasts the request that made it. */
#include "cli/fields.h"
#include "cli/output.h"
#include "cli/remote.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The server may be restarting, so it may be away for a while. */
enum { PAUSE_MS = 100, LONGEST_ABSENCE_SECONDS = 30 };

static bool has_state(const char *record, moonq_state state) {
    char name[32];
    fields_copy_text(fields_get(moonq_json(record), "state"), name, sizeof name);
    return strcmp(name, moonq_state_name(state)) == 0;
}

static bool has_finished(const char *record) {
    return has_state(record, MOONQ_STATE_DONE) || has_state(record, MOONQ_STATE_FAILED) ||
           has_state(record, MOONQ_STATE_CANCELLED);
}

/* As a runtime gives it to a future when it closes first. */
static void print_as_closed(const char *record) {
    struct items members = fields_open(moonq_json(record), '{');
    const char *separator = "{";
    moonq_value key;
    for (moonq_value value; fields_next(&members, &key, &value); separator = ",") {
        if (fields_key_is(key, "state")) {
            value = moonq_json("\"closed\"");
        } else if (fields_key_is(key, "error")) {
            value = moonq_json("{\"data\":null,\"kind\":\"closed\",\"message\":"
                               "\"the runtime was closed before the job had finished\",\"traceback\":null}");
        } else if (value.size == 0) {
            value = moonq_json("null");
        }
        if (!fields_key_is(key, "due_at")) {
            output_print("%s%.*s:%.*s", separator, (int)key.size, (const char *)key.data, (int)value.size,
                         (const char *)value.data);
        }
    }
    output_line(fields_get(moonq_json(record), "state").size > 0 ? "}" : ",\"state\":\"closed\"}");
}

static time_t monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

/* Keeps the latest record in `*latest`, until that is final, a signal comes, or it fails. */
static moonq_code watch(struct remote *remote, const char *id, int signals, char **latest, moonq_error *error) {
    time_t last_heard = monotonic_seconds();
    for (moonq_code code_before = MOONQ_OK;;) {
        char *record = NULL;
        moonq_code code = remote_call_about(remote, "jobs", id, NULL, &record, error);
        if (code) {
            free(record);
        } else {
            free(*latest);
            *latest = record;
            last_heard = monotonic_seconds();
        }
        bool may_return = (code == MOONQ_UNAVAILABLE || code == MOONQ_CLOSED) &&
                          monotonic_seconds() - last_heard < LONGEST_ABSENCE_SECONDS;
        if (signals_count() > 0 || (code ? !may_return : has_finished(*latest))) {
            return code;
        }
        if (code && !code_before) {
            terminal_say("still waiting for job %s: %s", id, error->message);
        }
        code_before = code;
        poll(&(struct pollfd){signals, POLLIN}, 1, PAUSE_MS);
    }
}

enum status follow_job(struct remote *remote, const char *answer, int signals) {
    char id[MOONQ_ID_SIZE];
    char *latest = NULL;
    moonq_error error;
    fields_copy_text(fields_get(moonq_json(answer), "id"), id, sizeof id);
    if (!has_finished(answer) && watch(remote, id, signals, &latest, &error)) {
        terminal_say("cannot tell how job %s has ended: %s", id, error.message);
    }
    const char *record = latest ? latest : answer;
    if (has_finished(record)) {
        output_line(record);
    } else {
        print_as_closed(record);
    }
    enum status status = has_state(record, MOONQ_STATE_DONE) ? STATUS_OK : STATUS_FAILED;
    free(latest);
    return status;
}
