#include "store/packing.h"

#include <stddef.h>

/* These keys are part of the stored format. Times are nanoseconds. */
static const struct number {
    const char *key;
    size_t offset;
} NUMBERS[] = {
    {"timeout", offsetof(struct job_options, policy.timeout_ns)},
    {"deadline", offsetof(struct job_options, policy.deadline_ns)},
    {"retry.count", offsetof(struct job_options, policy.retry.count)},
    {"retry.delay", offsetof(struct job_options, policy.retry.delay_ns)},
    {"retry.min", offsetof(struct job_options, policy.retry.min_ns)},
    {"retry.max", offsetof(struct job_options, policy.retry.max_ns)},
    {"retry.jitter", offsetof(struct job_options, policy.retry.jitter)},
};

enum { NUMBER_COUNT = sizeof NUMBERS / sizeof *NUMBERS, OTHER_COUNT = 11 };

/* The ids are one string. */
static void put_constraints(msgpack_object *map, const struct job_constraints *constraints, struct buffer *ids) {
    if (constraints->key) {
        value_put(map, "key", value_text(constraints->key));
    }
    if (constraints->unique) {
        value_put(map, "unique", value_text(constraints->unique));
        value_put(map, "unique_for", value_integer(constraints->unique_for_ns));
    }
    for (size_t i = 0; i < constraints->after_count; i++) {
        char bytes[ID_BYTES];
        id_to_bytes(constraints->after[i], bytes);
        buffer_append(ids, bytes, ID_BYTES);
    }
    if (ids->size > 0) {
        value_put(map, "after", value_string(buffer_slice(ids)));
    }
}

void options_pack(const moonq_job *job, struct buffer *output) {
    const struct job_options *options = job_options(job);
    if (!options) {
        return;
    }
    msgpack_object_kv members[NUMBER_COUNT + OTHER_COUNT];
    msgpack_object map = value_map(members);
    for (size_t i = 0; i < NUMBER_COUNT; i++) {
        int64_t number = *(const int64_t *)((const char *)options + NUMBERS[i].offset);
        if (number != UNSET) {
            value_put(&map, NUMBERS[i].key, value_integer(number));
        }
    }
    if (options->policy.retry.factor != UNSET) {
        value_put(&map, "retry.factor", value_number(options->policy.retry.factor));
    }
    if (options->policy.on_failure) {
        value_put(&map, "on_failure", value_text(options->policy.on_failure));
    }
    if (options->scheduled_ns != job->enqueued_ns) {
        value_put(&map, "scheduled_at", value_integer(options->scheduled_ns));
    }
    if (options->line > 0) {
        value_put(&map, "line", value_integer((int64_t)options->line));
    }
    if (options->digest != 0) {
        value_put(&map, "digest", value_integer(options->digest));
        value_put(&map, "remember", value_integer(options->remember_ns));
    }
    if (options->is_child) {
        value_put(&map, "child", value_boolean(true));
    }
    struct buffer ids = {0};
    if (job_constraints(job)) {
        put_constraints(&map, job_constraints(job), &ids);
    }
    if (map.via.map.size > 0) {
        value_pack_tree(output, &map);
    }
    output->failed |= ids.failed;
    buffer_free(&ids);
}

/* This and the other readers succeed if the key is absent. */
static bool read_number(const msgpack_object *map, const char *key, int64_t *number) {
    const msgpack_object *member = value_get(map, slice_of(key));
    bool valid = member && member->type == MSGPACK_OBJECT_POSITIVE_INTEGER && member->via.u64 <= INT64_MAX;
    if (valid) {
        *number = member->via.i64;
    }
    return valid || !member;
}

static bool read_factor(const msgpack_object *map, double *factor) {
    const msgpack_object *member = value_get(map, slice_of("retry.factor"));
    bool valid = member && member->type == MSGPACK_OBJECT_FLOAT64 && member->via.f64 >= 1;
    if (valid) {
        *factor = member->via.f64;
    }
    return valid || !member;
}

static bool read_handler(const msgpack_object *map, struct catalog *catalog, const char **name) {
    const msgpack_object *member = value_get(map, slice_of("on_failure"));
    if (!member || !value_is_string(member)) {
        return !member;
    }
    struct task *handler = NULL;
    if (member->via.str.size > 0 && catalog_intern(catalog, value_string_of(member), &handler, NULL)) {
        return false;
    }
    *name = handler ? handler->name : "";
    return true;
}

static bool read_key(const msgpack_object *map, const char *key, msgpack_zone *arena, const char **text) {
    const msgpack_object *member = value_get(map, slice_of(key));
    if (member && value_is_string(member) && !name_problem(value_string_of(member))) {
        *text = arena_copy(arena, value_string_of(member));
    }
    return !member || *text;
}

static bool read_after(const msgpack_object *map, msgpack_zone *arena, struct job_constraints *constraints) {
    const msgpack_object *member = value_get(map, slice_of("after"));
    if (!member || !value_is_string(member)) {
        return !member;
    }
    struct slice ids = value_string_of(member);
    constraints->after_count = ids.size / ID_BYTES;
    constraints->after = arena_array(arena, constraints->after_count, sizeof *constraints->after);
    for (size_t i = 0; constraints->after && i < constraints->after_count; i++) {
        constraints->after[i] = id_from_bytes(ids.data + i * ID_BYTES);
    }
    return constraints->after && ids.size % ID_BYTES == 0;
}

bool options_unpack(struct slice bytes, struct catalog *catalog, msgpack_zone *arena, struct job_options *options,
                    struct job_constraints *constraints) {
    msgpack_object map;
    if (value_unpack(bytes, arena, &map, NULL) || map.type != MSGPACK_OBJECT_MAP) {
        return false;
    }
    int64_t line = 0;
    bool valid =
        read_number(&map, "scheduled_at", &options->scheduled_ns) && read_number(&map, "line", &line) &&
        read_number(&map, "digest", &options->digest) && read_number(&map, "remember", &options->remember_ns) &&
        read_factor(&map, &options->policy.retry.factor) && read_handler(&map, catalog, &options->policy.on_failure) &&
        read_key(&map, "key", arena, &constraints->key) && read_key(&map, "unique", arena, &constraints->unique) &&
        read_number(&map, "unique_for", &constraints->unique_for_ns) && read_after(&map, arena, constraints);
    for (size_t i = 0; i < NUMBER_COUNT && valid; i++) {
        valid = read_number(&map, NUMBERS[i].key, (int64_t *)((char *)options + NUMBERS[i].offset));
    }
    options->line = (uint64_t)line;
    options->is_child = value_get(&map, slice_of("child"));
    return valid;
}
