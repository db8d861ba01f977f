#include "engine/replay.h"

#include "engine/engine.h"
#include "store/requests.h"
#include "store/wait.h"

#include <stdlib.h>

enum { ZONE_CHUNK_SIZE = 1024 };

static void replay_free(struct replay *replay) {
    id_table_close(&replay->steps);
    id_table_close(&replay->children);
    id_table_close(&replay->counters);
    msgpack_zone_destroy(&replay->arena);
    free(replay);
}

static struct replay *replay_new(void) {
    struct replay *replay = calloc(1, sizeof *replay);
    if (!replay || !msgpack_zone_init(&replay->arena, ZONE_CHUNK_SIZE)) {
        free(replay);
        return NULL;
    }
    return replay;
}

struct replay *replay_of(struct attempt *attempt) {
    if (!attempt->replay) {
        attempt->replay = replay_new();
    }
    return attempt->replay;
}

void *replay_entry(struct replay *replay, struct id_table *table, struct job_id key, size_t size) {
    struct id_entry *entry = id_table_find(table, key);
    if (!entry && (entry = arena_array(&replay->arena, 1, size))) {
        entry->id = key;
        id_table_add(table, entry);
    }
    return entry;
}

moonq_code replay_fail(struct replay *replay, const moonq_error *problem, moonq_error *error) {
    if (!replay->misuse.code) {
        replay->misuse = *problem;
    }
    return error_set(error, problem->code, "%s", problem->message);
}

void replay_end(struct attempt *attempt, struct outcome *outcome) {
    struct replay *replay = attempt->replay;
    if (replay->misuse.code) {
        struct job_result *own = outcome->result;
        const char *traceback = own ? own->traceback.data : NULL;
        struct job_result *result = job_result_format(MOONQ_KIND_FATAL, traceback, "%s", replay->misuse.message);
        *outcome = outcome_failure(MOONQ_KIND_FATAL, result);
        job_result_free(own);
    }
    attempt->replay = NULL;
    replay_free(replay);
}

static moonq_code send_request(struct attempt *attempt, union attempt_request *request, moonq_error *error) {
    struct engine *engine = attempt->engine;
    struct attempt_data *data = attempt_data_of(&request->head);
    data->token = attempt->token;
    request->head.now = clock_now(&engine->clock);
    request->head.error = error;
    moonq_code code = engine->depot ? outbox_ask(attempt, request, error)
                                    : store_submit_and_wait(engine->store, &request->head, request->head.type);
    return !code && data->value->failed ? error_no_memory(error) : code;
}

moonq_code replay_read(struct attempt *attempt, enum store_read_kind kind, struct attempt_data data,
                       moonq_error *error) {
    union attempt_request request = {.read = {{.type = STORE_READ}, kind, .attempt = data}};
    return send_request(attempt, &request, error);
}

moonq_code replay_write_step(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error) {
    union attempt_request request = {
        .command = {{.type = STORE_COMMAND}, STORE_WRITE_STEP, .step = {.value = value, .name = name}}};
    return send_request(attempt, &request, error);
}
