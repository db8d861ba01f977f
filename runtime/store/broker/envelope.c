#include "store/broker/envelope.h"

#include "base/text.h"
#include "store/codec.h"

enum { FORMAT = 1, MOST_MEMBERS = 16, LONGEST_FAILURE = 1000, SHORTENED_FAILURE = 100 };

/* ---- Encoding ---- */

void outgoing_free(struct outgoing *outgoing) {
    if (outgoing) {
        buffer_free(&outgoing->bytes);
        buffer_free(&outgoing->failure);
        free(outgoing);
    }
}

static struct outgoing *finish(struct outgoing *outgoing, const char *queue) {
    bool is_dead = strcmp(queue, MOONQ_DEAD_LETTERS) == 0;
    outgoing->message.queue = queue;
    outgoing->message.job_id = outgoing->job_id;
    outgoing->message.failure = is_dead ? buffer_text(&outgoing->failure) : NULL;
    outgoing->message.data = buffer_text(&outgoing->bytes);
    outgoing->message.size = outgoing->bytes.size;
    if (outgoing->bytes.failed || outgoing->failure.failed) {
        outgoing_free(outgoing);
        return NULL;
    }
    return outgoing;
}

static msgpack_object binary(struct slice bytes) {
    return (msgpack_object){.type = MSGPACK_OBJECT_BIN, .via.bin = {(uint32_t)bytes.size, bytes.data}};
}

static void add_bytes(msgpack_object *map, const char *key, struct slice bytes) {
    if (bytes.size > 0) {
        value_put(map, key, binary(bytes));
    }
}

static void add_text(msgpack_object *map, const char *key, struct slice text) {
    if (text.data) {
        value_put(map, key, text_is_utf8(text) ? value_string(text) : binary(text));
    }
}

static void add_number(msgpack_object *map, const char *key, int64_t number) {
    if (number != 0) {
        value_put(map, key, value_integer(number));
    }
}

static msgpack_object describe_error(const struct job_result *result, msgpack_object_kv *members) {
    msgpack_object error = value_map(members);
    add_text(&error, "kind", slice_of(KIND_NAMES[result->kind]));
    add_text(&error, "message", result->message);
    add_text(&error, "traceback", result->traceback);
    add_bytes(&error, "data", result->value);
    return error;
}

struct outgoing *envelope_encode(const moonq_job *job, struct next_state next_state, uint32_t crash_count,
                                 const struct job_result *result) {
    struct outgoing *outgoing = calloc(1, sizeof *outgoing);
    if (!outgoing) {
        return NULL;
    }
    bool has_failed = next_state.state == MOONQ_STATE_FAILED;
    struct buffer options = {0};
    msgpack_object_kv members[2][MOST_MEMBERS];
    msgpack_object map = value_map(members[0]);
    options_encode(job, &options);
    id_format(job->entry.id, outgoing->job_id);
    add_number(&map, "moonq", FORMAT);
    add_text(&map, "id", slice_of(outgoing->job_id));
    add_text(&map, "task", slice_of(job->task->name));
    add_text(&map, "queue", slice_of(job->queue->name));
    add_text(&map, "tag", slice_of(job_tag(job)));
    add_bytes(&map, "payload", job_payload(job));
    add_bytes(&map, "options", buffer_slice(&options));
    add_number(&map, "attempts", next_state.attempts);
    add_number(&map, "deaths", crash_count);
    add_number(&map, "enqueued_at", job->enqueued_ns);
    add_number(&map, "started_at", next_state.started_ns);
    add_number(&map, has_failed ? "failed_at" : "due_at", next_state.time_ns);
    if (result && result->kind != MOONQ_KIND_NONE) {
        value_put(&map, "error", describe_error(result, members[1]));
        text_append_printable(&outgoing->failure, slice_of(job->task->name));
        buffer_format(&outgoing->failure, ": %s: ", KIND_NAMES[result->kind]);
        text_append_printable(&outgoing->failure, text_truncate(result->message, LONGEST_FAILURE));
    }
    msgpack_packer packer = value_packer(&outgoing->bytes);
    msgpack_pack_object(&packer, map);
    outgoing->bytes.failed |= options.failed;
    buffer_free(&options);
    outgoing->message.due_ns = has_failed ? 0 : next_state.time_ns;
    return finish(outgoing, has_failed ? MOONQ_DEAD_LETTERS : job->queue->name);
}

struct outgoing *envelope_encode_waiting(const moonq_job *job, uint32_t crash_count) {
    moonq_state state = job->state == MOONQ_STATE_FAILED ? MOONQ_STATE_FAILED : MOONQ_STATE_READY;
    int64_t time_ns = state == MOONQ_STATE_FAILED || job->due_ns > job->enqueued_ns ? job->due_ns : 0;
    return envelope_encode(job, (struct next_state){state, job->attempts, job->started_ns, time_ns}, crash_count,
                           job->result);
}

struct outgoing *envelope_dead_letter(struct slice bytes, struct slice reason) {
    struct outgoing *outgoing = calloc(1, sizeof *outgoing);
    if (!outgoing) {
        return NULL;
    }
    buffer_append(&outgoing->bytes, bytes.data, bytes.size);
    text_append_printable(&outgoing->failure, text_truncate(reason, LONGEST_FAILURE));
    return finish(outgoing, MOONQ_DEAD_LETTERS);
}

static void shorten_error(msgpack_object *error) {
    /* The error's kind and message come first. */
    error->via.map.size = error->via.map.size < 2 ? error->via.map.size : 2;
    msgpack_object *message = (msgpack_object *)value_get(error, slice_of("message"));
    if (message) {
        message->via.str.size = (uint32_t)text_truncate(value_string_of(message), SHORTENED_FAILURE).size;
    }
}

bool envelope_shorten(struct outgoing *outgoing, msgpack_zone *arena) {
    msgpack_object map;
    bool is_read = outgoing->job_id[0] && !outgoing->is_shortened &&
                   value_unpack(buffer_slice(&outgoing->bytes), arena, &map, NULL) == MOONQ_OK;
    msgpack_object *error = is_read ? (msgpack_object *)value_get(&map, slice_of("error")) : NULL;
    struct buffer shorter = {0};
    if (error) {
        shorten_error(error);
        msgpack_packer packer = value_packer(&shorter);
        msgpack_pack_object(&packer, map);
    }
    msgpack_zone_clear(arena);
    if (!error || shorter.failed) {
        buffer_free(&shorter);
        return false;
    }
    buffer_free(&outgoing->bytes);
    outgoing->bytes = shorter;
    outgoing->message.data = shorter.data;
    outgoing->message.size = shorter.size;
    outgoing->is_shortened = true;
    return true;
}

/* ---- Decoding ---- */

static struct slice bytes_at(const msgpack_object *map, const char *key) {
    const msgpack_object *member = map ? value_get(map, slice_of(key)) : NULL;
    return member && value_is_string(member) ? value_string_of(member) : slice_of(NULL);
}

static int64_t number_at(const msgpack_object *map, const char *key) {
    const msgpack_object *member = value_get(map, slice_of(key));
    return member && member->type == MSGPACK_OBJECT_POSITIVE_INTEGER ? max_i64(member->via.i64, 0) : 0;
}

/* What a message says, and the memory that holds it. */
struct contents {
    struct stored_job job;
    struct slice queue;
    int64_t crash_count;
    struct buffer decompressed;
    struct buffer converted;
    struct buffer payload;
    char id[MOONQ_ID_SIZE];
};

static moonq_code read_moonq_format(const msgpack_object *map, struct contents *contents, moonq_error *error) {
    const msgpack_object *failure = value_get(map, slice_of("error"));
    int64_t failed_ns = number_at(map, "failed_at");
    if (number_at(map, "moonq") != FORMAT) {
        return error_set(error, MOONQ_INVALID, "%s",
                         number_at(map, "moonq") > FORMAT ? "its format needs a newer moonq"
                                                          : "it is neither JSON nor in moonq's format");
    }
    contents->job = (struct stored_job){
        .id = bytes_at(map, "id"),
        .task = bytes_at(map, "task"),
        .tag = bytes_at(map, "tag"),
        .options = bytes_at(map, "options"),
        .payload = bytes_at(map, "payload"),
        .enqueued_ns = number_at(map, "enqueued_at"),
        .state = failed_ns > 0 ? MOONQ_STATE_FAILED : MOONQ_STATE_READY,
        .attempts = number_at(map, "attempts"),
        .started_ns = number_at(map, "started_at"),
        .time_ns = failed_ns > 0 ? failed_ns : number_at(map, "due_at"),
        .kind = bytes_at(failure, "kind"),
        .message = bytes_at(failure, "message"),
        .traceback = bytes_at(failure, "traceback"),
        .value = bytes_at(failure, "data"),
    };
    contents->queue = bytes_at(map, "queue");
    contents->crash_count = number_at(map, "deaths");
    return MOONQ_OK;
}

/* The same message must be the same job at each delivery, or a task could not tell that it is being repeated. */
static struct job_id derive_id(const moonq_store_delivery *received) {
    struct slice name = received->id ? slice_of(received->id) : (struct slice){received->data, received->size};
    struct slice half = {name.data + name.size / 2, name.size - name.size / 2};
    return (struct job_id){text_hash(half), text_hash(name)};
}

/* An option that was ignored would be worse than a refusal. */
static moonq_code check_keys(const msgpack_object *map, moonq_error *error) {
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        struct slice key = value_string_of(&map->via.map.ptr[i].key);
        if (!slice_equals(key, "task") && !slice_equals(key, "payload")) {
            return error_set(error, MOONQ_INVALID, "it has the key %s, and may have only task and payload",
                             text_quote(key).text);
        }
    }
    struct slice task = bytes_at(map, "task");
    const char *problem = task.data ? invalid_name_reason(task) : "is missing, or not a string";
    return problem ? error_set(error, MOONQ_INVALID, "its task %s", problem) : MOONQ_OK;
}

static moonq_code read_json(struct broker *broker, struct slice text, msgpack_zone *arena, struct contents *contents,
                            moonq_error *error) {
    msgpack_object map;
    moonq_code code =
        value_read((moonq_value){MOONQ_JSON, text.data, text.size}, &contents->converted, arena, &map, error);
    if (code || (code = check_keys(&map, error))) {
        return code;
    }
    const msgpack_object *payload = value_get(&map, slice_of("payload"));
    if (payload && payload->type != MSGPACK_OBJECT_NIL) {
        value_pack_tree(&contents->payload, payload);
    }
    if (contents->payload.size > (uint64_t)broker->io.setup.settings->limits.payload) {
        return error_set(error, MOONQ_INVALID, "its payload takes %zu bytes, more than limits.payload",
                         contents->payload.size);
    }
    contents->job =
        (struct stored_job){slice_of(contents->id), bytes_at(&map, "task"), .payload = buffer_slice(&contents->payload),
                            .enqueued_ns = clock_now(broker->io.setup.clock).wall_ns, .state = MOONQ_STATE_READY};
    return contents->payload.failed ? error_no_memory(error) : MOONQ_OK;
}

/* limits.payload counts MessagePack. The same value is longer as JSON, with its escapes and indentation. */
static size_t largest_body(const struct broker *broker) {
    enum { GROWTH_AS_JSON = 8, SPACE_FOR_THE_REST = 64 << 10 };
    return (size_t)broker->io.setup.settings->limits.payload * GROWTH_AS_JSON + SPACE_FOR_THE_REST;
}

static moonq_code read_contents(struct broker *broker, const moonq_store_delivery *received, msgpack_zone *arena,
                                struct contents *contents, moonq_error *error) {
    struct slice bytes = {received->data, received->size};
    if (body_is_compressed(bytes)) {
        moonq_code code = body_decompress(bytes, largest_body(broker), &contents->decompressed, error);
        if (code) {
            return code;
        }
        bytes = buffer_slice(&contents->decompressed);
    }
    struct slice text = text_without_byte_order_mark(bytes);
    size_t start = 0;
    while (start < text.size && text.data[start] != '\0' && strchr(" \t\r\n", text.data[start])) {
        start++;
    }
    if (start < text.size && text.data[start] == '{') {
        id_format(derive_id(received), contents->id);
        return read_json(broker, text, arena, contents, error);
    }
    msgpack_object map;
    moonq_code code = value_unpack(bytes, arena, &map, NULL);
    if (code == MOONQ_NO_MEMORY) {
        return error_no_memory(error);
    }
    if (code) {
        map = value_null();
    }
    return read_moonq_format(&map, contents, error);
}

static const struct queue *find_queue(struct broker *broker, struct slice name) {
    char text[LONGEST_NAME + 1] = DEFAULT_QUEUE;
    if (name.data && !invalid_name_reason(name)) {
        memcpy(text, name.data, name.size);
        text[name.size] = '\0';
    }
    return catalog_intern_queue(broker->io.setup.catalog, text);
}

/* For a dead letter that someone has copied into a queue. */
static void reset_history(struct contents *contents) {
    const struct stored_job *old = &contents->job;
    contents->job = (struct stored_job){old->id,
                                        old->task,
                                        old->tag,
                                        old->options,
                                        old->payload,
                                        .enqueued_ns = old->enqueued_ns,
                                        .state = MOONQ_STATE_READY};
    contents->crash_count = 0;
}

moonq_code envelope_decode(struct broker *broker, const moonq_store_delivery *received,
                           const struct broker_queue *queue, struct delivery *delivery, moonq_error *error) {
    struct contents contents = {0};
    moonq_code code = read_contents(broker, received, &broker->arena, &contents, error);
    const struct queue *job_queue = queue ? queue->queue : find_queue(broker, contents.queue);
    if (queue && contents.job.state == MOONQ_STATE_FAILED) {
        reset_history(&contents);
    }
    if (!code && !queue && contents.job.state != MOONQ_STATE_FAILED) {
        code = error_set(error, MOONQ_INVALID, "it was refused when it came; send it to its queue again");
    }
    delivery->job = !code && job_queue
                        ? job_decode(&contents.job, broker->io.setup.catalog, &broker->arena, &delivery->corrupt_field)
                        : NULL;
    if (delivery->job) {
        delivery->job->queue = job_queue;
        delivery->crash_count =
            (uint32_t)min_i64(time_after(contents.crash_count, queue ? received->deaths : 0), INT32_MAX);
    }
    msgpack_zone_clear(&broker->arena);
    buffer_free(&contents.decompressed);
    buffer_free(&contents.converted);
    buffer_free(&contents.payload);
    return code || delivery->job ? code : error_no_memory(error);
}
