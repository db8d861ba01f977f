/* What an attempt left behind: a result or an error, and its progress. A job with none of these has no report. */
#ifndef MOONQ_CORE_JOB_RESULT_H
#define MOONQ_CORE_JOB_RESULT_H

#include "base/buffer.h"

enum { LONGEST_MESSAGE = 65536, LONGEST_NOTE = 1024 };

struct progress {
    double fraction;
    bool has_note;
    char note[];
};

/* One allocation, apart from `progress`. The two texts are terminated, or have no data. */
struct job_result {
    moonq_kind kind;
    moonq_code refusal; /* of a record that is rejected or closed */
    struct slice message;
    struct slice traceback;
    struct slice value; /* the result, or the error's data */
    struct progress *progress;
};

/* All of these copy their arguments, and return NULL without memory. */
struct job_result *job_result_success(struct slice result);
struct job_result *job_result_failure(moonq_kind kind, struct slice message, struct slice traceback, struct slice data);
struct job_result *job_result_format(moonq_kind kind, const char *traceback, const char *format, ...) PRINTF_LIKE(3);
struct job_result *job_result_copy(const struct job_result *report);
/* `note` may have no data. */
struct progress *progress_new(double fraction, struct slice note);
struct progress *progress_copy(const struct progress *progress);

/* Returns `report`, or for NULL one that needs no memory and tells only the kind, or for a refusal its code. Nothing
 * may write to that, but it goes to job_result_free like any other. */
struct job_result *job_result_or_bare(struct job_result *report, moonq_kind kind);
struct job_result *job_result_bare_refusal(moonq_code refusal);

/* Takes both, and returns `next` with the progress of `previous`. Either may be NULL. */
struct job_result *job_result_supersede(struct job_result *previous, struct job_result *next);

/* Takes `progress`, and puts it into `*report`, which is made if need be. */
void job_result_set_progress(struct job_result **report, struct progress *progress);

void job_result_free(struct job_result *report);

/* Whether a failure of this kind ends the job whatever its retries. */
bool kind_is_final(moonq_kind kind);

#endif
