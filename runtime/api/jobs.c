/* Reading job records. */
#include "api/api.h"
#include "core/record.h"

const moonq_job *moonq_job_retain(const moonq_job *job) {
    return job ? job_retain(job) : NULL;
}

void moonq_job_release(const moonq_job *job) {
    job_release(job);
}

void moonq_job_id(const moonq_job *job, char id[MOONQ_ID_SIZE]) {
    if (job && id) {
        id_format(job->entry.id, id);
    } else if (id) {
        id[0] = '\0';
    }
}

const char *moonq_job_task(const moonq_job *job) {
    return job ? job->task->name : NULL;
}

const char *moonq_job_queue(const moonq_job *job) {
    return job ? job->queue->name : NULL;
}

const char *moonq_job_tag(const moonq_job *job) {
    return job ? job_tag(job) : NULL;
}

int32_t moonq_job_priority(const moonq_job *job) {
    return job ? job_priority(job) : 0;
}

const char *moonq_job_key(const moonq_job *job) {
    return job && job_constraints(job) ? job_constraints(job)->key : NULL;
}

const char *moonq_job_unique(const moonq_job *job) {
    return job && job_constraints(job) ? job_constraints(job)->unique : NULL;
}

bool moonq_job_after(const moonq_job *job, size_t index, char id[MOONQ_ID_SIZE]) {
    const struct job_constraints *constraints = job ? job_constraints(job) : NULL;
    bool exists = constraints && index < constraints->after_count;
    if (exists && id) {
        id_format(constraints->after[index], id);
    }
    return exists;
}

moonq_state moonq_job_state(const moonq_job *job) {
    return job ? (moonq_state)job->state : MOONQ_STATE_SCHEDULED;
}

uint32_t moonq_job_attempts(const moonq_job *job) {
    return job ? job->attempts : 0;
}

static moonq_value value_of(struct slice bytes) {
    return moonq_msgpack(bytes.data, bytes.size);
}

static const struct job_result *failure_of(const moonq_job *job) {
    static const struct job_result NONE = {0};
    return job && job_failure(job) ? job->result : &NONE;
}

static const struct progress *progress_of(const moonq_job *job) {
    return job && job->result ? job->result->progress : NULL;
}

moonq_value moonq_job_payload(const moonq_job *job) {
    return value_of(job ? job_payload(job) : slice_of(NULL));
}

moonq_value moonq_job_result(const moonq_job *job) {
    return value_of(job && job->result && !job_failure(job) ? job->result->value : slice_of(NULL));
}

moonq_kind moonq_job_error_kind(const moonq_job *job) {
    return failure_of(job)->kind;
}

moonq_code moonq_job_refusal(const moonq_job *job) {
    return failure_of(job)->refusal;
}

const char *moonq_job_error_message(const moonq_job *job) {
    return failure_of(job)->message.data;
}

const char *moonq_job_error_traceback(const moonq_job *job) {
    return failure_of(job)->traceback.data;
}

moonq_value moonq_job_error_data(const moonq_job *job) {
    return value_of(failure_of(job)->value);
}

double moonq_job_progress(const moonq_job *job) {
    return progress_of(job) ? progress_of(job)->fraction : 0;
}

const char *moonq_job_progress_note(const moonq_job *job) {
    return progress_of(job) && progress_of(job)->has_note ? progress_of(job)->note : NULL;
}

int64_t moonq_job_enqueued_at(const moonq_job *job) {
    return job ? job->enqueued_ns : 0;
}

int64_t moonq_job_started_at(const moonq_job *job) {
    return job ? job->started_ns : 0;
}

int64_t moonq_job_due_at(const moonq_job *job) {
    return job && job->state == MOONQ_STATE_SCHEDULED ? job->due_ns : 0;
}

int64_t moonq_job_finished_at(const moonq_job *job) {
    return job && state_is_final(job->state) ? job->finished_ns : 0;
}

uint64_t moonq_job_line(const moonq_job *job) {
    return job && job->has_options ? job_options(job)->line : 0;
}

bool moonq_job_is_child(const moonq_job *job) {
    return job && job->has_options && job_options(job)->is_child;
}

moonq_code moonq_job_json(const moonq_job *job, char **text, moonq_error *error) {
    REQUIRE(job);
    REQUIRE(text);
    return moonq_job_json_for_line(job, 0, text, error);
}

moonq_code moonq_job_json_for_line(const moonq_job *job, uint64_t line, char **text, moonq_error *error) {
    REQUIRE(job);
    REQUIRE(text);
    struct buffer output = {0};
    moonq_code code = record_write(job, RECORD_FOR_JSON, line, &output, error);
    if (!code) {
        code = buffer_take(&output, text, error);
    }
    buffer_free(&output);
    return code;
}
