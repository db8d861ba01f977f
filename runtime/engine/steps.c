/* What the store has kept for a running job: its inputs and its steps. */
#include "base/text.h"
#include "base/units.h"
#include "core/hash.h"
#include "core/inputs.h"
#include "engine/engine.h"
#include "engine/replay.h"

#include <string.h>

/* The stored result of a step that ran inside another begins with a byte that MessagePack never uses, and the hash of
 * the outer step's name. */
static const char NESTED_MARK = '\xc1';
enum { NESTED_HEADER_SIZE = 1 + ID_BYTES };

static moonq_code check_stored(struct slice value, moonq_error *error) {
    moonq_code code = value_check(value, error);
    return code == MOONQ_INVALID ? error_set(error, code, "what the store has kept for this job is damaged") : code;
}

moonq_code attempt_read_inputs(struct attempt *attempt, struct buffer *inputs, moonq_error *error) {
    const struct job_constraints *constraints = job_constraints(attempt->job);
    size_t limit = (size_t)attempt->engine->settings->limits.memory;
    moonq_code code =
        constraints && constraints->after_count > 0
            ? replay_read(attempt, STORE_READ_INPUTS, (struct attempt_data){.max_bytes = limit, .value = inputs}, error)
            : MOONQ_OK;
    if (code == MOONQ_FULL) {
        return error_set(error, code, "the inputs take more than limits.memory (%s)", size_format(limit).text);
    }
    for (struct slice rest = buffer_slice(inputs); rest.size > 0 && !code;) {
        code = check_stored(inputs_take(&rest), error);
    }
    return code;
}

static moonq_code check_name(const char *name, moonq_error *error) {
    const char *problem = invalid_name_reason(slice_of(name));
    return problem ? error_set(error, MOONQ_INVALID, "the step's name %s", problem) : MOONQ_OK;
}

static moonq_code refuse_reuse(struct replay *replay, const char *name, moonq_error *error) {
    moonq_error problem;
    error_describe(&problem, MOONQ_CONFLICT,
                   "step %s is used twice, and would get the first one's result; put the item in the name, "
                   "as in ctx:step(\"charge \" .. customer.id, ...)",
                   quote(name).text);
    return replay_fail(replay, &problem, error);
}

/* Removes the header, if there is one. An attempt that skips a finished step does not meet the steps inside it, so only
 * the header can show that a different step is using one of their names again. */
static moonq_code check_outer_step(struct replay *replay, const char *name, struct buffer *value, moonq_error *error) {
    if (value->size < NESTED_HEADER_SIZE || value->data[0] != NESTED_MARK) {
        return MOONQ_OK;
    }
    const struct step *outer = (const struct step *)id_table_find(&replay->steps, id_from_bytes(value->data + 1));
    value->size -= NESTED_HEADER_SIZE;
    memmove(value->data, value->data + NESTED_HEADER_SIZE, value->size);
    bool has_outer_run = outer && outer->tries > 0;
    return replay->innermost && !has_outer_run ? refuse_reuse(replay, name, error) : MOONQ_OK;
}

moonq_code attempt_read_step(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error) {
    moonq_code code = check_name(name, error);
    if (code) {
        return code;
    }
    struct replay *replay = replay_of(attempt);
    struct step *step = replay ? replay_entry(replay, &replay->steps, hash_bytes(slice_of(name)), sizeof *step) : NULL;
    if (!step) {
        return error_no_memory(error);
    }
    if (step->is_finished || step->is_open) {
        return refuse_reuse(replay, name, error);
    }
    code = replay_read(attempt, STORE_READ_STEP, (struct attempt_data){.name = name, .value = value}, error);
    if (code == MOONQ_NOT_FOUND) {
        step->tries++;
        step->is_open = true;
        step->outer = replay->innermost;
        replay->innermost = step;
        return error_set(error, code, "step %s has not been finished", quote(name).text);
    }
    step->is_finished = !code;
    code = code ? code : check_outer_step(replay, name, value, error);
    return code ? code : check_stored(buffer_slice(value), error);
}

/* A task's own coroutines can close steps in any order. Gives NULL if the step was not open. */
static struct step *close_step(struct replay *replay, const char *name) {
    struct step *step = replay ? (struct step *)id_table_find(&replay->steps, hash_bytes(slice_of(name))) : NULL;
    if (!step || !step->is_open) {
        return NULL;
    }
    struct step **link = &replay->innermost;
    while (*link != step) {
        link = &(*link)->outer;
    }
    *link = step->outer;
    step->is_open = false;
    return step;
}

void attempt_leave_step(struct attempt *attempt, const char *name) {
    close_step(attempt->replay, name);
}

static moonq_code write_nested_result(struct attempt *attempt, const char *name, const struct step *outer,
                                      struct slice result, moonq_error *error) {
    char header[NESTED_HEADER_SIZE] = {NESTED_MARK};
    id_to_bytes(outer->entry.id, header + 1);
    struct buffer stored = {0};
    buffer_append(&stored, header, sizeof header);
    buffer_append(&stored, result.data, result.size);
    moonq_code code = stored.failed ? error_no_memory(error) : replay_write_step(attempt, name, &stored, error);
    buffer_free(&stored);
    return code;
}

moonq_code attempt_write_step(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error) {
    struct step *step = close_step(attempt->replay, name);
    int64_t limit = attempt->engine->settings->limits.payload;
    if (value->size > (uint64_t)limit) {
        return error_set(error, MOONQ_INVALID, "the step's result takes more than limits.payload (%s)",
                         size_format((uint64_t)limit).text);
    }
    moonq_code code = check_name(name, error);
    if (!code) {
        code = step && step->outer ? write_nested_result(attempt, name, step->outer, buffer_slice(value), error)
                                   : replay_write_step(attempt, name, value, error);
    }
    if (!code && step) {
        step->is_finished = true;
    }
    return code;
}
