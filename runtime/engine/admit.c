#include "engine/admit.h"

#include "base/units.h"
#include "engine/dependencies.h"
#include "engine/engine.h"
#include "engine/inspect.h"
#include "store/requests.h"
#include "store/wait.h"

#include <stdlib.h>

/* What the puts of one call have in common. All but the first two may be NULL. */
struct admission {
    struct engine *engine;
    struct instant now;
    moonq_future *future;
    struct workflow *workflow;
};

static struct admission admission_to(struct engine *engine) {
    return (struct admission){engine, clock_now(&engine->clock)};
}

static __attribute__((cold)) moonq_code build_dependant(const struct admission *admission, const moonq_request *request,
                                                        struct job_init *init, struct enqueue_item *put,
                                                        moonq_error *error) {
    moonq_code code = dependencies_resolve(request, admission->workflow, &init->after, put, error);
    if (!code) {
        code = request_build(request, &admission->engine->catalog, init, &put->job, error);
    }
    if (code) {
        item_release_outcomes(put);
    }
    free(init->after);
    return code;
}

static moonq_code prepare(const struct admission *admission, const moonq_request *request, struct enqueue_item *put,
                          moonq_error *error) {
    struct engine *engine = admission->engine;
    const struct request_options *options = &request->options;
    int64_t limit = engine->settings->limits.payload;
    if (request->payload.size > (uint64_t)limit) {
        return error_set(error, MOONQ_INVALID, "payload takes %zu bytes, more than limits.payload (%s)",
                         request->payload.size, size_format((uint64_t)limit).text);
    }
    *put = (struct enqueue_item){
        .parent = options->parent ? options->parent->token : 0,
        .child_key = options->child_key,
        .uses_producer_capacity = options->uses_producer_capacity,
        .may_exist = options->has_id,
        .id = options->has_id ? options->id : engine_next_id(engine),
    };
    struct job_init init = {put->id, admission->now.wall_ns, &engine->pool, admission->future};
    return request->dependencies.size > 0 ? build_dependant(admission, request, &init, put, error)
                                          : request_build(request, &engine->catalog, &init, &put->job, error);
}

static void discard(const struct enqueue_item *items, size_t count) {
    for (size_t i = 0; i < count; i++) {
        job_release(items[i].job);
        item_release_outcomes(&items[i]);
    }
}

/* The jobs and outcomes are not the caller's afterwards, whatever happens. `parent` may be NULL. */
static moonq_code hand_over(const struct admission *admission, struct enqueue_item *items, size_t count,
                            struct attempt *parent, moonq_error *error) {
    if (admission->engine->depot) {
        return outbox_send_and_wait(admission->engine, items, count, parent, error);
    }
    struct store_enqueue enqueue = {{admission->now, error}, items, count};
    moonq_code code = store_enqueue_and_wait(admission->engine->store, &enqueue);
    for (size_t i = 0; i < count; i++) {
        job_release(code ? items[i].job : NULL);
        if (items[i].outcomes) {
            item_release_outcomes(&items[i]);
        }
    }
    return code;
}

/* A dependency may have finished and been dropped between the look at its future and the store's own. */
static bool is_worth_another_try(const moonq_request *request, moonq_code code, size_t *finished) {
    size_t before = *finished;
    *finished = code == MOONQ_NOT_FOUND ? dependencies_count_finished(request) : 0;
    return *finished > before;
}

static moonq_code admit_and_wait(struct engine *engine, const moonq_request *request, const struct store_tick *tick,
                                 struct job_id *id, moonq_error *error) {
    struct admission admission = admission_to(engine);
    struct enqueue_item put;
    moonq_code code = prepare(&admission, request, &put, error);
    if (!code) {
        put.tick = tick;
        code = hand_over(&admission, &put, 1, request->options.parent, error);
        *id = put.id;
    }
    return code;
}

moonq_code admit_one(struct engine *engine, const moonq_request *request, struct job_id *id, moonq_error *error) {
    moonq_code code;
    size_t finished = 0;
    do {
        code = admit_and_wait(engine, request, NULL, id, error);
    } while (is_worth_another_try(request, code, &finished));
    return code;
}

moonq_code admit_tick(struct engine *engine, const moonq_request *request, const struct store_tick *tick,
                      moonq_error *error) {
    struct job_id id;
    return admit_and_wait(engine, request, tick, &id, error);
}

moonq_code admit_later(struct engine *engine, const moonq_request *request, struct notice *notice, moonq_error *error) {
    static const moonq_error STORED = {MOONQ_OK};
    if (!engine->depot) {
        struct job_id id;
        moonq_code code = admit_one(engine, request, &id, error);
        if (!code && notice) {
            id_format(id, notice->id);
            tracker_post(&engine->tracker, &(struct notices){notice, notice}, &STORED);
        }
        return code;
    }
    struct admission admission = admission_to(engine);
    struct enqueue_item put;
    moonq_code code = prepare(&admission, request, &put, error);
    return code ? code
                : outbox_send(engine, put, (struct recipients){NULL, notice, request->options.fails_fast}, error);
}

/* An entry that is stored already needs no put, but later ones can still follow it. */
static moonq_code prepare_all(const struct admission *admission, struct enqueue_item *items, size_t *item_count,
                              moonq_error *error) {
    struct workflow *workflow = admission->workflow;
    for (size_t i = 0; i < workflow->count; i++) {
        const moonq_request *request = workflow->requests[i];
        struct job_id id = request->options.id;
        moonq_code code =
            request->options.is_stored ? MOONQ_OK : prepare(admission, request, &items[*item_count], error);
        if (!code && !request->options.is_stored) {
            id = items[(*item_count)++].id;
        }
        if (code || (code = workflow_add(workflow, request, id, error))) {
            error_prefix(error, "entry %zu: ", i + 1);
            discard(items, *item_count);
            return code;
        }
    }
    return MOONQ_OK;
}

static void format_ids(const struct workflow *workflow, const struct enqueue_item *items, char (*ids)[MOONQ_ID_SIZE]) {
    for (size_t i = 0; i < workflow->count; i++) {
        const struct request_options *options = &workflow->requests[i]->options;
        id_format(options->is_stored ? options->id : items++->id, ids[i]);
    }
}

moonq_code admit_many(struct engine *engine, const moonq_request *const *requests, size_t count,
                      char (*ids)[MOONQ_ID_SIZE], moonq_error *error) {
    struct enqueue_item *items = count > 0 ? calloc(count, sizeof *items) : NULL;
    if (!items) {
        return count > 0 ? error_no_memory(error) : MOONQ_OK;
    }
    struct workflow workflow = {requests, count};
    struct admission admission = admission_to(engine);
    admission.workflow = &workflow;
    size_t item_count = 0;
    moonq_code code = prepare_all(&admission, items, &item_count, error);
    workflow_close(&workflow);
    if (!code && item_count > 0) {
        code = hand_over(&admission, items, item_count, requests[0]->options.parent, error);
    }
    if (ids && (!code || code == MOONQ_UNKNOWN)) {
        format_ids(&workflow, items, ids);
    }
    free(items);
    return code;
}

/* The job that was there first may finish, and even be dropped, before the future has begun to follow it. */
static void follow_existing(struct engine *engine, moonq_future *future, const moonq_job *existing) {
    const moonq_job *snapshot = NULL;
    tracker_redirect(&engine->tracker, future, existing->entry.id);
    moonq_code code = inspect_find(engine, existing->entry.id, &snapshot, NULL);
    if (code == MOONQ_NOT_FOUND || (!code && state_is_final(snapshot->state))) {
        tracker_resolve_id(&engine->tracker, code ? existing : snapshot);
    }
    job_release(snapshot);
    job_release(existing);
}

static moonq_code follow_by_id(const struct admission *admission, struct enqueue_item *put, moonq_future *future,
                               moonq_error *error) {
    struct engine *engine = admission->engine;
    put->has_future = true;
    tracker_follow_id(&engine->tracker, future);
    moonq_job *sent = job_retain(put->job);
    moonq_code code = hand_over(admission, put, 1, NULL, error);
    if (code) {
        tracker_unfollow_id(&engine->tracker, future);
    } else if (put->is_gone) {
        future->sent = job_retain(sent);
        tracker_redirect(&engine->tracker, future, put->id);
        tracker_end_dropped(&engine->tracker, future);
    } else if (put->existed) {
        follow_existing(engine, future, put->existing);
    }
    job_release(sent);
    return code;
}

/* The record that finishes cannot point to this future if it comes from a shared store, or if the job may be there
 * already. */
static moonq_code admit_with_future(struct engine *engine, const moonq_request *request, moonq_future *future,
                                    moonq_error *error) {
    bool by_id = request->options.has_id || request->unique.size > 0 || engine->depot;
    struct admission admission = admission_to(engine);
    admission.future = by_id ? NULL : future;
    struct enqueue_item put;
    moonq_code code = prepare(&admission, request, &put, error);
    if (code) {
        return code;
    }
    future->entry.id = put.id;
    if (engine->depot) {
        return outbox_send(engine, put, (struct recipients){future, .fails_fast = request->options.fails_fast}, error);
    }
    return by_id ? follow_by_id(&admission, &put, future, error) : hand_over(&admission, &put, 1, NULL, error);
}

moonq_code admit_and_follow(struct engine *engine, const moonq_request *request, struct listener listener,
                            moonq_future **held, moonq_error *error) {
    moonq_future *future = future_new(engine);
    if (!future) {
        return error_no_memory(error);
    }
    moonq_code code;
    size_t finished = 0;
    do {
        code = admit_with_future(engine, request, future, error);
    } while (is_worth_another_try(request, code, &finished));
    if (code) {
        future_discard(future);
        return code;
    }
    /* Only now, so that a refused job can never fire it. */
    if (listener.callback) {
        future_on_finish(future, listener, NULL);
    }
    if (held) {
        *held = future;
    } else {
        future_release(future);
    }
    return MOONQ_OK;
}
