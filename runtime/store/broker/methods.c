/* Calls the methods of moonq_store.h, through the host's guard against C++ exceptions. */
#include "base/guard.h"
#include "store/broker/state.h"

struct guarded_call {
    struct broker *broker;
    const struct method_call *call;
    moonq_code code;
};

static moonq_code call_fallible_method(struct broker *broker, const struct method_call *call) {
    const moonq_store_methods *methods = broker->methods;
    switch (call->method) {
    case METHOD_OPEN:
        return methods->open(broker->user, &broker->host, &broker->store, &broker->error);
    case METHOD_PUT:
        return methods->put(broker->store, (moonq_store_message *const *)call->items, call->count, &broker->error);
    case METHOD_CLAIM:
        return methods->claim(broker->store, call->queue, call->count, &broker->error);
    case METHOD_SETTLE:
        return methods->settle(broker->store, call->items, call->count, &broker->error);
    case METHOD_EXTEND:
        return methods->extend(broker->store, call->items, call->are_lost, call->count, &broker->error);
    default:
        return methods->count(broker->store, call->queue, call->total, &broker->error);
    }
}

static void call_method(void *data) {
    struct guarded_call *guarded = data;
    struct broker *broker = guarded->broker;
    const struct method_call *call = guarded->call;
    switch (call->method) {
    case METHOD_RELEASE:
        broker->methods->release(broker->store, call->items[0]);
        break;
    case METHOD_WAIT:
        broker->methods->wait(broker->store, call->timeout_ns);
        break;
    case METHOD_INTERRUPT:
        broker->methods->interrupt(broker->store);
        break;
    case METHOD_FINISH_CLAIMS:
        broker->methods->finish_claims(broker->store);
        break;
    case METHOD_CLOSE:
        broker->methods->close(broker->store);
        break;
    default:
        guarded->code = call_fallible_method(broker, call);
    }
}

static void report_exception(void *data, const char *message) {
    struct guarded_call *guarded = data;
    enum method method = guarded->call->method;
    if (method >= FIRST_METHOD_WITHOUT_CODE) {
        io_thread_log(&guarded->broker->io, MOONQ_LOG_ERROR, "the store has thrown: %s", guard_message(message));
        return;
    }
    /* An exception does not say how much of a change was made. */
    moonq_code code = method == METHOD_PUT || method == METHOD_SETTLE ? MOONQ_UNKNOWN : MOONQ_UNAVAILABLE;
    guarded->code = error_set(&guarded->broker->error, code, "%s", guard_message(message));
}

moonq_code broker_call(struct broker *broker, struct method_call call) {
    struct guarded_call guarded = {broker, &call, MOONQ_OK};
    guard_run(broker->guard, call_method, report_exception, &guarded);
    return guarded.code;
}
