#include "cli/enqueue/bulk.h"

#include "cli/client/fields.h"
#include "cli/terminal/output.h"
#include "cli/terminal/signals.h"

#include <stdlib.h>
#include <string.h>

/* Proxies often take no more than 1 MiB. */
enum { FULL_SIZE = 512 << 10 };

static bool mentions_any(const struct job_json *job, const struct name_table *names) {
    bool mentions = job->name && name_table_get(names, NULL, job->name);
    for (const char *item = NULL; !mentions && job_json_next_after(job, &item);) {
        mentions = name_table_get(names, NULL, item) != NULL;
    }
    return mentions;
}

/* How many lines the next array takes, which is at least 1. It ends before a line that has or follows the name of a
 * line in it, since what becomes of the later line depends on whether the earlier one is stored. */
static size_t count_next_array(const struct bulk *bulk) {
    size_t most = remote_supports(bulk->remote, "all_or_none") ? (size_t)MOST_BULK_JOBS >> bulk->halvings : 1;
    struct name_table own_names = {0};
    size_t count = 0;
    while (count < most && bulk->first + count < bulk->count) {
        struct job_json *job = bulk->lines[bulk->first + count].job;
        if (names_find(&bulk->names, job->name) || mentions_any(job, &own_names)) {
            break;
        }
        count++;
        if (job->name && !name_table_set(&own_names, NULL, job->name, job)) {
            break;
        }
    }
    name_table_close(&own_names, NULL);
    return count;
}

/* A single job goes without an array, so that a message about it does not call it an entry. */
static void write_body(const struct bulk *bulk, size_t count, struct buffer *body) {
    buffer_append_text(body, count > 1 ? "[" : "");
    for (size_t i = 0; i < count; i++) {
        buffer_append_text(body, i > 0 ? "," : "");
        job_json_write(bulk->lines[bulk->first + i].job, &bulk->names, body);
    }
    buffer_append_text(body, count > 1 ? "]" : "");
}

static void drop_first(struct bulk *bulk) {
    job_json_free(bulk->lines[bulk->first++].job);
}

void bulk_report_refusal(struct bulk *bulk, uint64_t position, size_t index, const char *reply,
                         const moonq_error *error) {
    struct json_iter ids = fields_open(fields_get(moonq_json(reply), "ids"), '[');
    char id[MOONQ_ID_SIZE] = "";
    moonq_value item;
    for (size_t i = 0; i <= index && json_iter_next(&ids, &item); i++) {
        if (i == index && remote_supports(bulk->remote, "id")) {
            fields_copy_text(item, id, sizeof id);
        }
    }
    report_result(bulk->report, (struct enqueue_result){position, bulk->report->last_sent_position, error->code,
                                                        error->message, id[0] ? id : NULL});
    bulk->report->last_sent_position = position;
}

static void report_stored(struct bulk *bulk, size_t count, const char *reply) {
    struct json_iter answers = fields_open(moonq_json(reply), '[');
    for (size_t i = 0; i < count; i++) {
        const struct bulk_line *line = &bulk->lines[bulk->first];
        moonq_value answer = moonq_json(reply);
        char id[MOONQ_ID_SIZE];
        json_iter_next(&answers, &answer);
        fields_copy_text(fields_get(answer, "id"), id, sizeof id);
        report_print_id(bulk->report, line->position, id);
        /* Without memory the name stays unknown, and the lines that follow it are rejected. */
        struct named_line *named = names_add(&bulk->names, line->job->name, line->position, NULL);
        if (named) {
            memcpy(named->id, id, sizeof id);
        }
        bulk->report->last_sent_position = line->position;
        drop_first(bulk);
    }
}

/* Whether a single bad line could have caused this failure. */
static bool may_be_one_line(moonq_code code) {
    return code != MOONQ_UNAVAILABLE && code != MOONQ_CLOSED && code != MOONQ_UNKNOWN;
}

static void send_some(struct bulk *bulk) {
    size_t count = count_next_array(bulk);
    struct buffer body = {0};
    write_body(bulk, count, &body);
    char *reply = NULL;
    moonq_error error;
    moonq_code code =
        buffer_text(&body) ? remote_call(bulk->remote, "/v1/jobs", body.data, &reply, &error) : error_no_memory(&error);
    if (!code) {
        report_stored(bulk, count, reply);
        bulk->halvings -= bulk->halvings > 0;
    } else if (count > 1 && may_be_one_line(code)) {
        while ((size_t)MOST_BULK_JOBS >> bulk->halvings >= count) {
            bulk->halvings++;
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            bulk_report_refusal(bulk, bulk->lines[bulk->first].position, i, reply, &error);
            drop_first(bulk);
        }
    }
    free(reply);
    buffer_free(&body);
}

void bulk_send(struct bulk *bulk) {
    while (bulk->first < bulk->count && !bulk->report->stopping) {
        const struct bulk_line *line = &bulk->lines[bulk->first];
        moonq_error error;
        if (signals_count() > 0 || ferror(output_stream())) {
            bulk->report->stopping = true;
        } else if (names_check_unused(&bulk->names, line->job->name, &error)) {
            report_reject(bulk->report, line->position, error.code, error.message);
            drop_first(bulk);
        } else {
            send_some(bulk);
        }
    }
    if (bulk->first == bulk->count) {
        bulk->first = 0;
        bulk->count = 0;
        bulk->size = 0;
    }
}

void bulk_add(struct bulk *bulk, uint64_t position, struct job_json *job, size_t size) {
    bulk->lines[bulk->count++] = (struct bulk_line){position, job};
    bulk->size += size;
    if (bulk->count == MOST_BULK_JOBS || bulk->size >= FULL_SIZE) {
        bulk_send(bulk);
    }
}

uint64_t bulk_first_unsent_position(const struct bulk *bulk) {
    return bulk->first < bulk->count ? bulk->lines[bulk->first].position : 0;
}

void bulk_close(struct bulk *bulk) {
    while (bulk->first < bulk->count) {
        drop_first(bulk);
    }
    names_close(&bulk->names);
}
