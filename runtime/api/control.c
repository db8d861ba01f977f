/* Reading jobs, and the commands that cancel, retry, purge, pause and drain. */
#include "api/api.h"
#include "base/text.h"
#include "engine/env/admin.h"

#include <stdlib.h>

moonq_filter *moonq_filter_new(void) {
    return calloc(1, sizeof(moonq_filter));
}

void moonq_filter_free(moonq_filter *filter) {
    free(filter);
}

moonq_code moonq_filter_set(moonq_filter *filter, const char *key, const char *value, moonq_error *error) {
    REQUIRE(filter);
    REQUIRE(key);
    REQUIRE(value);
    return filter_set(filter, slice_of(key), slice_of(value), error);
}

static moonq_code refuse_id(const char *id, moonq_error *error) {
    return error_set(error, MOONQ_NOT_FOUND, "no job has the id %s; a finished one is kept only as long as keep says",
                     quote(id).text);
}

moonq_code moonq_read_job(moonq_runtime *runtime, const char *id, const moonq_job **job, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(id);
    REQUIRE(job);
    *job = NULL;
    struct job_id parsed;
    moonq_code code = id_parse(slice_of(id), &parsed) ? admin_find_job(&runtime->engine->env, parsed, job, NULL, error)
                                                      : MOONQ_NOT_FOUND;
    return code == MOONQ_NOT_FOUND ? refuse_id(id, error) : code;
}

static moonq_code list(moonq_runtime *runtime, struct store_read *read, const moonq_job ***jobs, moonq_error *error) {
    moonq_code code = admin_read(&runtime->engine->env, read, error);
    if (code == MOONQ_NOT_FOUND) {
        read->list.found.jobs = calloc(1, sizeof(moonq_job *));
        code = read->list.found.jobs ? MOONQ_OK : error_no_memory(error);
    }
    *jobs = (const moonq_job **)read->list.found.jobs;
    return code;
}

moonq_code moonq_read_jobs(moonq_runtime *runtime, const moonq_filter *filter, size_t limit, const moonq_job ***jobs,
                           moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(jobs);
    struct store_read read = {.kind = STORE_LIST, .list = {filter ? filter : &EVERY_JOB, {limit}}};
    return list(runtime, &read, jobs, error);
}

moonq_code moonq_read_next_jobs(moonq_runtime *runtime, moonq_filter *filter, size_t limit, const moonq_job ***jobs,
                                moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(filter);
    REQUIRE(jobs);
    struct store_read read = {.kind = STORE_LIST, .list = {filter, {limit}, filter->page}};
    moonq_code code = list(runtime, &read, jobs, error);
    if (!code) {
        filter->page = read.list.cursor;
    }
    return code;
}

void moonq_jobs_free(const moonq_job **jobs) {
    for (size_t i = 0; jobs && jobs[i]; i++) {
        job_release(jobs[i]);
    }
    free(jobs);
}

static moonq_code act_on_one(moonq_runtime *runtime, enum store_command_kind kind, const char *id, moonq_error *error) {
    static const char *const CONFLICTS[] = {
        [STORE_CANCEL] = "has finished already",
        [STORE_RETRY] = "has not failed, so it cannot be retried",
        [STORE_PURGE] = "is running; cancel it first",
    };
    moonq_filter filter = {.has_id = true};
    struct store_command command = {.kind = kind, .bulk.filter = &filter};
    moonq_code code =
        id_parse(slice_of(id), &filter.id) ? admin_command(&runtime->engine->env, &command, error) : MOONQ_NOT_FOUND;
    if (code == MOONQ_NOT_FOUND) {
        return refuse_id(id, error);
    }
    if (!code && command.bulk.key_conflicts > 0) {
        char owner[MOONQ_ID_SIZE];
        id_format(command.bulk.unique_owner, owner);
        return error_set(error, MOONQ_CONFLICT, "job %s cannot be retried while job %s holds its unique key", id,
                         owner);
    }
    if (!code && command.bulk.count == 0) {
        return error_set(error, MOONQ_CONFLICT, "job %s %s", id, CONFLICTS[kind]);
    }
    return code;
}

static void warn_of_key_conflicts(struct engine *engine, const struct store_command *command) {
    char owner[MOONQ_ID_SIZE];
    id_format(command->bulk.unique_owner, owner);
    if (command->bulk.key_conflicts == 1) {
        log_format(&engine->env.log, MOONQ_LOG_WARN,
                   "a failed job was not retried, because job %s holds its unique key", owner);
    } else if (command->bulk.key_conflicts > 1) {
        log_format(&engine->env.log, MOONQ_LOG_WARN,
                   "%zu failed jobs were not retried, because unfinished jobs such as %s hold their unique keys",
                   command->bulk.key_conflicts, owner);
    }
}

static moonq_code act_on_matching(moonq_runtime *runtime, enum store_command_kind kind, const moonq_filter *filter,
                                  size_t *count, moonq_error *error) {
    struct store_command command = {.kind = kind, .bulk.filter = filter ? filter : &EVERY_JOB};
    moonq_code code = admin_command(&runtime->engine->env, &command, error);
    warn_of_key_conflicts(runtime->engine, &command);
    if (count) {
        *count = command.bulk.count;
    }
    return code == MOONQ_NOT_FOUND ? MOONQ_OK : code;
}

moonq_code moonq_cancel(moonq_runtime *runtime, const char *id, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(id);
    return act_on_one(runtime, STORE_CANCEL, id, error);
}

moonq_code moonq_cancel_matching(moonq_runtime *runtime, const moonq_filter *filter, size_t *count,
                                 moonq_error *error) {
    REQUIRE_OPEN(runtime);
    return act_on_matching(runtime, STORE_CANCEL, filter, count, error);
}

moonq_code moonq_retry(moonq_runtime *runtime, const char *id, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(id);
    return act_on_one(runtime, STORE_RETRY, id, error);
}

moonq_code moonq_retry_matching(moonq_runtime *runtime, const moonq_filter *filter, size_t *count, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    return act_on_matching(runtime, STORE_RETRY, filter, count, error);
}

moonq_code moonq_purge(moonq_runtime *runtime, const char *id, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(id);
    return act_on_one(runtime, STORE_PURGE, id, error);
}

moonq_code moonq_purge_matching(moonq_runtime *runtime, const moonq_filter *filter, size_t *count, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    return act_on_matching(runtime, STORE_PURGE, filter, count, error);
}

static moonq_code act_on_queue(moonq_runtime *runtime, enum store_command_kind kind, const char *queue,
                               moonq_error *error) {
    struct store_command command = {.kind = kind};
    moonq_code code = catalog_queue(&runtime->engine->env.catalog, slice_of(queue), &command.queue, error);
    return code ? code : admin_command(&runtime->engine->env, &command, error);
}

moonq_code moonq_pause(moonq_runtime *runtime, const char *queue, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(queue);
    return act_on_queue(runtime, STORE_PAUSE, queue, error);
}

moonq_code moonq_resume(moonq_runtime *runtime, const char *queue, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(queue);
    return act_on_queue(runtime, STORE_RESUME, queue, error);
}

moonq_code moonq_drain(moonq_runtime *runtime, const moonq_filter *filter, int64_t timeout_ns, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE_DURATION(timeout_ns);
    return engine_drain(runtime->engine, filter ? filter : &EVERY_JOB, timeout_ns, error);
}
