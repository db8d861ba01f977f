#include "engine/inspect.h"

#include "engine/runner.h"
#include "store/requests.h"
#include "store/wait.h"

#include <stdlib.h>

/* After a start window has closed, a worker that has just been given a job still has to reach its first line. */
static const int64_t START_MARGIN_NS = 25 * MOONQ_MILLISECOND;
static const int64_t SHORTEST_PAUSE_NS = 20 * MOONQ_MILLISECOND;
static const int64_t LONGEST_PAUSE_NS = MOONQ_SECOND;

static moonq_code send_request(struct engine *engine, struct store_request *request, moonq_error *error) {
    request->now = clock_now(&engine->clock);
    request->error = error;
    moonq_code code = store_submit_and_wait(engine->store, request, request->type);
    meters_note_answer(&engine->meters, code);
    drops_log_if_due(&engine->drops, &engine->log);
    return code;
}

/* The jobs of a queue that has left the configuration can still be seen and purged. */
static moonq_code check_queue(struct engine *engine, const char *name, moonq_error *error) {
    const struct queue *queue;
    moonq_code code = catalog_queue(&engine->catalog, slice_of(name), &queue, error);
    struct store_stats tally = {0};
    if (code && engine->depot && (tally.queues = calloc(engine->catalog.queue_count, sizeof *tally.queues))) {
        struct store_read read = {{.type = STORE_READ}, STORE_READ_STATS, .stats.out = &tally};
        send_request(engine, &read.request, NULL);
    }
    for (size_t i = 0; tally.unlisted && i < tally.unlisted_count; i++) {
        code = strcmp(tally.unlisted[i].queue->name, name) == 0 ? MOONQ_OK : code;
    }
    free(tally.queues);
    free(tally.unlisted);
    return code;
}

static moonq_code check_and_send(struct engine *engine, struct store_request *request, moonq_error *error) {
    const moonq_filter *filter = filter_of(request);
    moonq_code code = filter && filter->queue[0] ? check_queue(engine, filter->queue, error) : MOONQ_OK;
    return code ? code : send_request(engine, request, error);
}

moonq_code inspect_read(struct engine *engine, struct store_read *read, moonq_error *error) {
    read->request.type = STORE_READ;
    return check_and_send(engine, &read->request, error);
}

moonq_code inspect_command(struct engine *engine, struct store_command *command, moonq_error *error) {
    command->request.type = STORE_COMMAND;
    moonq_code code = check_and_send(engine, &command->request, error);
    if (command->start_wait_ns > 0) {
        platform_sleep(command->start_wait_ns + START_MARGIN_NS);
    }
    return code;
}

/* With `digest`, it is for inspect_recall. */
static moonq_code find_record(struct engine *engine, struct job_id id, const moonq_job **job, int64_t *digest,
                              moonq_error *error) {
    moonq_filter filter = {.has_id = true, .id = id};
    struct store_read read = {.kind = STORE_LIST, .list = {&filter, .finds_deleted = digest != NULL}};
    moonq_code code = inspect_read(engine, &read, error);
    if (!code) {
        *job = read.list.found.jobs[0];
        free(read.list.found.jobs);
    }
    if (digest) {
        *digest = read.list.digest;
    }
    return code;
}

moonq_code inspect_find(struct engine *engine, struct job_id id, const moonq_job **job, moonq_error *error) {
    return find_record(engine, id, job, NULL, error);
}

moonq_code inspect_recall(struct engine *engine, struct job_id id, const moonq_job **job, int64_t *digest,
                          moonq_error *error) {
    return find_record(engine, id, job, digest, error);
}

static moonq_code explain_timeout(size_t unfinished, moonq_error *error) {
    if (unfinished == 0) {
        return error_set(error, MOONQ_TIMEOUT, "the jobs have ended, but a stuck worker still runs the code of one");
    }
    return error_set(error, MOONQ_TIMEOUT, "%zu %s not finished", unfinished,
                     unfinished == 1 ? "job has" : "jobs have");
}

static bool has_seen_enough(const void *subject) {
    const struct drain *drain = subject;
    return drain->finished >= drain->awaited;
}

/* Other processes finish jobs without a word. The pause grows with the time that counting takes. */
static moonq_code await_jobs_anywhere(struct engine *engine, struct drain *drain, size_t count, int64_t counting_ns,
                                      int64_t until_ns) {
    int64_t pause_ns = max_i64(SHORTEST_PAUSE_NS, min_i64(counting_ns * 10, LONGEST_PAUSE_NS));
    tracker_await(&engine->tracker, drain, count, min_i64(until_ns, os_monotonic_ns() + pause_ns));
    return os_monotonic_ns() < until_ns ? MOONQ_OK : MOONQ_TIMEOUT;
}

/* Returns once `count` more matching jobs have finished, or perhaps sooner. */
static moonq_code await_jobs(struct engine *engine, struct drain *drain, size_t count, int64_t until_ns,
                             moonq_error *error) {
    if (!engine->runner) {
        moonq_code code = tracker_await(&engine->tracker, drain, count, until_ns);
        return code == MOONQ_UNAVAILABLE ? tracker_refuse_endless_wait(error) : code;
    }
    int64_t left_ns = until_ns == NEVER ? NEVER : until_ns - clock_now(&engine->clock).monotonic_ns;
    drain->awaited = drain->finished + count;
    return left_ns < 0 ? MOONQ_TIMEOUT : runner_run(engine, has_seen_enough, drain, left_ns, error);
}

/* Counting can cost a pass over the store, so it is repeated only after as many matching jobs have finished as the
 * last count found. */
static moonq_code await_quiet(struct engine *engine, struct drain *drain, int64_t until_ns, moonq_error *error) {
    moonq_code waited = MOONQ_OK;
    for (;;) {
        struct store_read read = {.kind = STORE_COUNT_UNFINISHED, .unfinished.filter = drain->filter};
        int64_t asked_ns = os_monotonic_ns();
        moonq_code code = inspect_read(engine, &read, error);
        if (code || (read.unfinished.count == 0 && !crew_has_stuck_job(&engine->crew, drain->filter))) {
            return code;
        }
        if (waited) {
            return waited == MOONQ_TIMEOUT ? explain_timeout(read.unfinished.count, error) : waited;
        }
        waited = engine->depot
                     ? await_jobs_anywhere(engine, drain, read.unfinished.count, os_monotonic_ns() - asked_ns, until_ns)
                     : await_jobs(engine, drain, read.unfinished.count, until_ns, error);
    }
}

moonq_code inspect_drain(struct engine *engine, const moonq_filter *filter, int64_t timeout_ns, moonq_error *error) {
    struct drain drain = {.filter = filter};
    tracker_add_drain(&engine->tracker, &drain);
    int64_t now_ns = engine->runner ? clock_now(&engine->clock).monotonic_ns : os_monotonic_ns();
    moonq_code code = await_quiet(engine, &drain, time_after(now_ns, timeout_ns), error);
    tracker_remove_drain(&engine->tracker, &drain);
    return code;
}
