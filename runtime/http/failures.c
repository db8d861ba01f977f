/* The latest failed jobs, in groups of those that have failed alike. */
#include "http/sample.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FAILURES = 10000, MOST_GROUPS = 200, LONGEST_LIKENESS = 300, KEY_SIZE = 17 };

static const char DIGITS[] = "0123456789";
static const char WORD_CHARACTERS[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_-.";

/* FNV-1a. */
static uint64_t mix(uint64_t hash, const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) {
        hash = (hash ^ (unsigned char)bytes[i]) * UINT64_C(1099511628211);
    }
    return hash;
}

/* A word with a digit is taken for an id, an amount or a time, unless it is the line in "tasks.lua:12:". */
static bool varies(const char *message, size_t start, size_t length) {
    bool is_line =
        start > 0 && message[start - 1] == ':' && message[start + length] == ':' && message[start + length + 1] == ' ';
    return !is_line && strcspn(message + start, DIGITS) < length;
}

/* Jobs are alike if they have the same task and kind of error, and the same first line of its message. */
static uint64_t likeness_of(const moonq_job *job) {
    char message[LONGEST_LIKENESS + 1];
    const char *whole = moonq_job_error_message(job) ? moonq_job_error_message(job) : "";
    snprintf(message, sizeof message, "%.*s", (int)strcspn(whole, "\n"), whole);
    uint64_t hash = mix(moonq_job_error_kind(job), moonq_job_task(job), strlen(moonq_job_task(job)) + 1);
    for (size_t start = 0, length; message[start]; start += length) {
        length = strspn(message + start, WORD_CHARACTERS);
        length += length == 0;
        hash = varies(message, start, length) ? mix(hash, "0", 1) : mix(hash, message + start, length);
    }
    return hash;
}

static void spell_key(uint64_t likeness, char key[KEY_SIZE]) {
    snprintf(key, KEY_SIZE, "%016" PRIx64, likeness);
}

/* ---- Listing ---- */

struct group {
    uint64_t likeness;
    size_t count;
    const moonq_job *latest;
};

struct grouping {
    struct sample sample;
    struct group groups[MOST_GROUPS];
    size_t count;
};

static void add_to_group(void *context, const moonq_job *job) {
    struct grouping *grouping = context;
    uint64_t likeness = likeness_of(job);
    struct group *group = grouping->groups;
    while (group < grouping->groups + grouping->count && group->likeness != likeness) {
        group++;
    }
    if (group == grouping->groups + MOST_GROUPS) {
        grouping->sample.has_more = true;
        return;
    }
    if (group->count++ == 0) {
        *group = (struct group){likeness, 1, moonq_job_retain(job)};
        grouping->count++;
    }
}

/* The largest come first, and of equal ones the latest. */
static int compare_groups(const void *one, const void *other) {
    const struct group *left = one;
    const struct group *right = other;
    if (left->count != right->count) {
        return left->count > right->count ? -1 : 1;
    }
    int64_t left_ns = moonq_job_finished_at(left->latest);
    int64_t right_ns = moonq_job_finished_at(right->latest);
    return (left_ns < right_ns) - (left_ns > right_ns);
}

static void write_group(struct call *call, const struct group *group) {
    char key[KEY_SIZE];
    char id[MOONQ_ID_SIZE];
    char failed_at[MOONQ_TIME_SIZE];
    spell_key(group->likeness, key);
    moonq_job_id(group->latest, id);
    bytes_format(&call->output, "{\"count\":%zu,\"id\":\"%s\",\"kind\":\"%s\",\"last_failed_at\":", group->count, key,
                 moonq_kind_name(moonq_job_error_kind(group->latest)));
    bytes_format(&call->output, "\"%s\"", moonq_format_time(moonq_job_finished_at(group->latest), failed_at));
    bytes_format(&call->output, ",\"last_job\":\"%s\",\"message\":", id);
    reply_string(call, moonq_job_error_message(group->latest));
    bytes_format(&call->output, ",\"task\":");
    reply_string(call, moonq_job_task(group->latest));
    bytes_format(&call->output, "}");
}

moonq_code handle_failures(struct call *call) {
    struct grouping grouping = {{MOONQ_STATE_FAILED, MOST_FAILURES, add_to_group, &grouping}};
    moonq_code code = sample_take(call, &grouping.sample);
    qsort(grouping.groups, grouping.count, sizeof *grouping.groups, compare_groups);
    if (!code) {
        bytes_format(&call->output, "{\"complete\":%s,\"groups\":[", grouping.sample.has_more ? "false" : "true");
        for (size_t i = 0; i < grouping.count; i++) {
            bytes_append(&call->output, ",", i > 0);
            write_group(call, &grouping.groups[i]);
        }
        bytes_format(&call->output, "]}");
    }
    for (size_t i = 0; i < grouping.count; i++) {
        moonq_job_release(grouping.groups[i].latest);
    }
    return code;
}

/* ---- Retrying ---- */

struct members {
    const char *key;
    size_t count;
    char ids[MOST_FAILURES][MOONQ_ID_SIZE];
};

static void note_if_member(void *context, const moonq_job *job) {
    struct members *members = context;
    char key[KEY_SIZE];
    spell_key(likeness_of(job), key);
    if (strcmp(key, members->key) == 0) {
        moonq_job_id(job, members->ids[members->count++]);
    }
}

/* The oldest goes first. Someone else may have retried or purged any of them by now. */
static moonq_code retry_members(struct call *call, const struct members *members) {
    size_t retried = 0;
    for (size_t i = members->count; i > 0; i--) {
        moonq_code code = moonq_retry(call->runtime, members->ids[i - 1], &call->error);
        if (code && code != MOONQ_NOT_FOUND && code != MOONQ_CONFLICT) {
            char place[64];
            snprintf(place, sizeof place, "after %zu had been retried", retried);
            return call_blame(call, place);
        }
        retried += code == MOONQ_OK;
    }
    bytes_format(&call->output, "{\"retried\":%zu}", retried);
    return MOONQ_OK;
}

moonq_code handle_retry_of_failures(struct call *call) {
    struct members *members = calloc(1, sizeof *members);
    if (!members) {
        return call_lack_memory(call);
    }
    members->key = call->subject;
    moonq_code code = sample_take(call, &(struct sample){MOONQ_STATE_FAILED, MOST_FAILURES, note_if_member, members});
    if (!code && members->count == 0) {
        code = call_refuse(call, 0, MOONQ_NOT_FOUND, "no failed job is in that group");
    }
    code = code ? code : retry_members(call, members);
    free(members);
    return code;
}
