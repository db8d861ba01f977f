/* Writes a job as the JSON that POST /v1/jobs takes. */
#ifndef MOONQ_CLI_ENQUEUE_JOB_JSON_H
#define MOONQ_CLI_ENQUEUE_JOB_JSON_H

#include "cli/input/input.h"
#include "cli/input/lines.h"
#include "cli/options/arguments.h"

/* `name` and `after` are kept apart, because the names in `after` become ids once their lines have been stored. */
struct job_json {
    struct buffer members; /* all the others as JSON, each followed by a comma */
    char *name;            /* may be NULL */
    struct buffer after;   /* its items, each with a terminator */
};

/* The job of the flags and the line, or of the flags and the operands if `line` is NULL. `request` must have been read
 * from the same, which shows that they are valid. Returns NULL without memory. */
struct job_json *job_json_new(const struct arguments *arguments, const struct line *line, const moonq_request *request);
void job_json_free(struct job_json *job);

/* Moves `*item`, which starts as NULL, to the next item of `after`. Returns false past the last. */
bool job_json_next_after(const struct job_json *job, const char **item);

/* Appends the job's object. An item of `after` that is in `stored` is written as that line's id. */
void job_json_write(const struct job_json *job, const struct names *stored, struct buffer *json);

#endif
