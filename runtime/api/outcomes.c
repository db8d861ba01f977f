/* Polling and futures. */
#include "api/api.h"
#include "engine/inspect.h"

moonq_code moonq_poll(moonq_runtime *runtime, int64_t budget_ns, size_t *count, moonq_error *error) {
    if (count) {
        *count = 0;
    }
    REQUIRE_OPEN(runtime);
    REQUIRE_DURATION(budget_ns);
    size_t ran = tracker_poll(&runtime->engine->tracker, budget_ns);
    if (count) {
        *count = ran;
    }
    _Atomic size_t *unobserved = &runtime->engine->tracker.unobserved;
    if (*unobserved > 0) {
        return error_set(error, MOONQ_NO_MEMORY, "out of memory, so on_finish has missed %zu of the jobs",
                         atomic_exchange(unobserved, 0));
    }
    return MOONQ_OK;
}

moonq_code moonq_fd(moonq_runtime *runtime, int *descriptor, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(descriptor);
    return tracker_descriptor(&runtime->engine->tracker, descriptor, error);
}

moonq_code moonq_on_finish(moonq_runtime *runtime, moonq_callback callback, void *user, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    tracker_observe(&runtime->engine->tracker, (struct listener){callback, user});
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
    return engine_is_inherited(future->engine) ? refuse_closed(future->engine, error)
                                               : future_wait(future, timeout_ns, job, error);
}

moonq_code moonq_future_on_finish(moonq_future *future, moonq_callback callback, void *user, moonq_error *error) {
    REQUIRE_OPEN(future);
    REQUIRE(callback);
    return future_on_finish(future, (struct listener){callback, user}, error);
}

moonq_code moonq_future_on_stored(moonq_future *future, moonq_status_callback callback, void *user,
                                  moonq_error *error) {
    REQUIRE_OPEN(future);
    REQUIRE(callback);
    struct notice *notice = notice_new(callback, user);
    if (!notice) {
        return error_no_memory(error);
    }
    outbox_confirm(future, notice);
    return MOONQ_OK;
}

moonq_code moonq_future_wait_stored(moonq_future *future, moonq_error *error) {
    REQUIRE(future);
    return engine_is_inherited(future->engine) ? refuse_closed(future->engine, error)
                                               : outbox_await_storing(future, error);
}

moonq_code moonq_future_signal(moonq_future *future, int descriptor, moonq_error *error) {
    REQUIRE_OPEN(future);
    if (descriptor < 0) {
        return error_set(error, MOONQ_INVALID, "%s: descriptor is negative", __func__);
    }
    future_signal(future, descriptor);
    return MOONQ_OK;
}

moonq_code moonq_future_cancel(moonq_future *future, moonq_error *error) {
    REQUIRE_OPEN(future);
    struct engine *engine = future->engine;
    if (engine->depot && !future_is_finished(future)) {
        return outbox_send_cancel(engine, future_id(future), error);
    }
    moonq_filter filter = {.has_id = true, .id = future_id(future)};
    struct store_command command = {.kind = STORE_CANCEL, .bulk.filter = &filter};
    moonq_code code = future_is_finished(future) ? MOONQ_NOT_FOUND : inspect_command(engine, &command, error);
    if (code == MOONQ_NOT_FOUND || (!code && command.bulk.count == 0)) {
        return error_set(error, MOONQ_CONFLICT, "the job has finished already");
    }
    return code;
}

void moonq_future_release(moonq_future *future) {
    if (future && !engine_is_inherited(future->engine)) {
        future_release(future);
    }
}
