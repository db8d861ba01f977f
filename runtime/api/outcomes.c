/* Futures, and the polling that runs their callbacks. */
#include "api/api.h"
#include "engine/env/admin.h"

static struct engine *engine_of_future(const moonq_future *future) {
    return engine_of(future->completions->env);
}

moonq_code moonq_poll(moonq_runtime *runtime, int64_t budget_ns, size_t *count, moonq_error *error) {
    if (count) {
        *count = 0;
    }
    REQUIRE_OPEN(runtime);
    REQUIRE_DURATION(budget_ns);
    size_t ran = completions_poll(&runtime->engine->completions, budget_ns);
    if (count) {
        *count = ran;
    }
    _Atomic size_t *unobserved = &runtime->engine->completions.unobserved;
    if (*unobserved > 0) {
        return error_set(error, MOONQ_NO_MEMORY, "out of memory, so on_finish has missed %zu of the jobs",
                         atomic_exchange(unobserved, 0));
    }
    return MOONQ_OK;
}

moonq_code moonq_fd(moonq_runtime *runtime, int *descriptor, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(descriptor);
    return completions_descriptor(&runtime->engine->completions, descriptor, error);
}

moonq_code moonq_on_finish(moonq_runtime *runtime, moonq_callback callback, void *user, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    completions_observe(&runtime->engine->completions, (struct job_callback){callback, user});
    return MOONQ_OK;
}

void moonq_future_id(const moonq_future *future, char id[MOONQ_ID_SIZE]) {
    if (future && id) {
        id_format(future_id(future), id);
    } else if (id) {
        id[0] = '\0';
    }
}

moonq_code moonq_future_wait(moonq_future *future, int64_t timeout_ns, const moonq_job **job, moonq_error *error) {
    REQUIRE(future);
    REQUIRE(job);
    REQUIRE_DURATION(timeout_ns);
    *job = NULL;
    return env_is_inherited(future->completions->env)
               ? refuse_closed(engine_of_future(future), error)
               : engine_wait_for_future(engine_of_future(future), future, timeout_ns, job, error);
}

moonq_code moonq_future_on_finish(moonq_future *future, moonq_callback callback, void *user, moonq_error *error) {
    REQUIRE(future);
    REQUIRE_USABLE(engine_of_future(future));
    REQUIRE(callback);
    return future_on_finish(future, (struct job_callback){callback, user}, error);
}

moonq_code moonq_future_on_stored(moonq_future *future, moonq_status_callback callback, void *user,
                                  moonq_error *error) {
    REQUIRE(future);
    REQUIRE_USABLE(engine_of_future(future));
    REQUIRE(callback);
    struct status_callback *pending = status_callback_new(callback, user);
    if (!pending) {
        return error_no_memory(error);
    }
    send_buffer_on_stored(&engine_of_future(future)->enqueuer.send_buffer, future, pending);
    return MOONQ_OK;
}

moonq_code moonq_future_wait_stored(moonq_future *future, moonq_error *error) {
    REQUIRE(future);
    return env_is_inherited(future->completions->env)
               ? refuse_closed(engine_of_future(future), error)
               : send_buffer_wait_stored(&engine_of_future(future)->enqueuer.send_buffer, future, error);
}

moonq_code moonq_future_signal(moonq_future *future, int descriptor, moonq_error *error) {
    REQUIRE(future);
    REQUIRE_USABLE(engine_of_future(future));
    if (descriptor < 0) {
        return error_set(error, MOONQ_INVALID, "%s: descriptor is negative", __func__);
    }
    future_signal(future, descriptor);
    return MOONQ_OK;
}

moonq_code moonq_future_cancel(moonq_future *future, moonq_error *error) {
    REQUIRE(future);
    REQUIRE_USABLE(engine_of_future(future));
    struct engine *engine = engine_of_future(future);
    if (engine->prefetcher && !future_is_finished(future)) {
        return send_buffer_cancel(&engine->enqueuer.send_buffer, future_id(future), error);
    }
    moonq_filter filter = {.has_id = true, .id = future_id(future)};
    struct store_command command = {.kind = STORE_CANCEL, .bulk.filter = &filter};
    moonq_code code = future_is_finished(future) ? MOONQ_NOT_FOUND : admin_command(&engine->env, &command, error);
    if (code == MOONQ_NOT_FOUND || (!code && command.bulk.count == 0)) {
        return error_set(error, MOONQ_CONFLICT, "the job has finished already");
    }
    return code;
}

void moonq_future_release(moonq_future *future) {
    if (future && !env_is_inherited(future->completions->env)) {
        future_release(future);
    }
}
