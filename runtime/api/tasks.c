/* Listing tasks and their merged policies. */
#include "api/api.h"
#include "base/text.h"
#include "base/units.h"
#include "value/json.h"

#include <stdlib.h>

static int compare_names(const void *one, const void *other) {
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

moonq_code moonq_task_names(moonq_runtime *runtime, const char ***names, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(names);
    const struct catalog *catalog = &runtime->engine->env.catalog;
    size_t capacity = catalog->task_count;
    size_t count = 0;
    *names = calloc(capacity + 1, sizeof(const char *));
    if (!*names) {
        return error_no_memory(error);
    }
    for (const struct task *task = NULL; count < capacity && (task = catalog_next(catalog, task));) {
        if (task->known) {
            (*names)[count++] = task->name;
        }
    }
    qsort(*names, count, sizeof(const char *), compare_names);
    return MOONQ_OK;
}

moonq_code moonq_check_task(moonq_runtime *runtime, const char *task, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(task);
    const struct task *found;
    return catalog_task(&runtime->engine->env.catalog, slice_of(task), &found, error);
}

/* `tree` points into the rest. */
struct description {
    msgpack_object tree;
    msgpack_object_kv members[8];
    msgpack_object_kv retry_members[6];
    struct unit_text durations[5];
    size_t duration_count;
};

static msgpack_object describe_duration(struct description *description, int64_t duration_ns) {
    struct unit_text *text = &description->durations[description->duration_count++];
    *text = duration_format(duration_ns);
    return value_text(text->text);
}

static void describe(struct description *description, const struct task *task, const struct policy *policy) {
    msgpack_object retry = value_map(description->retry_members);
    value_put(&retry, "count", value_integer(policy->retry.count));
    value_put(&retry, "delay", describe_duration(description, policy->retry.delay_ns));
    value_put(&retry, "min", describe_duration(description, policy->retry.min_ns));
    value_put(&retry, "max", describe_duration(description, policy->retry.max_ns));
    value_put(&retry, "factor", value_number(policy->retry.factor));
    value_put(&retry, "jitter", value_boolean(policy->retry.jitter));
    msgpack_object *tree = &description->tree;
    *tree = value_map(description->members);
    value_put(tree, "task", value_text(task->name));
    value_put(tree, "defined", value_boolean(task->defined));
    value_put(tree, "queue", value_text(atomic_load(&task->queue)->name));
    value_put(tree, "priority", value_integer(task->priority));
    value_put(tree, "timeout", describe_duration(description, policy->timeout_ns));
    value_put(tree, "deadline", describe_duration(description, policy->deadline_ns));
    value_put(tree, "retry", retry);
    value_put(tree, "on_failure", value_text(policy->on_failure[0] ? policy->on_failure : "none"));
}

static moonq_code write_member(const msgpack_object *tree, const char *key, char **text, moonq_error *error) {
    size_t length = strcspn(key, ".");
    const msgpack_object *member = value_get(tree, (struct slice){key, length});
    if (!member) {
        return error_set(error, MOONQ_INVALID, "a task has no key %s", quote(key).text);
    }
    if (key[length] == '.') {
        return write_member(member, key + length + 1, text, error);
    }
    if (!value_is_string(member)) {
        return json_to_text(member, text, error);
    }
    struct buffer printable = {0};
    text_append_printable(&printable, value_string_of(member));
    return buffer_take(&printable, text, error);
}

moonq_code moonq_describe_task(moonq_runtime *runtime, const char *task, const char *key, char **text,
                               moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(task);
    REQUIRE(text);
    struct engine *engine = runtime->engine;
    const struct task *found;
    moonq_code code = catalog_task(&engine->env.catalog, slice_of(task), &found, error);
    if (code) {
        return code;
    }
    struct policy scratch;
    struct description description = {0};
    struct generation *generation = env_retain_generation(&engine->env);
    describe(&description, found, policy_table_policy(&generation->policy_table, found, found->queue, NULL, &scratch));
    code = key ? write_member(&description.tree, key, text, error) : json_to_text(&description.tree, text, error);
    generation_release(generation);
    return code;
}
