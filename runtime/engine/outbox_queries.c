/* The outbox's parcels that hold no job: an attempt's questions, and cancels. */
#include "engine/engine.h"
#include "engine/outbox_room.h"
#include "store/requests.h"

#include <stdlib.h>

struct question {
    union attempt_request request;
    struct engine *engine;
    struct waiter *waiter; /* under the lock */
    struct buffer value;
    char name[LONGEST_NAME + 1];
};

struct cancel {
    struct store_command command;
    struct engine *engine;
    moonq_filter filter;
};

static void question_done(struct store_request *request) {
    struct question *question = (struct question *)request;
    struct outbox *outbox = &question->engine->outbox;
    lock_acquire(&outbox->lock);
    if (question->waiter) {
        struct buffer unwanted = *question->waiter->value;
        *question->waiter->value = question->value;
        question->value = unwanted;
        outbox_answer(outbox, question->waiter, request->code);
    }
    outbox_give_room_back(outbox, 0);
    lock_release(&outbox->lock);
    buffer_free(&question->value);
    free(question);
}

moonq_code outbox_ask(struct attempt *attempt, const union attempt_request *request, moonq_error *error) {
    struct engine *engine = attempt->engine;
    struct buffer *value = attempt_data_of(&request->head)->value;
    struct waiter waiter = {.error = error, .value = value};
    struct question *question = malloc(sizeof *question);
    if (!question) {
        return error_no_memory(error);
    }
    *question = (struct question){*request, engine, &waiter, *value};
    *value = (struct buffer){0};
    struct store_request *copy = &question->request.head;
    struct attempt_data *data = attempt_data_of(copy);
    data->name = data->name ? memcpy(question->name, data->name, strlen(data->name) + 1) : NULL;
    data->value = &question->value;
    copy->error = &engine->outbox.refusal;
    copy->done = question_done;
    outbox_count_parcel(&engine->outbox);
    store_submit(engine->store, copy);
    return outbox_await_answer(engine, &waiter, &question->waiter, attempt);
}

static void cancel_done(struct store_request *request) {
    struct engine *engine = ((struct cancel *)request)->engine;
    if (request->code && request->code != MOONQ_NOT_FOUND) {
        log_format(&engine->log, MOONQ_LOG_ERROR, "a job could not be cancelled: %s", request->error->message);
    }
    free(request);
    lock_acquire(&engine->outbox.lock);
    outbox_give_room_back(&engine->outbox, 0);
    lock_release(&engine->outbox.lock);
}

moonq_code outbox_send_cancel(struct engine *engine, struct job_id id, moonq_error *error) {
    struct cancel *cancel = malloc(sizeof *cancel);
    lock_acquire(&engine->outbox.lock);
    moonq_code code = cancel ? outbox_take_room(engine, 0, error) : error_no_memory(error);
    lock_release(&engine->outbox.lock);
    if (code) {
        free(cancel);
        return code;
    }
    *cancel = (struct cancel){.engine = engine, .filter = {.has_id = true, .id = id}};
    cancel->command = (struct store_command){
        {clock_now(&engine->clock), &engine->outbox.refusal, cancel_done, .waits_for_store = true},
        STORE_CANCEL,
        .bulk.filter = &cancel->filter,
    };
    engine->store->command(engine->store, &cancel->command);
    return MOONQ_OK;
}
