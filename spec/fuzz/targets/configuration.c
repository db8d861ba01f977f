/* The validator. The input is tried as YAML, and as a Lua table's MessagePack and "key=value" of both a configuration
 * and a job's options. Nothing is opened, and no script is read. */
#include "../fuzz.h"
#include "config/options.h"
#include "config/resolve.h"
#include "value/json.h"

#include <stdlib.h>
#include <unistd.h>

static void expect_sound_policy(const struct policy *defaults, const struct policy *layer) {
    struct policy policy = POLICY_BUILT_IN;
    policy_merge(&policy, defaults);
    policy_merge(&policy, layer);
    EXPECT(policy.timeout_ns > 0 && policy.deadline_ns > 0 && policy.retry.count >= 0);
    int64_t wait_ns = backoff_wait_ns(&policy.retry, 40, 0.5);
    EXPECT(wait_ns == policy.retry.delay_ns || (wait_ns >= policy.retry.min_ns && wait_ns <= policy.retry.max_ns));
}

static void expect_sound_value(struct slice value) {
    struct buffer json = {0};
    moonq_error error;
    EXPECT_OF(slice_of(error.message), !value_check(value, &error) && !json_from_msgpack(value, &json, &error));
    fuzz_expect_json(buffer_slice(&json));
    buffer_free(&json);
}

static void expect_sound_entries(const struct settings *settings) {
    for (size_t i = 0; i < settings->queues.count; i++) {
        const struct queue_settings *queue = ring_at(&settings->queues, i);
        EXPECT(!invalid_name_reason(slice_of(queue->name)) && settings_find(&settings->queues, queue->name) == queue);
        EXPECT(queue->weight > 0 && queue->concurrency >= 0 && (queue->rate.count > 0) == (queue->rate.period_ns > 0));
        expect_sound_policy(&settings->defaults, &queue->policy);
    }
    for (size_t i = 0; i < settings->tasks.count; i++) {
        const struct task_settings *task = ring_at(&settings->tasks, i);
        EXPECT(!invalid_name_reason(slice_of(task->name)) && settings_find(&settings->queues, task->queue));
        expect_sound_policy(&settings->defaults, &task->policy);
    }
    for (size_t i = 0; i < settings->schedules.count; i++) {
        const struct schedule *schedule = ring_at(&settings->schedules, i);
        EXPECT(schedule->task && (schedule->cron_text != NULL) != (schedule->every_ns > 0));
        expect_sound_value(schedule->payload);
    }
}

static void expect_sound_settings(const struct settings *settings) {
    const char *host = settings->http.address.host;
    EXPECT(settings->workers >= 0 && settings->workers <= MOST_WORKERS);
    EXPECT(settings->limits.memory > 0 && settings->limits.payload > 0 && settings->limits.lease_ns > 0);
    EXPECT(!host || settings->http.token || strncmp(host, "127.", 4) == 0 || strchr(host, ':'));
    expect_sound_value(settings->user_settings);
    expect_sound_entries(settings);
}

/* NULL if it is refused. The real environment is out of its reach. */
static struct settings *resolve(const moonq_config *config, moonq_error *error) {
    static char *variables[] = {"WORD=moon", "NUMBER=3", "EMPTY=", NULL};
    char **real_variables = environ;
    struct watch_list watch_list = {0};
    struct settings *settings = NULL;
    environ = variables;
    moonq_code code = config_resolve(config, &watch_list, &settings, error);
    environ = real_variables;
    watch_list_close(&watch_list);
    EXPECT(code == MOONQ_OK || code == MOONQ_INVALID || code == MOONQ_UNSUPPORTED);
    return settings;
}

static void try_source(enum source_kind kind, const char *name, struct slice text) {
    moonq_config config = {.host.skips_scripts = true};
    moonq_error error;
    EXPECT(!config_add(&config, kind, name, text, NULL));
    struct settings *settings = resolve(&config, &error);
    if (settings) {
        expect_sound_settings(settings);
        /* Or a reload would refuse a file that has not changed. */
        struct settings *again = resolve(&config, &error);
        EXPECT(again && !settings_unreloadable_change(settings, again));
        settings_free(again);
    } else {
        fuzz_expect_message(error.message);
    }
    settings_free(settings);
    config_close(&config);
}

/* Without a key, the value is a Lua table. */
static void try_options(const char *key, struct slice value) {
    moonq_request request = {0};
    moonq_error error;
    request_reset(&request);
    if (key ? options_assign(&request, key, value.data, &error) : options_from_lua(&request, value, &error)) {
        fuzz_expect_message(error.message);
        EXPECT(!request.options.any && request.tag.size == 0 && request_dependency_count(&request) == 0);
    }
    expect_sound_policy(&POLICY_UNSET, &request.options.policy);
    request_close(&request);
}

/* The encoder of Lua tables gives nothing else. */
static bool could_come_from_lua(struct slice bytes) {
    struct buffer copy = {0};
    moonq_code code = value_import(moonq_msgpack(bytes.data, bytes.size), &copy, NULL);
    buffer_free(&copy);
    return code == MOONQ_OK;
}

FUZZ_TARGET(configuration) {
    try_source(SOURCE_YAML, "moonq.yaml", input);
    if (could_come_from_lua(input)) {
        try_source(SOURCE_LUA_TABLE, "", input);
        try_options(NULL, input);
    }
    char *key = fuzz_text(fuzz_take_until(&input, '='));
    char *value = fuzz_text(input);
    if (*value) {
        try_source(SOURCE_ASSIGNMENT, key, slice_of(value));
        try_options(key, slice_of(value));
    }
    free(value);
    free(key);
}
