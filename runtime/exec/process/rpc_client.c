#include "exec/process/rpc_client.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* So that a loop around ctx:cancelled() does not spend its time asking. */
static const int64_t NOTICE_LIFE_NS = MOONQ_MILLISECOND;

/* It is kept from job to job, in memory that does not count as the task's. */
struct copy {
    int64_t serial; /* of the parent's block; 0 for none */
    char *bytes;
    size_t size;
    char name[];
};

struct look {
    enum stop_reason reason;
    int64_t remaining_ns;
    int64_t monotonic_ns;
    bool is_real_time;
};

static void pass_or_exit(enum passage passage) {
    if (passage != PASSAGE_OK) {
        _exit(passage == PASSAGE_NO_MEMORY ? CHILD_STATUS_OF_SHORTAGE : EXIT_FAILURE);
    }
}

void relay_send(struct relay *relay) {
    pass_or_exit(channel_send(&relay->channel));
}

struct message relay_receive(struct relay *relay) {
    struct message message;
    pass_or_exit(channel_receive(&relay->channel, &message));
    return message;
}

static struct relay *relay_of(struct attempt *attempt) {
    return (struct relay *)attempt;
}

static struct channel *begin_call(struct attempt *attempt, enum message_type type) {
    channel_begin(&relay_of(attempt)->channel, type);
    return &relay_of(attempt)->channel;
}

static void tell(struct attempt *attempt) {
    relay_send(relay_of(attempt));
}

static struct message ask(struct attempt *attempt) {
    tell(attempt);
    return relay_receive(relay_of(attempt));
}

static moonq_code ask_for_bytes(struct attempt *attempt, struct buffer *output, moonq_error *error) {
    struct message answer = ask(attempt);
    moonq_code code = message_status(&answer, error);
    struct slice bytes = message_bytes(&answer);
    buffer_append(output, bytes.data, bytes.size);
    channel_shrink(&relay_of(attempt)->channel);
    return !code && output->failed ? error_no_memory(error) : code;
}

/* ---- Time and stopping ---- */

static struct look take_look(struct attempt *attempt, bool counts_shutdown) {
    channel_put_number(begin_call(attempt, CALL_LOOK), counts_shutdown);
    struct message answer = ask(attempt);
    struct look look;
    look.reason = (enum stop_reason)message_number(&answer);
    look.remaining_ns = message_number(&answer);
    look.monotonic_ns = message_number(&answer);
    look.is_real_time = message_number(&answer) != 0;
    if (look.reason != STOP_NONE) {
        relay_of(attempt)->notice = look.reason;
    }
    return look;
}

static enum stop_reason stop_reason(struct attempt *attempt) {
    return take_look(attempt, false).reason;
}

static enum stop_reason notice(struct attempt *attempt) {
    struct relay *relay = relay_of(attempt);
    int64_t now_ns = os_monotonic_ns();
    if (now_ns >= relay->notice_expiry_ns) {
        relay->notice = take_look(attempt, true).reason;
        relay->notice_expiry_ns = now_ns + NOTICE_LIFE_NS;
    }
    return relay->notice;
}

static int64_t remaining_ns(struct attempt *attempt) {
    return take_look(attempt, false).remaining_ns;
}

/* The child does its own waiting, so that the parent notices if it dies meanwhile. */
static enum stop_reason sleep_for(struct attempt *attempt, int64_t duration_ns) {
    struct look look = take_look(attempt, false);
    int64_t until_ns = time_after(look.monotonic_ns, duration_ns);
    while (look.reason == STOP_NONE && look.monotonic_ns < until_ns) {
        struct timespec wait = time_to_timespec(until_ns - look.monotonic_ns);
        ppoll(&(struct pollfd){CHILD_WAKEUP, POLLIN}, 1, look.is_real_time ? &wait : NULL, NULL);
        platform_wakeup_clear(CHILD_WAKEUP);
        look = take_look(attempt, false);
    }
    return look.reason;
}

static int wakeup(struct attempt *attempt) {
    (void)attempt;
    return CHILD_WAKEUP;
}

static void note_program(struct attempt *attempt, pid_t program) {
    channel_put_number(begin_call(attempt, CALL_NOTE_PROGRAM), program);
    tell(attempt);
}

static void exceed_memory(struct attempt *attempt) {
    begin_call(attempt, CALL_EXCEED_MEMORY);
    tell(attempt);
}

/* ---- Telling ---- */

static void write_log(struct attempt *attempt, struct log_entry entry) {
    struct buffer fields = {0};
    if (entry.fields) {
        value_pack_tree(&fields, entry.fields);
    }
    struct channel *call = begin_call(attempt, CALL_LOG);
    channel_put_number(call, entry.level);
    channel_put_bytes(call, entry.message);
    channel_put_bytes(call, fields.failed ? slice_of(NULL) : buffer_slice(&fields));
    buffer_free(&fields);
    tell(attempt);
}

static void report_progress(struct attempt *attempt, double fraction, struct slice note) {
    int64_t bits;
    memcpy(&bits, &fraction, sizeof bits);
    struct channel *call = begin_call(attempt, CALL_PROGRESS);
    channel_put_number(call, bits);
    channel_put_bytes(call, note);
    tell(attempt);
}

/* ---- What the host shares ---- */

static void empty_copy(struct copy *copy) {
    if (copy->serial != 0) {
        munmap(copy->bytes, copy->size + 1);
    }
    copy->serial = 0;
}

static struct copy *find_or_add_copy(struct relay *relay, const char *name) {
    for (size_t i = 0; i < relay->copies.count; i++) {
        struct copy *copy = ring_at(&relay->copies, i);
        if (strcmp(copy->name, name) == 0) {
            return copy;
        }
    }
    struct copy *copy = calloc(1, sizeof *copy + strlen(name) + 1);
    if (!copy || !ring_push(&relay->copies, copy)) {
        free(copy);
        return NULL;
    }
    memcpy(copy->name, name, strlen(name) + 1);
    return copy;
}

static bool fill_copy(struct attempt *attempt, struct copy *copy, int64_t serial, size_t size) {
    empty_copy(copy);
    copy->bytes = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (copy->bytes == MAP_FAILED) {
        return false;
    }
    copy->serial = serial;
    copy->size = size;
    for (size_t offset = 0; offset < size; offset += SHARED_PIECE_SIZE) {
        struct channel *call = begin_call(attempt, CALL_READ_SHARED);
        channel_put_text(call, copy->name);
        channel_put_number(call, (int64_t)offset);
        struct message answer = ask(attempt);
        struct slice piece = message_bytes(&answer);
        memcpy(copy->bytes + offset, piece.data, piece.size);
    }
    return mprotect(copy->bytes, size + 1, PROT_READ) == 0;
}

static moonq_code get_shared(struct attempt *attempt, const char *name, struct slice *bytes, moonq_error *error) {
    channel_put_text(begin_call(attempt, CALL_BORROW), name);
    struct message answer = ask(attempt);
    moonq_code code = message_status(&answer, error);
    if (code) {
        return code;
    }
    int64_t serial = message_number(&answer);
    size_t size = (size_t)message_number(&answer);
    struct copy *copy = find_or_add_copy(relay_of(attempt), name);
    if (!copy || (copy->serial != serial && !fill_copy(attempt, copy, serial, size))) {
        return error_no_memory(error);
    }
    *bytes = (struct slice){copy->bytes, copy->size};
    return MOONQ_OK;
}

void relay_close(struct relay *relay) {
    while (relay->copies.count > 0) {
        struct copy *copy = ring_pop(&relay->copies);
        empty_copy(copy);
        free(copy);
    }
    ring_free(&relay->copies);
}

/* ---- The store ---- */

static void put_request(struct channel *call, const moonq_request *request) {
    channel_put_bytes(call, buffer_slice(&request->task));
    channel_put_bytes(call, buffer_slice(&request->payload));
    channel_put_bytes(call, buffer_slice(&request->packed_options));
}

static moonq_code enqueue(struct attempt *attempt, const moonq_request *request, struct job_id *id,
                          moonq_error *error) {
    put_request(begin_call(attempt, CALL_ENQUEUE), request);
    struct message answer = ask(attempt);
    moonq_code code = message_status(&answer, error);
    *id = protocol_take_id(&answer);
    return code;
}

static moonq_code enqueue_many(struct attempt *attempt, const moonq_request *const *requests, size_t count,
                               char (*ids)[MOONQ_ID_SIZE], moonq_error *error) {
    struct channel *call = begin_call(attempt, CALL_ENQUEUE_MANY);
    for (size_t i = 0; i < count; i++) {
        put_request(call, requests[i]);
    }
    struct message answer = ask(attempt);
    moonq_code code = message_status(&answer, error);
    for (size_t i = 0; i < count; i++) {
        snprintf(ids[i], MOONQ_ID_SIZE, "%s", message_text(&answer));
    }
    return code;
}

static moonq_code read_inputs(struct attempt *attempt, struct buffer *inputs, moonq_error *error) {
    begin_call(attempt, CALL_READ_INPUTS);
    return ask_for_bytes(attempt, inputs, error);
}

static moonq_code read_step(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error) {
    channel_put_text(begin_call(attempt, CALL_READ_STEP), name);
    return ask_for_bytes(attempt, value, error);
}

static moonq_code write_step(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error) {
    struct channel *call = begin_call(attempt, CALL_WRITE_STEP);
    channel_put_text(call, name);
    channel_put_bytes(call, buffer_slice(value));
    struct message answer = ask(attempt);
    return message_status(&answer, error);
}

static void leave_step(struct attempt *attempt, const char *name) {
    channel_put_text(begin_call(attempt, CALL_LEAVE_STEP), name);
    tell(attempt);
}

/* ---- Code ---- */

static void set_current_script(const struct instance_setup *setup, const char *script) {
    channel_put_text(begin_call(setup->attempt, CALL_NAME_SUBJECT), script);
    tell(setup->attempt);
}

static moonq_code read_module(const struct instance_setup *setup, const char *path, struct buffer *text,
                              moonq_error *error) {
    channel_put_text(begin_call(setup->attempt, CALL_READ_MODULE), path);
    return ask_for_bytes(setup->attempt, text, error);
}

static void forget_module(const struct instance_setup *setup, const char *path) {
    channel_put_text(begin_call(setup->attempt, CALL_FORGET_MODULE), path);
    tell(setup->attempt);
}

const struct engine_ops RELAY_OPS = {
    .stop_reason = stop_reason,
    .notice = notice,
    .remaining_ns = remaining_ns,
    .sleep = sleep_for,
    .wakeup = wakeup,
    .note_program = note_program,
    .exceed_memory = exceed_memory,
    .log = write_log,
    .report_progress = report_progress,
    .get_shared = get_shared,
    .enqueue = enqueue,
    .enqueue_many = enqueue_many,
    .read_inputs = read_inputs,
    .read_step = read_step,
    .write_step = write_step,
    .leave_step = leave_step,
    .set_current_script = set_current_script,
    .read_module = read_module,
    .forget_module = forget_module,
};
