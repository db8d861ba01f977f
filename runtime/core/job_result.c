#include "core/job_result.h"

#include "base/text.h"
#include "core/job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static struct job_result bare_reports[KIND_COUNT + CODE_COUNT];

static __attribute__((constructor)) void write_bare_reports(void) {
    for (int i = 0; i < KIND_COUNT + CODE_COUNT; i++) {
        bare_reports[i].kind = i < KIND_COUNT ? (moonq_kind)i : MOONQ_KIND_ERROR;
        bare_reports[i].refusal = i < KIND_COUNT ? MOONQ_OK : (moonq_code)(i - KIND_COUNT);
        bare_reports[i].message = slice_of("there was no memory to say more");
    }
}

static bool is_bare(const struct job_result *report) {
    return (uintptr_t)report - (uintptr_t)bare_reports < sizeof bare_reports;
}

struct job_result *job_result_or_bare(struct job_result *report, moonq_kind kind) {
    return report ? report : &bare_reports[kind];
}

struct job_result *job_result_bare_refusal(moonq_code refusal) {
    return &bare_reports[KIND_COUNT + refusal];
}

/* Copies `part` to `*cursor` with a terminator, and moves the cursor past both. */
static struct slice copy_part(char **cursor, struct slice part) {
    if (!part.data) {
        return part;
    }
    struct slice placed = {memcpy(*cursor, part.data, part.size), part.size};
    (*cursor)[part.size] = '\0';
    *cursor += part.size + 1;
    return placed;
}

struct job_result *job_result_failure(moonq_kind kind, struct slice message, struct slice traceback,
                                      struct slice data) {
    message = text_truncate(message, LONGEST_MESSAGE);
    traceback = text_truncate(traceback, LONGEST_MESSAGE);
    struct job_result *report = malloc(sizeof *report + message.size + traceback.size + data.size + 3);
    if (!report) {
        return NULL;
    }
    char *cursor = (char *)(report + 1);
    report->kind = kind;
    report->refusal = MOONQ_OK;
    report->message = copy_part(&cursor, message);
    report->traceback = copy_part(&cursor, traceback);
    report->value = copy_part(&cursor, data);
    report->progress = NULL;
    return report;
}

struct job_result *job_result_success(struct slice result) {
    return job_result_failure(MOONQ_KIND_NONE, slice_of(NULL), slice_of(NULL), result);
}

struct job_result *job_result_format(moonq_kind kind, const char *traceback, const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return job_result_failure(kind, slice_of(message), slice_of(traceback), slice_of(NULL));
}

struct job_result *job_result_copy(const struct job_result *report) {
    struct job_result *copy = job_result_failure(report->kind, report->message, report->traceback, report->value);
    if (!copy || !report->progress) {
        return copy;
    }
    copy->progress = progress_copy(report->progress);
    if (!copy->progress) {
        free(copy);
        return NULL;
    }
    return copy;
}

struct progress *progress_new(double fraction, struct slice note) {
    note = text_truncate(note, LONGEST_NOTE);
    struct progress *progress = malloc(sizeof *progress + note.size + 1);
    if (!progress) {
        return NULL;
    }
    char *cursor = progress->note;
    progress->fraction = fraction;
    progress->has_note = copy_part(&cursor, note).data != NULL;
    return progress;
}

struct progress *progress_copy(const struct progress *progress) {
    return progress_new(progress->fraction, slice_of(progress->has_note ? progress->note : NULL));
}

struct job_result *job_result_supersede(struct job_result *previous, struct job_result *next) {
    if (previous && previous->progress) {
        job_result_set_progress(&next, previous->progress);
        previous->progress = NULL;
    }
    job_result_free(previous);
    return next;
}

void job_result_set_progress(struct job_result **report, struct progress *progress) {
    if (!*report) {
        *report = job_result_success(slice_of(NULL));
    }
    if (!*report || is_bare(*report)) {
        /* Progress is only informative, so losing it is better than failing the job. */
        free(progress);
        return;
    }
    free((*report)->progress);
    (*report)->progress = progress;
}

void job_result_free(struct job_result *report) {
    if (report && !is_bare(report)) {
        free(report->progress);
        free(report);
    }
}

bool kind_is_final(moonq_kind kind) {
    return kind == MOONQ_KIND_FATAL || kind == MOONQ_KIND_DEADLINE || kind == MOONQ_KIND_CRASH ||
           kind == MOONQ_KIND_DEPENDENCY;
}
