#include "store/revival.h"

#include "store/packing.h"

#include <errno.h>
#include <math.h>

static int64_t within(int64_t number, int64_t least, int64_t most) {
    return max_i64(least, min_i64(number, most));
}

static bool is_sound(struct slice value, msgpack_zone *arena) {
    return value.size == 0 || value_check_stored(value, arena, NULL) == MOONQ_OK;
}

static moonq_kind kind_named(struct slice name) {
    for (int kind = MOONQ_KIND_ERROR; name.size > 0 && kind < KIND_COUNT; kind++) {
        if (slice_equals(name, KIND_NAMES[kind])) {
            return (moonq_kind)kind;
        }
    }
    return name.size > 0 ? MOONQ_KIND_ERROR : MOONQ_KIND_NONE;
}

/* This and read_names return false without memory. */
static bool read_report(const struct stored_job *stored, msgpack_zone *arena, struct job_result **report) {
    moonq_kind kind = kind_named(stored->kind);
    struct slice message = kind == MOONQ_KIND_NONE || stored->message.data ? stored->message : slice_of("");
    moonq_code code = stored->value.size > 0 ? value_check_stored(stored->value, arena, NULL) : MOONQ_OK;
    if (code == MOONQ_NO_MEMORY) {
        return false;
    }
    if (code) {
        *report = job_result_format(MOONQ_KIND_FATAL, NULL, "the job's stored outcome is damaged");
    } else if (kind != MOONQ_KIND_NONE || stored->value.size > 0) {
        *report = job_result_failure(kind, message, stored->traceback, stored->value);
    }
    if (!*report && (kind != MOONQ_KIND_NONE || stored->value.size > 0)) {
        return false;
    }
    double fraction = fmin(fmax(stored->fraction, 0), 1);
    struct progress *progress = stored->has_progress ? progress_new(fraction, stored->note) : NULL;
    if (progress) {
        job_result_set_progress(report, progress);
    }
    return progress || !stored->has_progress;
}

/* The job with its options, tag and payload. */
static moonq_job *read_body(const struct stored_job *stored, struct catalog *catalog, msgpack_zone *arena,
                            const char **damage) {
    const struct job_options plain = {
        .policy = POLICY_UNSET,
        .scheduled_ns = max_i64(stored->enqueued_ns, 1),
        .priority = (int32_t)within(stored->priority, -INT32_MAX, INT32_MAX),
    };
    struct job_options options = plain;
    struct job_constraints constraints = {0};
    if (stored->options.data && !options_unpack(stored->options, catalog, arena, &options, &constraints)) {
        options = plain;
        constraints = (struct job_constraints){0};
        *damage = "options";
    }
    struct slice tag = stored->tag;
    if (tag.data && name_problem(tag)) {
        tag = slice_of(NULL);
        *damage = "tag";
    }
    struct slice payload = stored->payload;
    if (stored->lacks_payload || !is_sound(payload, arena)) {
        payload = slice_of(NULL);
        *damage = "payload";
    }
    bool has_options = stored->options.data || tag.data || options.priority != 0;
    bool has_constraints = constraints.key || constraints.unique || constraints.after_count > 0;
    return job_new(NULL, &(struct job_parts){NULL, has_options ? &options : NULL, has_constraints ? &constraints : NULL,
                                             tag, payload});
}

static bool read_names(const struct stored_job *stored, struct catalog *catalog, moonq_job *job, const char **damage) {
    struct task *task = NULL;
    if (!id_parse(stored->id, &job->entry.id)) {
        *damage = "id";
    }
    if (catalog_intern(catalog, stored->task.data ? stored->task : slice_of(""), &task, NULL) == MOONQ_INVALID) {
        *damage = "task";
        catalog_intern(catalog, slice_of("?"), &task, NULL);
    }
    job->task = task;
    return task != NULL;
}

moonq_job *job_revive(const struct stored_job *stored, struct catalog *catalog, msgpack_zone *arena,
                      const char **damage) {
    const char *body_damage = NULL;
    errno = 0;
    moonq_job *job = read_body(stored, catalog, arena, &body_damage);
    /* A part that there was no memory to read looks damaged, and that would fail the job for good. errno alone says
     * nothing, because malloc can set it and still succeed. */
    bool lacks_memory = !job || (body_damage && errno == ENOMEM);
    *damage = body_damage ? body_damage : *damage;
    bool is_whole =
        !lacks_memory && read_names(stored, catalog, job, damage) && read_report(stored, arena, &job->report);
    msgpack_zone_clear(arena);
    if (!is_whole) {
        job_release(job);
        return NULL;
    }
    job->state = (uint8_t)stored->state;
    job->attempts = (uint32_t)within(stored->attempts, 0, INT32_MAX);
    job->enqueued_ns = max_i64(stored->enqueued_ns, 1);
    job->started_ns = max_i64(stored->started_ns, 0);
    job->due_ns = max_i64(stored->time_ns, 0);
    return job;
}
