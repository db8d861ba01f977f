/* Enqueues a job's children once, however often its task runs.
 *
 * Each enqueue has a key: the hash of what it asks for, of the step around it, and of how many equal ones came before
 * it in that step. The store records the key together with the child. An enqueue whose key has a record makes no job,
 * and gets the recorded id. An enqueue with a `name` is also found by the name alone, so its payload may differ. */
#include "base/text.h"
#include "core/hash.h"
#include "engine/enqueue/enqueue.h"
#include "engine/steps/steps.h"
#include "store/requests.h"

#include <stdlib.h>

struct known_child {
    struct id_entry entry;
    struct child_record record;
};

/* The uses of one key, or of one name, within a try of a step. */
struct counter {
    struct id_entry entry;
    uint64_t uses;
    struct job_id latest; /* for a name: the content key of the child that it stands for */
    bool was_guessed;     /* for a name: its first use was matched with a record of other content */
};

/* One entry of a call. */
struct child {
    moonq_request request;
    struct child_key key;
    struct counter *counters[2]; /* those that count this entry, so that a refusal can undo the count */
};

/* ---- Records ---- */

/* A record of a stored child wins over a record that has only announced the child. */
static bool index_under(struct step_state *state, struct job_id key, const struct child_record *record) {
    struct known_child *known = step_state_entry(state, &state->children, key, sizeof *known);
    if (known && !known->record.is_stored) {
        known->record = *record;
    }
    return known != NULL;
}

static bool index_record(struct step_state *state, const struct child_record *record) {
    bool has_name = !id_equals(record->key.name, (struct job_id){0});
    return index_under(state, record->key.content, record) &&
           (!has_name || index_under(state, record->key.name, record));
}

static const struct child_record *find_record(const struct step_state *state, struct job_id key) {
    const struct known_child *known = (const struct known_child *)id_table_find(&state->children, key);
    return known ? &known->record : NULL;
}

static moonq_code read_records(struct attempt *attempt, struct step_state *state, moonq_error *error) {
    struct buffer records = {0};
    moonq_code code =
        attempt_read_stored(attempt, STORE_READ_CHILDREN, (struct attempt_data){.value = &records}, error);
    if (!code && records.size % CHILD_RECORD_SIZE != 0) {
        code = error_set(error, MOONQ_INVALID, "the store's record of this job's children is damaged");
    }
    for (size_t offset = 0; offset < records.size && !code; offset += CHILD_RECORD_SIZE) {
        struct child_record record = child_record_read(records.data + offset);
        code = index_record(state, &record) ? MOONQ_OK : error_no_memory(error);
    }
    buffer_free(&records);
    state->has_read_children = !code;
    /* The child has not been sent, so its fate is not unknown. */
    return code == MOONQ_UNKNOWN ? error_set(error, MOONQ_UNAVAILABLE, "the store has not answered in time") : code;
}

/* ---- Keys ---- */

static struct job_id hash_of_step(const struct step_state *state) {
    return state->innermost ? state->innermost->entry.id : (struct job_id){0};
}

static struct job_id hash_of_name(const struct step_state *state, const char *name) {
    return hash_pair(hash_of_step(state), hash_bytes(slice_of(name)));
}

/* A step that is tried again in the same attempt counts from the start. */
static struct job_id counter_key(const struct step_state *state, struct job_id hash) {
    return hash_add_member(hash, (struct job_id){state->innermost ? state->innermost->tries : 0});
}

static struct counter *counter_of(struct step_state *state, struct job_id hash) {
    return step_state_entry(state, &state->counters, counter_key(state, hash), sizeof(struct counter));
}

/* A name in `after` stands for whichever child has it in this call. */
static struct job_id hash_dependencies(const struct step_state *state, const moonq_request *request) {
    struct job_id set = {0};
    for (size_t i = 0; i < request_dependency_count(request); i++) {
        struct job_id name = hash_of_name(state, request_dependency_text(request, i));
        const struct counter *named = (const struct counter *)id_table_find(&state->counters, counter_key(state, name));
        set = hash_add_member(set, named ? named->latest : name);
    }
    return set;
}

static moonq_code hash_payload(struct slice payload, msgpack_zone *arena, struct job_id *hash, moonq_error *error) {
    msgpack_object tree = value_null();
    moonq_code code = payload.size > 0 ? value_unpack(payload, arena, &tree, error) : MOONQ_OK;
    *hash = code ? (struct job_id){0} : hash_value(&tree);
    msgpack_zone_clear(arena);
    return code;
}

/* Covers what says which work the job is, and leaves out when and how it runs. Two children that differ only in their
 * `unique`, say, would otherwise be told apart by their order alone. */
static moonq_code hash_content(const struct step_state *state, const moonq_request *request, msgpack_zone *arena,
                               struct job_id *hash, moonq_error *error) {
    const struct buffer *texts[] = {&request->task, &request->name,   &request->queue,
                                    &request->key,  &request->unique, &request->tag};
    moonq_code code = hash_payload(buffer_slice(&request->payload), arena, hash, error);
    for (size_t i = 0; i < sizeof texts / sizeof(struct buffer *); i++) {
        *hash = hash_pair(*hash, texts[i]->size > 0 ? hash_bytes(buffer_slice(texts[i])) : (struct job_id){0});
    }
    *hash = hash_pair(*hash, request->options.has_id ? request->options.id : (struct job_id){0});
    *hash = hash_pair(*hash, hash_dependencies(state, request));
    *hash = hash_pair(*hash, hash_of_step(state));
    return code;
}

/* ---- Matching a call with the records ---- */

static moonq_code refuse_reused_name(struct step_state *state, const char *name, moonq_error *error) {
    moonq_error problem;
    error_describe(&problem, MOONQ_CONFLICT,
                   "several children have the name %s, and they differ from those of an earlier attempt, so it is not "
                   "clear which have been enqueued; put the item in the name",
                   quote(name).text);
    return step_state_fail(state, &problem, error);
}

/* Only a name's first use is found by the name alone. If that was a guess, a second use shows that it may be wrong. */
static moonq_code match_by_name(struct step_state *state, struct child *child, const struct child_record **record,
                                moonq_error *error) {
    struct job_id name = hash_of_name(state, child->request.name.data);
    struct counter *counter = counter_of(state, name);
    if (!counter) {
        return error_no_memory(error);
    }
    child->counters[1] = counter;
    if (counter->uses++ == 0) {
        child->key.name = name;
        counter->was_guessed = !*record && find_record(state, name);
        *record = counter->was_guessed ? find_record(state, name) : *record;
    } else if (counter->was_guessed) {
        return refuse_reused_name(state, child->request.name.data, error);
    }
    counter->latest = *record ? (*record)->key.content : child->key.content;
    return MOONQ_OK;
}

static moonq_code match(struct step_state *state, struct child *child, msgpack_zone *arena, moonq_error *error) {
    struct job_id content;
    moonq_code code = hash_content(state, &child->request, arena, &content, error);
    if (code || !(child->counters[0] = counter_of(state, content))) {
        return code ? code : error_no_memory(error);
    }
    child->key.content = hash_add_member(content, (struct job_id){.sequence = child->counters[0]->uses++});
    child->key.is_in_step = state->innermost != NULL;
    const struct child_record *record = find_record(state, child->key.content);
    if (child->request.name.size > 0 && (code = match_by_name(state, child, &record, error))) {
        return code;
    }
    struct request_options *options = &child->request.options;
    options->child_key = &child->key;
    if (record) {
        child->key.content = record->key.content;
        options->has_id = true;
        options->id = record->id;
        options->is_stored = record->is_stored;
    }
    return MOONQ_OK;
}

static moonq_code match_all(struct attempt *attempt, struct child *children, size_t count, moonq_error *error) {
    struct step_state *state = step_state_of(attempt);
    msgpack_zone arena;
    if (!state || !msgpack_zone_init(&arena, MSGPACK_ZONE_CHUNK_SIZE)) {
        return error_no_memory(error);
    }
    moonq_code code = state->has_read_children ? MOONQ_OK : read_records(attempt, state, error);
    for (size_t i = 0; i < count && !code; i++) {
        code = i > 0 ? enqueuer_check_parent(&children[i].request, error) : MOONQ_OK;
        code = code ? code : match(state, &children[i], &arena, error);
    }
    msgpack_zone_destroy(&arena);
    return code;
}

/* A call that has failed does not count, so that the task's next try of it has the same keys. */
static void undo_counts(struct step_state *state, const struct child *children, size_t count, moonq_code code) {
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < 2 && children[i].counters[j]; j++) {
            children[i].counters[j]->uses--;
        }
    }
    state->has_read_children &= code != MOONQ_UNKNOWN;
}

/* Only a step that is tried again can meet a child twice in one attempt. */
static void note_stored(struct step_state *state, const struct child *children, size_t count,
                        char (*ids)[MOONQ_ID_SIZE]) {
    for (size_t i = 0; i < count && state->innermost; i++) {
        struct child_record record = {children[i].key, true};
        id_parse(slice_of(ids[i]), &record.id);
        state->has_read_children &= index_record(state, &record);
    }
}

/* ---- Enqueueing ---- */

static moonq_code store_children(struct enqueuer *enqueuer, const struct child *children, size_t count, bool is_batch,
                                 char (*ids)[MOONQ_ID_SIZE], moonq_error *error) {
    if (!is_batch) {
        const moonq_request *request = &children->request;
        struct job_id id = request->options.id;
        moonq_code code = request->options.is_stored ? MOONQ_OK : enqueuer_add(enqueuer, request, NULL, &id, error);
        id_format(id, ids[0]);
        return code;
    }
    const moonq_request **requests = calloc(count, sizeof(moonq_request *));
    if (!requests) {
        return error_no_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        requests[i] = &children[i].request;
    }
    moonq_code code = enqueuer_add_many(enqueuer, requests, count, ids, error);
    free(requests);
    return code;
}

/* A store without steps has nowhere to keep the records, so its children are made at least once. */
static moonq_code enqueue(struct attempt *attempt, struct child *children, size_t count, bool is_batch,
                          char (*ids)[MOONQ_ID_SIZE], moonq_error *error) {
    if (attempt_stop_state(attempt).phase == PHASE_ABANDONED) {
        return refuse_stopped_parent(error);
    }
    if (feature_is_in(FEATURE_STEPS, attempt->env->store->missing_features)) {
        return store_children(attempt->enqueuer, children, count, is_batch, ids, error);
    }
    moonq_code code = match_all(attempt, children, count, error);
    if (!code) {
        code = store_children(attempt->enqueuer, children, count, is_batch, ids, error);
    }
    if (!code) {
        note_stored(attempt->steps, children, count, ids);
    } else if (attempt->steps) {
        undo_counts(attempt->steps, children, count, code);
    }
    return code;
}

static struct child child_of(struct attempt *attempt, const moonq_request *request) {
    struct child child = {request_for_child(request, attempt->job)};
    child.request.options.parent = attempt;
    attempt->has_children = true;
    return child;
}

moonq_code attempt_enqueue(struct attempt *attempt, const moonq_request *request, struct job_id *id,
                           moonq_error *error) {
    struct child child = child_of(attempt, request);
    char text[1][MOONQ_ID_SIZE] = {""};
    moonq_code code = enqueue(attempt, &child, 1, false, text, error);
    id_parse(slice_of(text[0]), id);
    return code;
}

moonq_code attempt_enqueue_many(struct attempt *attempt, const moonq_request *const *requests, size_t count,
                                char (*ids)[MOONQ_ID_SIZE], moonq_error *error) {
    if (count == 0) {
        return MOONQ_OK;
    }
    struct child *children = calloc(count, sizeof *children);
    void *own_ids = ids ? NULL : calloc(count, MOONQ_ID_SIZE);
    moonq_code code = children && (ids || own_ids) ? MOONQ_OK : error_no_memory(error);
    for (size_t i = 0; i < count && !code; i++) {
        children[i] = child_of(attempt, requests[i]);
    }
    if (!code) {
        code = enqueue(attempt, children, count, true, ids ? ids : own_ids, error);
    }
    free(own_ids);
    free(children);
    return code;
}
